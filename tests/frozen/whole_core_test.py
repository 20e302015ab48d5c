"""Applies the upstream patch to a copy of the installed JAX, and tests that."""

import os
import pathlib
import shutil
import subprocess

from absl.testing import absltest
import jax
import support

from jax_smem_util._src.frozen import whole_core

# Any use of this package in the patched JAX is then an ImportError.
PRELUDE = """
import sys
sys.modules["jax_smem_util"] = None
from jax._src import test_util as jtu
assert "tree" in jtu.__file__
"""


class UpstreamTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.tree = self.folder / "tree"
    self.installed = pathlib.Path(jax.__file__).parent
    shutil.copytree(self.installed, self.tree / "jax")

  def make_it_a_checkout(self):
    self.write("tree/jax/BUILD", "")
    self.write("tree/jax/_src/BUILD",
               'py_library(\n    name = "test_util",\n    srcs = ["a.py"],\n)')
    self.write("tree/tests/BUILD", "# Tests.\n")

  def apply(self, *flags):
    patch = self.python(
        "-m", "jax_smem_util", "upstream-patch", self.tree, *flags).stdout
    self.assertNotIn("jax_smem_util", patch)
    subprocess.run(
        ["git", "apply", "--whitespace=error"], input=patch, text=True,
        cwd=self.tree, check=True,
        env=os.environ | {"GIT_CEILING_DIRECTORIES": str(self.folder)})

  def in_patched_jax(self, script):
    path = os.pathsep.join([str(self.tree), os.environ.get("PYTHONPATH", "")])
    return self.script(PRELUDE + script, PYTHONPATH=path)

  def run_ported_tests(self, *modules):
    files = sorted(self.tree.glob("tests/*_test.py"))
    self.assertEqual([file.name for file in files],
                     [f"smem_util_{module}_test.py" for module in modules])
    build = (self.tree / "tests/BUILD").read_text()
    for file in files:
      self.assertEqual(build.count(f'"{file.name}"'), 1)
      self.in_patched_jax(
          f"import runpy; runpy.run_path({str(file)!r}, run_name='__main__')")

  def test_skips_first_and_then_the_rest(self):
    self.make_it_a_checkout()
    self.apply("--skips-only")
    self.in_patched_jax("""
assert not hasattr(jtu, "adjust_blocks_for_smem")
assert "jax._src.smem_util" in jtu.skip_if_smem_exceeded.__module__
""")
    self.assertFalse((self.tree / "jax/_src/smem_util/blocks.py").exists())
    self.apply()
    self.run_ported_tests("arguments", "blocks", "devices", "estimates",
                          "outcomes", "overflows", "skips")
    self.assertIn('srcs = ["a.py"] + glob(["smem_util/*.py"]),\n',
                  (self.tree / "jax/_src/BUILD").read_text())

  def test_installed_copy_keeps_what_jax_had(self):
    old_meanings = """
print(jtu.pattern_search("a.c", "abc"), jtu.pattern_search(("x", "b"), "abc"))
print(getattr(jtu, "device_kind_match", str)("c.u$"))
"""
    before = self.in_patched_jax(old_meanings).stdout
    self.apply()
    self.assertEqual(os.listdir(self.tree), ["jax"])
    self.assertEqual(self.in_patched_jax(old_meanings).stdout, before)
    self.in_patched_jax("""
import unittest
from jax._src import xla_bridge

class Case(unittest.TestCase):  # Called as JAX 0.8.0's tests call it.
  @jtu.skip_if_errors(error_patterns=("a", "boom"), device_patterns="cpu",
                      reason=lambda error, device: f"{error} on {device}")
  @jtu.skip_if_mosaic_gpu_exceeds_shared_memory(device_patterns="RTX PRO 6000")
  def test(self):
    raise OSError("boom")

assert not xla_bridge.backends_are_initialized()
assert Case("test").run().skipped[0][1] == "boom on cpu"
""")
    with self.assertRaisesRegex(ValueError, "already patched"):
      whole_core.make_patch(self.tree)

  def test_skips_that_take_regular_expressions_are_left(self):
    self.write("tree/jax/_src/test_util.py", """
        from jax._src.public_test_util import check_grads
        def pattern_search(pattern, text): return re.search(pattern, text)
        def skip_if_errors(): pass
        """)
    self.apply()
    patched = (self.tree / "jax/_src/test_util.py").read_text()
    self.assertEqual(patched.count("skip_if_errors"), 1)
    self.assertIn("def skip_if_errors", patched)

  def test_not_jax(self):
    with self.assertRaisesRegex(ValueError, "is not a JAX tree"):
      whole_core.make_patch(self.folder)


if __name__ == "__main__":
  absltest.main()
