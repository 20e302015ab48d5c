"""Tests of the record, under absltest, pytest and the `run` command."""

from absl.testing import absltest
import support

SUITE = """
from absl.testing import absltest, parameterized
import jax_smem_util as jsu

class Suite(parameterized.TestCase):

  @parameterized.parameters((128, 1), (256, 1), (256, 2), (32, 1))
  @jsu.adjust_blocks_for_smem("block", estimate=lambda block: block * 1024)
  def test_shrinks(self, block, other):
    pass

  @jsu.skip_if_smem_exceeded()
  def test_overflows(self):
    raise OSError("Shared memory size limit exceeded: requested 200000,"
                  " available: 101376")

if __name__ == "__main__":
  absltest.main()
"""

UNAWARE = """
from absl.testing import absltest
import jax, programs

class Unaware(absltest.TestCase):

  def test_fits(self):
    fn, args = programs.matmul(64)
    self.assertEqual(fn(*args).shape, (128, 128))

  def test_skips_by_hand(self):
    fn, args = programs.matmul(128)
    try:
      fn(*args)
    except jax.errors.JaxRuntimeError:
      self.skipTest("too large")

  def test_skips_for_another_cause(self):
    self.skipTest("not today")

if __name__ == "__main__":
  absltest.main()
"""


class RecordTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.suite = self.write("suite_test.py", SUITE)

  def test_entries(self):
    self.python(
        self.suite, JAX_SMEM_DEVICE="L4", JAX_SMEM_REPORT="record.jsonl")
    skip, first, second, third = self.read_record()
    self.assertEqual(skip, {
        "version": 1, "test": "suite_test.Suite.test_overflows",
        "device": "NVIDIA L4", "outcome": "skipped", "requested": 200000,
        "available": 101376, "exact": True,
        "reason": "needs 200000 B of shared memory; NVIDIA L4 has 101376 B"})
    self.assertEqual(first, first | {
        "test": "suite_test.Suite.test_shrinks0 (128, 1)", "outcome": "shrunk",
        "requested": 131072, "available": 101376, "exact": False,
        "before": {"block": 128}, "after": {"block": 64}})
    self.assertEqual(first["case"], second["case"])
    self.assertNotEqual(first["case"], third["case"])

  def test_shrink_is_logged_with_no_record(self):
    result = self.python(self.suite, JAX_SMEM_DEVICE="L4")
    self.assertIn("shrunk block=128 to block=64: needs 131072 B", result.stderr)
    self.assertEmpty(list(self.folder.glob("*.jsonl")))

  def test_subtests_are_told_apart(self):
    self.script("""
        import unittest, jax_smem_util as jsu
        class Case(unittest.TestCase):
          def test(self):
            for i in range(2):
              with self.subTest(i=i), jsu.skip_if_errors(error_patterns="x"):
                raise OSError("x")
        unittest.main()
        """, JAX_SMEM_REPORT="record.jsonl")
    self.assertEqual([entry["test"] for entry in self.read_record()],
                     ["script.Case.test (i=0)", "script.Case.test (i=1)"])

  def test_ids_hold_no_addresses(self):
    self.script("""
        from absl.testing import absltest, parameterized
        import jax_smem_util as jsu
        class Case(parameterized.TestCase):
          @parameterized.parameters([[(absltest.main,)]])
          @jsu.skip_if_device_kind_matches("cpu")
          def test(self, functions): pass
        absltest.main()
        """, JAX_SMEM_REPORT="record.jsonl")
    self.assertEndsWith(self.read_record()[0]["test"], "((<function main>,))")

  def test_bazel_outputs(self):
    (outputs := self.folder / "outputs").mkdir()
    self.python(self.suite, JAX_SMEM_DEVICE="L4",
                TEST_UNDECLARED_OUTPUTS_DIR=str(outputs))
    self.assertLen(self.read_record("outputs/smem_report.jsonl"), 4)

  def test_bad_path_fails_at_the_start(self):
    result = self.script(
        "import jax_smem_util, jax", status=1, JAX_SMEM_REPORT="no/such/folder")
    self.assertRegex(result.stderr, "Cannot write the record to .*no/such")

  def test_lines_stay_whole(self):
    self.write("record.jsonl", '{"cut off')
    self.script("""
        import concurrent.futures, os, unittest, jax_smem_util as jsu
        os.chdir("..")
        child = os.fork()
        def skip(i):
          try:
            with jsu.skip_if_errors(error_patterns="x", reason="y" * 20000):
              raise OSError("x")
          except unittest.SkipTest:
            pass
        list(concurrent.futures.ThreadPoolExecutor(8).map(skip, range(200)))
        if child:
          os.wait()
        """, JAX_SMEM_REPORT="record.jsonl")
    first, *lines = (self.folder / "record.jsonl").read_text().splitlines()
    self.assertEqual(first, '{"cut off')
    self.write("record.jsonl", "\n".join(filter(None, lines)))
    self.assertLen(self.read_record(), 400)


class RunnerTest(support.TestCase):

  def test_pytest_summary_shows_this_run_under_xdist(self):
    self.write("suite_test.py", SUITE)
    self.write("record.jsonl", '{"test": "old", "device": "NVIDIA L4",'
               ' "outcome": "skipped"}\n')
    out = self.pytest(
        "-n2", "--smem-device=l4", "--smem-report=record.jsonl").stdout
    self.assertIn("NVIDIA L4: 1 skipped, 3 shrunk (1 into the same case", out)
    self.assertIn("now the same as suite_test.py::Suite::test_shrinks0", out)
    self.assertLen(self.read_record(), 5)

  def test_plain_pytest_functions_with_fixtures(self):
    self.write("plain_test.py", """
        import pytest, jax_smem_util as jsu

        @pytest.mark.parametrize("block", [128])
        @jsu.adjust_blocks_for_smem("block", estimate=lambda block: block << 10)
        def test_shrinks(tmp_path, block):
          assert tmp_path.is_dir() and block == 64

        @jsu.skip_if_device_kind_matches("L4")
        def test_skips(tmp_path):
          assert False
        """)
    out = self.pytest(JAX_SMEM_DEVICE="L4").stdout
    self.assertIn("1 passed, 1 skipped", out)
    self.assertIn("plain_test.py::test_shrinks[128]", out)

  def test_shrink_is_shown_with_no_flag(self):
    self.write("suite_test.py", SUITE.replace(
        "class Suite", "@jsu.simulate_device('L4')\nclass Suite"))
    self.assertIn("test_shrinks0: shrunk block=128 to block=64",
                  self.pytest().stdout)

  def test_plugin_is_idle_unless_asked(self):
    self.write("idle_test.py", """
        import sys
        def test():
          assert "jax" not in sys.modules
        """)
    self.assertNotIn("shared memory", self.pytest().stdout)

  def test_pytest_usage_errors(self):
    error = lambda *args, **env: self.pytest(*args, status=4, **env).stderr
    self.assertIn("Unknown device 'L5'", error("--smem-device=L5"))
    self.assertIn("JAX_SMEM_DEVICE: Unknown", error(JAX_SMEM_DEVICE="L5"))
    self.assertIn("needs a GPU to simulate", error("--smem-check-only"))
    self.assertIn("Cannot write the record", error("--smem-report=no/folder"))

  def test_file_that_never_imports_this_package(self):
    self.require_triton()
    file = self.write("unaware_test.py", UNAWARE)
    result = self.python("-m", "jax_smem_util", "run", "--device=L4",
                         "--report=record.jsonl", file, "-v", "1")
    self.assertIn("OK (skipped=2)", result.stderr)
    self.pytest("--smem-device=L4", "--smem-report=record.jsonl")
    self.assertEqual(
        [(entry["test"], entry["requested"]) for entry in self.read_record()],
        [("unaware_test.Unaware.test_skips_by_hand", 131072),
         ("unaware_test.py::Unaware::test_skips_by_hand", 131072)])


if __name__ == "__main__":
  absltest.main()
