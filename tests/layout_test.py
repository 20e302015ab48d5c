"""Tests of the direction of imports."""

import ast
import pathlib

from absl.testing import absltest
from absl.testing import parameterized

import jax_smem_util as jsu

SOURCE = pathlib.Path(jsu.__file__).parent / "_src"
MAY_IMPORT = {
    "core": "",
    "common": "core",
    "results": "common core",
    "jax_bridge": "common core",
    "toolchain": "common core jax_bridge",
    "kernels": "common core results jax_bridge toolchain",
    "simulation": "common core results jax_bridge toolchain kernels",
    "runners": "common core results toolchain simulation",
    "gate": "common results",
    "fitting": "common core results toolchain kernels",
    "display": "common core results gate fitting",
    "cli": "common core results simulation runners gate fitting display"}


def imports(folder):
  for file in (SOURCE / folder).rglob("*.py"):
    for node in ast.walk(ast.parse(file.read_text())):
      if isinstance(node, ast.Import | ast.ImportFrom):
        prefix = f"{node.module}." if hasattr(node, "module") else ""
        yield from (prefix + alias.name for alias in node.names)


class LayoutTest(parameterized.TestCase):

  def test_imports_point_one_way(self):
    folders = {file.parent.name for file in SOURCE.glob("*/__init__.py")}
    self.assertContainsSubset(folders - {"__pycache__"}, MAY_IMPORT)
    for folder, allowed in MAY_IMPORT.items():
      used = {name.split(".")[2] for name in imports(folder)
              if name.startswith("jax_smem_util.")}
      self.assertEqual(used - {folder}, set(allowed.split()), folder)

  def test_only_the_bridge_uses_jaxs_internals(self):
    for file in SOURCE.parent.rglob("*.py"):
      if file.parent.name != "jax_bridge":
        self.assertNotRegex(file.read_text(), r"jax(lib)?\._src", file)
    self.assertIn("jax._src.pjit", list(imports("jax_bridge")))

  def test_version(self):
    self.assertRegex(jsu.__version__, r"^\d+\.\d+\.\d+$")


if __name__ == "__main__":
  absltest.main()
