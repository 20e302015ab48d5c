"""Runs every snippet in the README and under docs/."""

import pathlib
import re
import shlex
import shutil

from absl.testing import absltest
from absl.testing import parameterized
import jax
import support

PAGES = [support.ROOT / "README.md", *sorted(support.ROOT.glob("docs/*.md"))]


class DocsTest(support.TestCase):

  @parameterized.named_parameters((page.stem, page) for page in PAGES)
  def test_page(self, page):
    self.require_compiler("L4")
    shutil.copytree(support.ROOT / "examples", self.folder / "examples",
                    ignore=shutil.ignore_patterns("bazel*"))
    text, output = page.read_text(), ""
    for language, code in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text):
      if language == "python":
        self.script(code, JAX_SMEM_DEVICE="L4")
      elif language == "sh":
        output = "".join(map(self.shell, code.splitlines()))
      elif language == "text":
        self.assertEqual(code, output)
      else:  # Bazel itself builds the example that these come from.
        self.assertEqual(language, "starlark")
        example = support.ROOT / "examples/bazel_workspace"
        self.assertIn(code, (example / "WORKSPACE").read_text()
                      + (example / "BUILD.bazel").read_text())
    for link in re.findall(r"\]\(([^)#]+)", text):
      self.assertTrue((page.parent / link).exists(), link)

  def shell(self, line):
    installed = pathlib.Path(jax.__file__).parent.parent
    line = line.replace("$JAX_CHECKOUT", str(installed)).partition(" > ")[0]
    program, *args = words = shlex.split(line, comments=True)
    if program == "pytest":
      return self.pytest(*args).stdout
    if words[:2] == ["python", "-m"]:
      return self.python(*args).stdout
    # The rest are too large for a test, so CI must run them, word for word.
    self.assertIn(" ".join(words), (support.ROOT / ".ci/run").read_text())
    return ""


if __name__ == "__main__":
  absltest.main()
