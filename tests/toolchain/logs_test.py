"""Tests of what is read from XLA's log, and of what silence means."""

from absl.testing import absltest
from absl.testing import parameterized

from jax_smem_util._src.toolchain import logs

COUNT = "<unknown>:0:0: 20 instructions in function"


def record(words, place="gpu_compiler.cc:2754"):
  return f"I0101 09:46:49.404553    4473 {place}] {words}\n"


def report(function, spilled):
  return (f"ptxas info    : Function properties for {function}\n    8 bytes"
          f" stack frame, {spilled} bytes spill stores, 5 bytes spill loads\n")


class LogsTest(parameterized.TestCase):

  @parameterized.parameters(
      ("", None),
      ("No register spilling detected in main_consts", None),
      ("No register spilling detected in LLVMDialectModule", 0),
      ("Kernel 'k' has register spilling: SGPR=3, VGPR=100. Register", 400),
      ("    .vgpr_spill_count: 7", 28),
      (report("k", 0), 0),
      (report("k", 60) + report("callee", 8), 68),
      ("spilled in 'k', 60 bytes spill stores\n" + report("k", 60), 60),
      # nvJitLink's, which XLA logs twice.
      (2 * report("k", 25000).replace("ptxas info", "info"), 25000))
  def test_spilled_bytes(self, log, expected):
    self.assertEqual(logs.spilled_bytes(log), expected)

  @parameterized.parameters(
      ([], "", "gives no verdict"),
      (["<inline asm>:1:2: invalid instruction"], "", "gives no verdict"),
      ([COUNT], "", ""),
      (["<unknown>:0:0: SLP vectorized with cost -2", COUNT], "", ""),
      (["<inline asm>:1:2: invalid instruction\n  ex2", COUNT], "ex2", ""),
      (["could not allocate output register", COUNT], "allocate", ""),
      (["<unknown>:0:0: in function k void (): bad", COUNT], "bad", ""),
      (["words of a later LLVM", COUNT], "", "may be an error"))
  def test_llvms_verdict(self, said, complaint, doubt):
    log = record("chatter", "gpu_compiler.cc:1") + "".join(map(record, said))
    for found, wanted in zip(logs.llvm_verdict(log), (complaint, doubt)):
      self.assertIn(wanted, found)
      self.assertEqual(bool(found), bool(wanted))

  def test_errors_are_picked_out_of_the_chatter(self):
    log = (record("no error here\n  nor this error") + "Number of ops: 0\n"
           + "loc(a): error: the cause\n")
    self.assertEqual(logs.errors(log), "loc(a): error: the cause")

  def test_figures(self):
    log = "Shared memory usage: 8 B\nUsed 24 registers\nUsed 40 registers"
    self.assertEqual((logs.shared_bytes(log), logs.registers(log)), (8, 40))
    self.assertEqual((logs.shared_bytes(""), logs.registers("")), (None, None))


if __name__ == "__main__":
  absltest.main()
