"""Tests of the check command, on a small library with a real suite."""

import codecs
import json
import os
import pathlib
import shlex

from absl.testing import absltest
from absl.testing import parameterized
import support

# On an L4, `product` needs 1024 * block_k bytes, of 101376.
LIBRARY = """
import kernels

def product(block_k):
  fn, args = kernels.matmul(block_k)
  return fn(*args)

def turned(x):
  return kernels.transpose(x)
"""
SUITE = """
import os
from absl.testing import parameterized
import numpy as np
import jax_smem_util as jsu
import library

class Suite(parameterized.TestCase):

  @parameterized.parameters(32, 64, 128)
  def test_product(self, block_k):
    library.product(block_k)

  def test_turned(self):
    out = library.product(32)
    library.turned(np.ones((64, 64), np.float32))

  def test_known_failure(self):
    self.assertEqual(1 + 1, 3)
"""
LAST_TEST = "  def test_known_failure"
BASELINE = ("--baseline", "smem.json")


class CheckTestCase(support.TestCase):

  def setUp(self):
    super().setUp()
    self.require_compiler("L4")
    self.write("src/library.py", LIBRARY)
    self.write("suite_test.py", SUITE)
    self.write("pytest.ini", "[pytest]\npythonpath = src\n")
    self.baseline = self.folder / "smem.json"

  def check(self, *args, **options):
    result = self.python("-m", "jax_smem_util", "check", *args, **options)
    return result.stdout + result.stderr

  def edit(self, name, old, new):
    text = (self.folder / name).read_text()
    self.assertIn(old, text)
    self.write(name, text.replace(old, new))


class AgainstABaselineTest(CheckTestCase):

  accepted = None

  def setUp(self):
    super().setUp()
    if not self.accepted:
      self.check("--device=L4", *BASELINE, "--update")
      type(self).accepted = self.baseline.read_text()
    self.baseline.write_text(self.accepted)

  @parameterized.named_parameters(
      ("overflow", "32, 64, 128", "32, 64, 128, 256",
       r"new overflow, 262144 of 101376 B: matmul_kernel .*test_product3.*"
       r"float16\[128,1024\].*num_stages=3"),
      ("refusal", "(64, 64)", "(64, 48)", "new refusal: .*transpose_kernel"),
      ("swallowed_refusal", LAST_TEST,
       "  def test_new(self):\n    fn, args = library.kernels.mapped(abs, [3])"
       f"\n    self.assertRaises(Exception, fn, *args)\n{LAST_TEST}",
       "new refusal: .*mapped_kernel .* power of 2"),
      ("doubled_case", "32, 64, 128", "64, 64, 128",
       "grew from 32768 to 65536 B"),
      ("skip", "    out =", "    self.skipTest('later')\n    out =",
       "no longer checked at 16384 B: transpose_kernel"),
      ("early_stop", "    library.turned",
       "    assert out[0, 0] == 1\n    library.turned",
       "no longer checked at 16384 B: transpose_kernel"),
      ("failure", LAST_TEST, f"  def test_new(self): [][0]\n{LAST_TEST}",
       r"test_new fails \(IndexError\)"),
      ("shrink", LAST_TEST,
       "  @jsu.adjust_blocks_for_smem('block_k')\n  def test_new(self,"
       f" block_k=128): library.product(block_k)\n{LAST_TEST}",
       "shrunk for shared memory went from 0 to 1: .*test_new"))
  def test_worse(self, old, new, said):
    self.edit("suite_test.py", old, new)
    out = self.check(*BASELINE, status=1)
    self.assertRegex(out, f"Worse on NVIDIA L4:\n(  .*\n)*  .*{said}")
    self.assertIn("check --baseline smem.json --update", out)
    self.assertEqual(self.baseline.read_text(), self.accepted)

  def test_library_grows_and_the_command_shown_accepts_that(self):
    self.edit("src/library.py", "transpose(x)", "transpose(x.repeat(2, 0))")
    self.check(*BASELINE, "--max-growth=100")
    out = self.check(*BASELINE, "--", "-k", "not nothing", status=1)
    self.assertIn("grew from 16384 to 32768 B (+100%)", out)
    command = out.partition("present state, run:\n")[2].splitlines()[0]
    self.python(*shlex.split(command)[1:])
    self.assertIn("PASSED", self.check(*BASELINE))

  def test_renames_and_a_smaller_case_pass_and_old_faults_stay_listed(self):
    self.edit("suite_test.py", "32, 64, 128", "16, 32, 64, 128")
    self.edit("suite_test.py", "Suite", "Renamed")
    self.edit("suite_test.py", "def test_", "def test_the_")
    (self.folder / "suite_test.py").rename(self.folder / "other_test.py")
    out = self.check(*BASELINE)
    self.assertRegex(out, "Failing on NVIDIA L4:\n.*known_failure: Assert.*\n"
                     ".*product3: matmul_kernel .* needs 131072 of 101376 B")

  def test_file_is_the_same_after_lines_move_and_a_passing_test_is_renamed(
      self):
    self.edit("suite_test.py", "def test_turned", "def test_transposed")
    self.edit("src/library.py", "import kernels", "\n\nimport kernels")
    self.check(*BASELINE, "--update")
    self.assertEqual(self.baseline.read_text(), self.accepted)
    self.assertNotIn(str(support.ROOT), self.accepted)

  def test_better_with_a_resaved_baseline_of_another_compiler(self):
    self.edit("suite_test.py", "32, 64, 128", "32, 64, 64")
    text = self.accepted.replace('"jax ', '"jax 0.').replace("\n", "\r\n")
    self.baseline.write_bytes(codecs.BOM_UTF8 + text.encode())
    out = self.check(*BASELINE)
    self.assertIn("shrank from 131072 to 65536 B", out)
    self.assertRegex(out, "jax went from 0.0.* may explain a change")
    self.assertRegex(out, "got better.*\n.*--update")

  @parameterized.parameters(
      ("os.kill(os.getpid(), 9)", "was killed"),
      ("os._exit(0)", "did not finish"),
      ("raise KeyboardInterrupt", "did not finish"))
  def test_run_that_does_not_end_has_no_verdict(self, statement, said):
    self.edit("suite_test.py", "self.assertEqual(1 + 1, 3)", statement)
    out = self.check(*BASELINE, "--update", status=2)
    self.assertIn(said, out)
    self.assertIn("NO VERDICT on NVIDIA L4. The baseline was not changed.", out)
    self.assertEqual(self.baseline.read_text(), self.accepted)

  @parameterized.named_parameters(
      ("conflict", lambda text: f"<<<<<<< HEAD\n{text}", "conflict markers"),
      ("cut_off", lambda text: text[:-40], "cannot be read as a baseline"),
      ("empty", lambda text: "", "cannot be read as a baseline"),
      ("bad_line", lambda text: text.replace("16384", "lots"), "list of needs"),
      ("newer", lambda text: text.replace('"version": 1', '"version": 2'),
       "version"),
      ("other_gpu", lambda text: text.replace("L4", "L40"), "no entry for"))
  def test_bad_baseline_has_no_verdict(self, damage, said):
    self.baseline.write_text(damage(self.accepted))
    _, error = self.cli(
        "check", "--device=L4", "--baseline", self.baseline, status=2)
    self.assertIn(said, error)

  def test_one_gpu_of_a_matrix(self):
    out = self.check("--device=A100", *BASELINE, "--update")
    self.assertIn("left out of this run: NVIDIA L4.", out)
    devices = json.loads(self.baseline.read_text())["devices"]
    self.assertEqual(list(devices), ["NVIDIA A100", "NVIDIA L4"])
    self.assertEqual(devices["NVIDIA L4"],
                     json.loads(self.accepted)["devices"]["NVIDIA L4"])


class WithNoBaselineTest(CheckTestCase):

  def test_table(self):
    self.edit("suite_test.py", "    out =", "    library.product(128)\n    _ =")
    out = self.check("--device=L4", "--device=A100", "--", "-k", "turned",
                     status=1)
    self.assertRegex(out, (
        r"kernel +NVIDIA L4 +NVIDIA A100\n"
        r"matmul_kernel \S+ +131072 B, OVER by 29696 +131072 B, 21% free\n"
        r"transpose_kernel \S+ +not reached +16384 B, 90% free\n"))
    self.assertIn("FAILED on NVIDIA L4.", out)
    self.assertIn("python -m jax_smem_util fit", out)

  def test_markdown_keeps_users_text_as_text_and_fits_a_comment(self):
    self.write("many_test.py", """
        import pytest
        @pytest.mark.parametrize("case", range(300))
        def test(case):
          raise ValueError("<img src=x> | @everyone " + "x" * 1000)
        """)
    out = self.python("-m", "jax_smem_util", "check", "--device=L4",
                      "--markdown", status=1).stdout
    self.assertStartsWith(out, "## FAILED on NVIDIA L4.")
    self.assertIn(r"&lt;img src=x> \| \@everyone", out)
    self.assertIn("| 131072 B, OVER by 29696 |", out)
    self.assertLess(len(out), 65536)

  def test_strict(self):
    self.edit("suite_test.py", "    library.turned",
              "    assert out[0, 0] == 1\n    library.turned")
    arguments = ("--device=L4", "--", "-k", "turned")
    self.assertIn("Not all was checked", self.check(*arguments))
    self.assertRegex(self.check("--strict", *arguments, status=1),
                     "Stopped early.*\n.*test_turned")

  def test_no_kernel_has_no_verdict(self):
    self.write("suite_test.py", "def test(): pass")
    self.assertIn("no test reached a kernel",
                  self.check("--device=L4", status=2))

  @parameterized.parameters(
      ((), "Name the GPUs"),
      (("--device=L44",), "L44"),
      (("--device=L4", "--update"), "needs --baseline"),
      (("--baseline", pathlib.Path(os.sep, "no", "file")), "add --update"))
  def test_bad_input(self, arguments, said):
    self.assertIn(said, self.cli("check", *arguments, status=2)[1])


class AutotunerTest(CheckTestCase):

  def test_jax_triton_kernel_loses_a_configuration(self):
    self.require_jax_triton()
    self.write("suite_test.py", """
        import triton_kernels
        def test():
          fn, args = triton_kernels.autotuned(16, 64)
          fn(*args)
        """)
    self.check("--device=L4", *BASELINE, "--update")
    self.edit("suite_test.py", "64", "128")
    out = self.check(*BASELINE, status=1)
    self.assertRegex(out, r"loses a configuration \(.*BLOCK_K.*128")
    self.assertIn("loses 1 of 2 configs", out)
    self.assertNotIn("shrank", out)


if __name__ == "__main__":
  absltest.main()
