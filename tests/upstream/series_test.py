"""Applies the series to the installed JAX, and to tests with workarounds."""

import pathlib
import shutil
import subprocess

from absl.testing import absltest
import jax
import support

ATTENTION = """
from absl.testing import absltest, parameterized
from jax._src import test_util as jtu
import jax, programs

class Attention(parameterized.TestCase):

  @parameterized.product(block_sizes=[(("block_q", 16), ("block_k", 256))])
  def test_forward(self, block_sizes):
    fn, args = programs.matmul(dict(block_sizes)["block_k"])
    try:
      # This comment stays.
      fn(*args)
    except jax.errors.JaxRuntimeError as problem:
      if "RESOURCE_EXHAUSTED" in str(problem):
        self.skipTest("too large")
      raise

  def test_hbm(self):
    try:
      raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
    except jax.errors.JaxRuntimeError as e:
      if "RESOURCE_EXHAUSTED" in str(e):
        self.skipTest("too large")
      raise

  def test_changed(self):
    try:
      pass
    except ValueError as e:
      if "RESOURCE_EXHAUSTED" in str(e) or "other" in str(e):
        self.skipTest("too large")

absltest.main()
"""
SWALLOWING = """
import unittest
from jax._src import test_util as jtu

class Swallowing(unittest.TestCase):

  def test_bug(self):
    try:
      raise ValueError("planted")
    except ValueError as e:
      if "exceeds available shared memory" in e.args[0]:
        self.skipTest("too large")

unittest.main()
"""
BY_NAME = """
import unittest
from jax._src import test_util as jtu

class ByName(unittest.TestCase):

  def test_code(self):
    for count in ("1", "2", "a bug"):
      with self.subTest(count):
        try:
          self.assertEqual(int(count), 1)
        except:
          if gpu := jtu.device_kind_match(("A10", "L4$")):
            self.skipTest(f"{gpu} is odd")
          raise

unittest.main()
"""
DOT = """
import os
import subprocess
from absl.testing import absltest, parameterized
from jax._src import test_util as jtu
import jax, jax.numpy as jnp

def amd_shared_memory_limit():
  return int(subprocess.check_output(["rocminfo", os.sep]))

class Dot(parameterized.TestCase):

  @parameterized.parameters(64, 256)
  def test_dot(self, n, dtype=jnp.float32, trans_x=False, trans_y=False):
    final_lhs_shape, out_shape = (16, 128), (16, n)
    if jtu.is_device_rocm():
      size = jnp.dtype(dtype).itemsize
      if 128 * n * size > amd_shared_memory_limit():
        self.skipTest("too large")
    elif n > 999:
      self.skipTest("far too large")
    if (jax.devices()[0].shared_memory_per_block_optin == 99 * 1024
        and dtype == jnp.float32 and lhs_and_rhs_shape in [(1, 2)]):
      self.skipTest("listed")
    self.assertEqual(n, 64, (os.name, trans_x, trans_y))

absltest.main()
"""
FORMULAS = """
from absl.testing import absltest, parameterized
from jax._src import test_util as jtu
import programs

class Formulas(parameterized.TestCase):

  @parameterized.parameters((16, 999), (128, 131072), (128, 999))
  def test_formula(self, block, guess):
    if guess > 228000:
      self.skipTest("too large")
    fn, args = programs.matmul(block)
    fn(*args)

absltest.main()
"""
NOT_ON_AMD = """
import unittest
from jax._src import test_util as jtu

class Nvidia(unittest.TestCase):

  def test(self):
    if jtu.test_device_matches(["rocm"]):
      self.skipTest("not on ROCm")
    raise KeyError("it ran")

unittest.main()
"""
FILES = {"pallas/gpu_ops_test.py": ATTENTION, "mosaic/gpu_test.py": BY_NAME,
         "pallas/mgpu_matmul_test.py": FORMULAS,
         "pallas/export_back_compat_pallas_test.py": NOT_ON_AMD,
         "pallas/mgpu_attention_test.py": SWALLOWING, "pallas/ops_test.py": DOT}


@absltest.skipUnless(jax.__version_info__ >= (0, 10), "too old for the series")
class SeriesTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.tree, self.series = self.folder / "tree", self.folder / "series"
    shutil.copytree(pathlib.Path(jax.__file__).parent, self.tree / "jax")
    for name, text in FILES.items():
      self.write(f"tree/tests/{name}", text)
    self.write("tree/tests/BUILD", "# Rules\n")
    self.git("init")
    self.git("add", "tests", "jax/_src/test_util.py")
    self.git("commit", "-m", "Start")

  def git(self, *args):
    return subprocess.run(
        ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *args],
        cwd=self.tree, check=True, capture_output=True, text=True).stdout

  def run_as_l4(self, name, status=0):
    self.write("run.py", f"""
        import runpy, sys
        sys.path.insert(0, "tree")
        runpy.run_path("tree/tests/{name}", run_name="__main__")
        """)
    if "test_util" in name:  # The helpers' own tests must pass on a plain CPU.
      return self.python("run.py", status=status).stderr
    return self.python("-m", "jax_smem_util", "run", "--device=L4", "run.py",
                       status=status).stderr

  def make_series(self, **options):
    out, notes = self.cli(
        "upstream-patch", self.tree, "--series", self.series, **options)
    return out.split(), notes

  def test_each_patch_converts_its_callers(self):
    self.require_triton()
    patches, notes = self.make_series()
    self.assertRegex(notes, r"gpu_ops_test.py: line 28: [^\n]*left alone.")
    self.assertEmpty(self.git("diff"))
    # The file to run after each patch, and how that must end.
    checks = [
        ("pallas/mgpu_attention_test.py", 1, "ValueError: planted"),
        ("pallas/gpu_ops_test.py", 1, r"\(errors=1, skipped=1\)"),
        ("mosaic/gpu_test.py", 1, r"\(errors=1, skipped=1\)"),
        None,
        # A kernel that outgrows its formula is no skip.
        ("pallas/mgpu_matmul_test.py", 1, r"\(errors=1, skipped=1\)"),
        ("pallas/export_back_compat_pallas_test.py", 1, "it ran"),
        None,
        ("pallas/gpu_ops_test.py", 1, r"\(errors=1\)"),
        ("pallas/ops_test.py", 0, "May need 131072 B")]
    for number, (patch, check) in enumerate(
        zip(patches, checks, strict=True), 1):
      self.git("am", "--whitespace=error", patch)
      changed = self.git("show", "--name-only", "--format=").split()
      adds_a_helper = number > 4  # The plain fixes come first.
      for name in ("jax/_src/test_util.py", "tests/smem_test_util_test.py"):
        self.assertEqual(name in changed, adds_a_helper)
      if check:
        name, status, text = check
        self.assertRegex(self.run_as_l4(name, status), text)
    self.assertIn("\nOK\n", self.run_as_l4("smem_test_util_test.py"))
    read = lambda name: (self.tree / "tests" / name).read_text()
    self.assertIn("\n    # This comment stays.", read("pallas/gpu_ops_test.py"))
    self.assertNotRegex(
        read("pallas/ops_test.py"), "rocminfo|subprocess|listed")
    self.assertIn("    if not jtu.is_device_rocm():\n      if n > 999:\n",
                  read("pallas/ops_test.py"))
    self.assertEqual(read("BUILD").count("jax_py_test("), 1)
    self.assertIn("already has", self.make_series(status=2)[1])

  def test_printed_series_is_ready_for_git_am(self):
    patches, _ = self.make_series()
    out = self.python("-m", "jax_smem_util", "upstream-patch", self.tree).stdout
    (self.folder / "all.patch").write_text(out)
    self.git("am", "--whitespace=error", self.folder / "all.patch")
    self.assertLen(self.git("log", "--oneline").splitlines(), 1 + len(patches))

  def test_workaround_that_is_gone_is_reported(self):
    self.write("tree/tests/pallas/ops_test.py", DOT.replace("99 *", "98 *"))
    (self.tree / "tests/mosaic/gpu_test.py").unlink()
    patches, notes = self.make_series()
    self.assertIn("gpu_test.py: its workaround was not found", notes)
    self.assertIn("the shared memory checks of test_dot changed", notes)
    self.assertLen(patches, 8)  # With nothing to fix, a fix is left out.
    [estimate] = self.series.glob("*estimate*")
    self.assertNotIn("ops_test", estimate.read_text())


if __name__ == "__main__":
  absltest.main()
