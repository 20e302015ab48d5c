"""Tests of the run command on a script that has no tests."""

import argparse

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.cli import run

MODEL = """
import sys, programs, numpy as np
fn, args = programs.staged(int(sys.argv[1]))
out = fn(*args)
print("before", file=sys.stderr)
np.save("out", out)
print("after", file=sys.stderr)
exec(sys.argv[2])
"""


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
      (64, "", 0, "FITS .*: the 1 kernel .*evice memory w.* not checked"),
      (128, "", 1, "WOULD NOT LAUNCH on .*: staged_kernel"),
      (64, "1 / 0", 1, "NO VERDICT on .*: model.py failed"),
      (64, "out.max() > 0 or None", 0, "NO VERDICT .* was not checked"))
  def test_verdict_comes_last(self, kib, ending, status, verdict):
    self.write("model.py", MODEL)
    said = self.python(
        "-m", "jax_smem_util", "run", "--device", support.SMALL, "--check-only",
        "model.py", kib, ending, status=status).stderr
    self.assertRegex(said.splitlines()[-1], f"^{verdict}")
    if kib == 64:
      self.assertRegex(said, "before\nWARNING: .* reading zeros .*\nafter")


if __name__ == "__main__":
  absltest.main()
