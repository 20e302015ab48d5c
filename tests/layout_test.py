"""Tests of the direction of imports, and of every released import path."""

import ast
import importlib
import pathlib
import pickle

from absl.testing import absltest
from absl.testing import parameterized

import jax_smem_util as jsu

SOURCE = pathlib.Path(jsu.__file__).parent / "_src"
MAY_IMPORT = {
    "core": "",
    "records": "core",
    "upstream": "errors",
    "jax_bridge": "errors core",
    "toolchain": "errors core jax_bridge",
    "kernels": "errors core records jax_bridge toolchain",
    "simulation": "errors core records jax_bridge toolchain kernels frozen",
    "frozen": "errors records upstream",
    "gate": "errors core records frozen",
    "fitting": "errors core records toolchain kernels",
    "cli": "errors core records fitting simulation gate upstream frozen"}
RELEASED = {
    "blocks": "NoFitError adjust_blocks_for_smem fit_blocks",
    "compilers": "KernelError MissingCompilerError",
    "devices": "Device get_device simulate_device",
    "errors": "SmemOverflow parse_smem_error",
    "measurement": "Kernel Measurement measure",
    "simulation": "simulate_device",
    "skips": "device_kind_matches pattern_search skip_if_device_kind_matches"
             " skip_if_errors skip_if_mosaic_gpu_exceeds_shared_memory"
             " skip_if_smem_exceeded skip_if_triton_exceeds_shared_memory"}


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
      is_for_jax = file.parent.name == "upstream" or file.stem == "whole_core"
      if file.parent.name != "jax_bridge" and not is_for_jax:
        self.assertNotRegex(file.read_text(), r"jax(lib)?\._src", file)
    self.assertIn("jax._src.pjit", list(imports("jax_bridge")))

  @parameterized.parameters(RELEASED.items())
  def test_released_path(self, module, names):
    old = importlib.import_module(f"jax_smem_util.{module}")
    self.assertIs(getattr(jsu, module), old)
    for name in names.split():
      self.assertIs(getattr(old, name), getattr(jsu, name))

  def test_pickle_of_the_first_release(self):
    device = pickle.loads(
        b"ccopy_reg\n_reconstructor\n(cjax_smem_util.devices\nDevice\n"
        b"c__builtin__\nobject\nNtR(dVkind\nVNVIDIA L4\nsVplatform\nVcuda\n"
        b"sVarch\nVsm_89\nsVsmem_limit\nI101376\nsb.")
    self.assertEqual(device, jsu.get_device("L4"))

  def test_version(self):
    self.assertRegex(jsu.__version__, r"^\d+\.\d+\.\d+$")


if __name__ == "__main__":
  absltest.main()
