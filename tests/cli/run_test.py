"""Tests of the run command on a script that has no tests."""

import argparse
import sys
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.cli import run
from jax_smem_util._src.runners import unittest_runner
from jax_smem_util._src.simulation import runs


class RunTest(support.TestCase):

  @parameterized.parameters(
      ("a.py", ""), ("--device L4 a.py", "-h"), ("--strict a.py", "--dev x"),
      ("--check --device=L4 a.py", "-- --device H100 --"),
      ("--report b.py -- a.py", "c.py"))
  def test_all_after_the_file_is_the_files(self, ours, its):
    parser = argparse.ArgumentParser()
    run.add_arguments(parser)
    args = run.parse(parser, ours.split() + its.split())
    self.assertEqual((args.file, args.arguments), ("a.py", its.split()))

  @parameterized.parameters(
      ("", [], 0, "ran no test"), ("exit(3)", [], 3, ""), ("exit()", [], 0, ""),
      ("exit('why')", [], 1, "why"), ("1 / 0", [], 1, "ZeroDivisionError"),
      ("", ["--strict"], 0, "--strict comes after"),
      ("", ["strict", "--other"], 0, "^warning: .* ran no test"))
  def test_status_is_the_files(self, text, arguments, status, said):
    self.enter_context(mock.patch.multiple(sys, argv=[], path=[*sys.path]))
    self.enter_context(mock.patch.object(unittest_runner, "follow_tests"))
    self.enter_context(mock.patch.object(runs, "_runs", [runs.Run()]))
    file = self.write("a.py", text)
    self.assertRegex(self.cli("run", file, *arguments, status=status)[1],
                     said or ".")

  def test_cache_that_cannot_be_written_fails_nothing(self):
    self.write("a.py", """
        import programs
        fn, args = programs.mosaic_scratch(2)
        fn(*args)
        """)
    result = self.python(
        "-m", "jax_smem_util", "run", "--device=H100", "--check-only", "a.py",
        JAX_SMEM_CACHE_DIR="/sys/no_such_folder")
    self.assertIn("FITS NVIDIA H100", result.stderr)


if __name__ == "__main__":
  absltest.main()
