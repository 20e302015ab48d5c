"""Holds every way of starting a run to the same verdicts."""

from absl.testing import absltest
from absl.testing import parameterized
import support

SUITE = """
import contextlib, os, subprocess, sys, unittest
import jax_smem_util, programs

def launch(kib):
  fn, args = programs.staged(kib)
  return fn(*args)

def uncompiled():
  fn, args = programs.matmul(16)
  with contextlib.suppress(Exception):
    fn(*args)

def work():
  {body}

if os.environ["AS_SCRIPT"]:
  work()
else:
  class Case(unittest.TestCase):
    def test(self):
      work()

  if __name__ == "__main__":
    unittest.main()
"""
# The smallest kernel is one that every JAX can interpret or stand in for.
CHILD = "subprocess.run([sys.executable, '-S', '-c', '']); launch(2)"
CASES = {
    "overflow": ("launch(128)", False, 1, "FAILED|WOULD NOT LAUNCH"),
    "gap": (CHILD, False, 1, "FAILED"),
    "allowed_gap": (CHILD, True, 0, "(PASSED|FITS).*1 gap accepted"),
    "missing_compiler": ("uncompiled()", False, 2, "NO VERDICT")}
MAIN = ("-m", "jax_smem_util")
# Each with its arguments, its flag that allows gaps and its variables.
ENTRANCES = {
    "check": ((*MAIN, "check", "--device", support.SMALL), "--allow-gaps", {}),
    "pytest": (("-m", "pytest", "-p", "jax_smem_util.pytest_plugin",
                f"--smem-device={support.SMALL}"), "--smem-allow-gaps", {}),
    "bazel": ((*MAIN, "run"), "--allow-gaps",
              {"JAX_SMEM_DEVICE": support.SMALL}),
    "script": ((*MAIN, "run", "--check-only", "--device", support.SMALL),
               "--allow-gaps", {"AS_SCRIPT": "1"}),
    "unittest": ((), None, {"JAX_SMEM_DEVICE": support.SMALL})}


class EntrancesTest(support.TestCase):

  @parameterized.named_parameters(
      (f"{entrance}_{case}", *ENTRANCES[entrance], *CASES[case])
      for entrance in ENTRANCES for case in CASES
      if ENTRANCES[entrance][1] or not CASES[case][1])
  def test_verdict(self, words, flag, variables, body, allows, status, line):
    if "uncompiled" in body:
      self.require_triton()
    file = self.write("a_test.py", SUITE.format(body=body))
    result = self.python(
        *words, *[flag] * allows, file.name, status=status,
        **{"AS_SCRIPT": "", "PYTHONPATH": self.hide_compilers()} | variables)
    said = (result.stdout or result.stderr).strip()
    self.assertRegex(said.splitlines()[-1], f"^({line})")
    if status:
      self.assertNotIn("PASSED", said)
    if body == CHILD and status:
      self.assertRegex(
          said, r"(?s)a child process at a_test.py:15.*--allow-gaps")


if __name__ == "__main__":
  absltest.main()
