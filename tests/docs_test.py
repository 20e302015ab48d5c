"""Runs every example in the README, under docs/ and in the docstrings."""

import doctest
import inspect
import os
import re
import shutil
import sys

from absl.testing import absltest
from absl.testing import parameterized
import jax
import programs
import support

import jax_smem_util as jsu
from jax_smem_util._src.toolchain import plugins

PAGES = [support.ROOT / "README.md", *sorted(support.ROOT.glob("docs/*.md"))]
FUNCTIONS = {
    name: getattr(module, name) for module in (jsu, jsu.estimate)
    for name in module.__all__ if inspect.isfunction(getattr(module, name))}


def anchors(page):
  headings = re.findall(r"(?m)^#+ (.*)", page.read_text().lower())
  return [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


class DocsTest(support.TestCase):

  def setUp(self):
    super().setUp()
    shutil.copytree(support.ROOT / "examples", self.folder / "examples",
                    ignore=shutil.ignore_patterns("bazel*", "__pycache__"))
    # A clone's settings turn warnings into errors.
    shutil.copy(support.ROOT / "pyproject.toml", self.folder)

  def shell(self, code, status=0):
    """Runs commands, with this environment's Python and pytest."""
    python = f'#!/bin/sh\nexec "{sys.executable}"'
    self.write("bin/python", f'{python} "$@"').chmod(0o755)
    self.write("bin/jax-smem", f'{python} -m jax_smem_util "$@"').chmod(0o755)
    self.write("bin/pytest", f'{python} -m pytest "$@"').chmod(0o755)
    return self.python(
        "-c", "import os, sys; os.execlp('bash', 'bash', '-c', sys.argv[1])",
        code, status=status, PYTEST_PLUGINS="jax_smem_util.pytest_plugin",
        PATH=f"{self.folder}/bin:{os.environ['PATH']}").stdout

  def why_not_here(self, command):
    """Names what this environment lacks for a command on Pallas-Triton."""
    if "MI250" in command:
      return plugins.why_missing(jsu.get_device("MI250"))
    return None

  @parameterized.named_parameters((page.stem, page) for page in PAGES)
  def test_page(self, page):
    text, output = page.read_text(), ""
    if jax.__version_info__ < (0, 10, 2):
      self.skipTest("the manual is for a newer JAX")
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text)
    for (language, code), (_, after) in zip(blocks, [*blocks[1:], ("", "")]):
      if language == "sh" and self.why_not_here(code):
        output = None  # The other environments of CI run it.
      elif language == "text" and output is None:
        continue
      elif language == "python":
        self.script(code, JAX_SMEM_DEVICE="L4")
      elif language == "text":
        self.assertRegex(
            output, "(?s)" + ".*".join(map(re.escape, code.split("..."))))
      elif language != "sh":  # These come from examples that are run.
        self.assertIn(code, "".join(
            file.read_text() for file in support.ROOT.glob("examples/*/*")
            if file.is_file() and file.parent.name != "__pycache__"))
      elif code == "pip install . pytest\n":
        continue  # .ci/first_check runs it.
      elif code.startswith("git am"):
        continue  # It needs JAX's tree. patches_test.py applies the helpers.
      elif re.match("bazel|pip|python bench", code):
        # These are too large for a test, so CI must run them, word for word.
        self.assertIn(code.strip(), (support.ROOT / ".ci/run").read_text())
      else:
        output = self.shell(f"set -e\n{code}", int("\nFAILED on" in after))
    for link, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)", text):
      target = page.parent / link if link else page
      self.assertTrue(target.exists(), link)
      if anchor:
        self.assertIn(anchor, anchors(target))

  @parameterized.named_parameters(FUNCTIONS.items())
  def test_docstring(self, function):
    names = vars(jsu) | {"jax": jax, "double": programs.doubled_in_smem}
    example = doctest.DocTestParser().get_doctest(
        function.__doc__, names, function.__name__, None, None)
    self.assertNotEmpty(example.examples)
    self.assertRegex(function.__doc__, r"(?s)Args:.*Returns:.*Raises:")
    for name in inspect.signature(function).parameters:
      self.assertRegex(function.__doc__, rf"\n +\**{name}: ")
    output = []
    doctest.DocTestRunner().run(example, out=output.append)
    self.assertEmpty(output, "".join(output))


if __name__ == "__main__":
  absltest.main()
