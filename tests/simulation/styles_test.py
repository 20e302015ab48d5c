"""Checks correct tests of many styles, and many ways to hide an overflow."""

import functools
import pathlib
import pickle
import subprocess
import sys
import tempfile

from absl.testing import absltest
from absl.testing import parameterized
import styles
import support

from jax_smem_util._src.results import results


@functools.cache
def checked():
  """Returns each test's result. One process checks them all, for speed."""
  with tempfile.TemporaryDirectory() as folder:
    for name, text in styles.FILES.items():
      pathlib.Path(folder, name).write_text(text)
    mailbox = pathlib.Path(folder, "mailbox")
    mailbox.mkdir()
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "jax_smem_util.pytest_plugin",
         f"--smem-device={support.SMALL}", "--smem-check-only", "--tb=line",
         f"--smem-mailbox={mailbox}", f"--smem-writable={mailbox}"],
        cwd=folder, capture_output=True,
        text=True, env=support.environment(), timeout=600)
    assert (mailbox / "Suite").exists(), run.stdout + run.stderr
    return pickle.loads((mailbox / "Suite").read_bytes()).tests


def ending(name):
  result = checked()[f"styles_test.py::test_{name}"]
  if result.failure:
    return "failure"
  if result.gaps:
    return "gap"
  if result.fallback is results.Fallback.SKIPPED:
    return "skip"
  sizes = [finding.bytes for finding in result.findings]
  return "going_on" if 2048 in sizes else "ending" if sizes else "no kernel"


def line_of(text):
  lines = styles.FILES["styles_test.py"].splitlines()
  return f"styles_test.py:{1 + lines.index(text)}"


class StylesTest(parameterized.TestCase):

  def test_each_style_ends_as_its_table_says(self):
    expected = {f"{table}_{name}": table
                for table, bodies in styles.TABLES.items() for name in bodies}
    wrong = {name: checked()[f"styles_test.py::test_{name}"]
             for name, table in expected.items() if ending(name) != table}
    self.assertEmpty({name: (result.failure, list(map(str, result.gaps)))
                      for name, result in wrong.items()})
    self.assertEqual(checked()[results.OUTSIDE], results.Result())

    for name, words in {
        "branch_in_a_helper":
            f"at {line_of('  if not jnp.any(out):')} (the call at"
            f" {line_of('  backward()')} then never ran)",
        "list": "(a kernel was then launched at styles_test.py:",
        "probe": "by the code under test at library.py:12 (any kernels behind"
                 " that read were not sized)"}.items():
      [gap] = checked()[f"styles_test.py::test_gap_{name}"].gaps
      self.assertIn(words, str(gap))


if __name__ == "__main__":
  absltest.main()
