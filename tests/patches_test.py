"""One table of tests, for the library and for the helpers in patches/."""

import functools
import importlib.util
import itertools
import pathlib
import re
import shutil
import subprocess
import tempfile
import unittest
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax._src import xla_bridge
from jax.experimental.mosaic import gpu as mgpu
import programs
import support

import jax_smem_util as jsu

PATCHES = sorted(support.ROOT.glob("patches/*.patch"))
HELPERS, THEIR_TESTS = "jax/_src/test_util.py", "tests/smem_test_util_test.py"
OVERFLOW = "Shared memory size limit exceeded: requested 200000, available: 9"


def apply_patches(folder):
  """Patches a copy of the installed JAX's test_util.py, and adds its tests."""
  (folder / HELPERS).parent.mkdir(parents=True)
  shutil.copy(pathlib.Path(jax.__file__).parents[1] / HELPERS, folder / HELPERS)
  subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
  for patch in PATCHES:
    subprocess.run(["git", "apply", "-C1", f"--include={HELPERS}",
                    f"--include={THEIR_TESTS}", patch], cwd=folder, check=True)


@functools.cache
def patched_test_util():
  with tempfile.TemporaryDirectory() as folder:
    apply_patches(pathlib.Path(folder))
    spec = importlib.util.spec_from_file_location("jtu", f"{folder}/{HELPERS}")
    module = importlib.util.module_from_spec(spec)
    # The real module may have defined JAX's flags for tests already.
    with mock.patch.object(jax.config, "add_option"):
      spec.loader.exec_module(module)
  return module


def fail_with(error, cause=None, context=None):
  error.__cause__, error.__context__ = cause, context
  raise error


def run(program):
  fn, args = program
  return fn(*args)


def run_wrapped(program):
  try:
    return run(program)
  except ValueError as error:
    raise KeyError("A library's own error") from error


class Shared:

  def setUp(self):
    super().setUp()
    self.enter_context(jsu.simulate_device("L4"))

  def ends(self, decorator, body, *args):
    try:
      decorator(lambda: body(*args))()
    except Exception as error:
      return type(error)
    return None

  def test_error_and_device_must_both_match(self):
    for text, gpus, end in (
        ("a boom", ["H100", "L4"], unittest.SkipTest),
        ("a boom", None, unittest.SkipTest),
        ("a boom", "H100", OSError), ("other", "L4", OSError)):
      skip = self.api.skip_if_errors(
          error_patterns=["x1", "boom"], device_patterns=gpus, reason="why")
      with self.assertRaisesRegex(end, text if end is OSError else "^why$"):
        with skip:
          raise OSError(text)

  def test_bugs_fail(self):
    for make in (lambda: self.api.skip_if_errors(error_patterns=OVERFLOW),
                 lambda: self.api.adjust_blocks_for_smem("block")):
      for errors in (
          [ValueError("planted")], [AssertionError(OVERFLOW)],
          [RuntimeError("RESOURCE_EXHAUSTED: Out of memory")],
          [KeyError(), None, RuntimeError(OVERFLOW)],
          [RuntimeError(OVERFLOW), None, AssertionError()]):
        test = make()(lambda block, errors=errors: fail_with(*errors))
        self.assertRaises(type(errors[0]), test, 128)

  def test_by_kind(self):
    skip = self.api.skip_if_device_kind_matches
    with self.assertRaisesRegex(unittest.SkipTest, "^why$"):
      skip(["H100", "L4"], reason="why")(self.fail)()
    self.assertEqual(skip("H100")(lambda: "ran")(), "ran")

  def test_patterns_are_read_alike(self):
    for pattern, is_skip in (
        ("H100|L4", True), ("L4$", True), ("sm_89", True), ("(", False),
        ("^(?!.*L4)", False), ("^(?!.*H100)", True),
        (re.compile("L40"), False)):
      end = self.ends(self.api.skip_if_device_kind_matches(pattern), str)
      self.assertEqual(end is not None, is_skip, pattern)
    for pattern, is_skip in (("a.c", False), (re.compile("a.c"), True)):
      end = self.ends(self.api.skip_if_errors(error_patterns=pattern),
                      fail_with, KeyError(), OSError("abc"))
      self.assertEqual(issubclass(end, unittest.SkipTest), is_skip)

  def test_pattern_that_matches_everything_is_refused(self):
    for pattern in ("H*", "H100|"):
      self.assertRaises(
          ValueError, self.api.skip_if_device_kind_matches, pattern)
      self.assertRaises(ValueError, self.api.skip_if_errors,
                        error_patterns=re.compile(pattern))

  def test_by_kind_as_a_context(self):
    skip = self.api.skip_if_device_kind_matches
    with self.assertRaisesRegex(unittest.SkipTest, "^why$"):
      with skip("L4", reason="why"):
        self.fail("The block ran.")
    with self.assertRaises(KeyError), skip("H100"):
      raise KeyError

  def test_no_device_is_looked_up_early(self):
    with (jsu.simulate_device("cpu"),
          mock.patch.object(xla_bridge, "backends", side_effect=LookupError),
          mock.patch.object(xla_bridge, "devices", side_effect=LookupError)):
      self.api.skip_if_device_kind_matches("L4")(run)
      self.api.adjust_blocks_for_smem("program")(run)
      self.api.skip_if_errors(error_patterns="x", device_patterns="L4")(str)()

  def test_blocks_shrink_largest_then_squarest(self):
    tried = []

    @self.api.adjust_blocks_for_smem(("sizes.a", "sizes.b"))
    def test(sizes):
      tried.append(sizes)
      raise RuntimeError(OVERFLOW)

    with self.assertRaisesRegex(unittest.SkipTest, "200000"):
      test((("a", 64), ("b", 32), ("c", 256)))
    self.assertEqual(tried, [tuple(zip("abc", (*sizes, 256))) for sizes in (
        (64, 32), (32, 32), (64, 16), (32, 16), (16, 32), (16, 16))])

  def test_on_a_class_and_above_parameterized(self):
    @self.api.skip_if_errors(error_patterns=OVERFLOW)
    class Tests(parameterized.TestCase):

      @self.api.skip_if_errors(error_patterns="boom")
      @parameterized.parameters(OVERFLOW, "boom", "a bug")
      def test_raises(self, message):
        raise RuntimeError(message)

      @self.api.skip_if_device_kind_matches("L4")
      @parameterized.parameters(1, 2)
      def test_never_runs(self, number):
        self.fail(number)

    result = unittest.TestResult()
    unittest.TestLoader().loadTestsFromTestCase(Tests).run(result)
    self.assertEqual((result.testsRun, len(result.skipped)), (5, 4))
    self.assertLen(result.errors, 1)

  def test_mosaic_kernel_shrinks(self):
    @self.api.adjust_blocks_for_smem("rows")
    def test(rows):
      fn, args = programs.mosaic_scratch(rows)
      if rows > 128:
        fn(*args)
      return rows

    with jsu.simulate_device("RTX PRO 6000"):
      self.assertEqual(test(256), 128)

  def test_real_kernel_shrinks(self):
    self.require_triton()

    @self.api.adjust_blocks_for_smem("block_k")
    def test(block_k=256):
      run(programs.matmul(block_k))
      return block_k

    self.assertEqual((test(), test(32)), (64, 32))


class LibraryTest(Shared, support.TestCase):
  api = jsu


@absltest.skipUnless(jax.__version_info__ >= (0, 11), "too old for the series")
class SeriesTest(Shared, support.TestCase):
  api = property(lambda self: patched_test_util())

  def test_the_series_own_tests_pass(self):
    apply_patches(self.folder)
    result = self.script(f"""
        import importlib.util, runpy, sys, jax._src
        name = "jax._src.test_util"
        spec = importlib.util.spec_from_file_location(name, {HELPERS!r})
        sys.modules[name] = jax._src.test_util = (
            importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules[name])
        runpy.run_path({THEIR_TESTS!r}, run_name="__main__")
        """)
    self.assertRegex(result.stderr, r"Ran [23]\d tests .*\s+OK\n")

  def test_no_patch_undoes_another(self):
    added = set()
    for patch in PATCHES:
      for part in patch.read_text().split("\ndiff --git ")[1:]:
        file = part.split()[0]
        changes = re.findall(r"(?m)^([-+])(?![-+]) *(.+)", part)
        removed = {(file, line) for sign, line in changes if sign == "-"}
        # `raise` is too common a line to tell which patch wrote it.
        self.assertEmpty(removed & added - {(file, "raise")}, patch.name)
        added |= {(file, line) for sign, line in changes if sign == "+"}
    self.assertNotEmpty(added)

  @parameterized.parameters("H100", "RTX PRO 6000")
  def test_going_over_jaxs_cap_still_fails(self, device):
    with (jsu.simulate_device(device),
          mgpu.core.artificial_shared_memory_limit(99 * 1024)):
      for body, error in ((run, ValueError), (run_wrapped, KeyError)):
        test = self.api.adjust_blocks_for_smem("rows")(
            lambda rows, body=body: body(programs.mosaic_scratch(rows)))
        self.assertRaises(error, test, 256)

  @parameterized.parameters(
      "A100", "L4", "H100", "B200", "RTX PRO 6000")
  def test_dots_bound_follows_the_librarys_estimate(self, device):
    sizes, flags = [(16, 64, 128, 256)] * 3, [(False, True)] * 2
    with jsu.simulate_device(device) as gpu:
      for m, n, k, dtype, lhs, rhs in itertools.product(
          *sizes, ("float16", "float32"), *flags):
        case = dict(m=m, n=n, k=k, dtype=dtype, trans_lhs=lhs, trans_rhs=rhs)
        bound = self.api.estimate_dot_smem(**case)
        need = jsu.estimate.dot(**case)
        self.assertGreaterEqual(bound, need, case)
        # The bound leaves out tensor memory.
        if device != "B200":
          self.assertEqual(bound > gpu.smem_limit, need > gpu.smem_limit, case)


if __name__ == "__main__":
  absltest.main()
