"""What the library and the patch series must both do. Tests run on both."""

import itertools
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
from jax_smem_util._src.core import overflows

try:
  from jax_smem_util._src.upstream import additions
except ImportError:  # The series is for JAX 0.11.0 and later.
  additions = None

OVERFLOW = "Shared memory size limit exceeded: requested 200000, available: 9"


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
    self.require_triton()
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

  def test_every_compilers_overflow_skips(self):
    texts = (
        OVERFLOW, "No launchable configs.",
        "Mosaic GPU kernel exceeds available shared memory",
        "Shared memory requested (3 b) exceeds device resources (2 b).",
        "out of resource: shared memory", "uses too much shared data",
        "local memory (3) exceeds limit (2)")
    self.assertLen(texts, len(overflows._WORDINGS), "The two may have drifted.")
    for text in texts:
      with self.assertRaises(unittest.SkipTest):
        with self.api.skip_if_smem_exceeded():
          fail_with(KeyError(), RuntimeError(text))

  def test_real_overflows_skip_on_matching_devices(self):
    for program in (programs.matmul(128), programs.mosaic_scratch(256)):
      with jsu.simulate_device("RTX PRO 6000"):
        for gpus, is_skip in ((None, True), ("RTX", True), ("H100", False)):
          end = self.ends(self.api.skip_if_smem_exceeded(gpus), run, program)
          self.assertEqual(issubclass(end, unittest.SkipTest), is_skip)

  def test_bugs_fail(self):
    for make in (self.api.skip_if_smem_exceeded,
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
      self.assertIsNone(self.ends(self.api.skip_if_smem_exceeded("L4"), str))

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
    @self.api.skip_if_smem_exceeded()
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

  def test_real_kernel_shrinks(self):
    @self.api.adjust_blocks_for_smem("block_k")
    def test(block_k=256):
      run(programs.matmul(block_k))
      return block_k

    self.assertEqual((test(), test(32)), (64, 32))


class LibraryTest(Shared, support.TestCase):
  api = jsu


@absltest.skipUnless(jax.__version_info__ >= (0, 10), "too old for the series")
class SeriesTest(Shared, support.TestCase):
  api = additions

  @parameterized.parameters("H100", "RTX PRO 6000")
  def test_going_over_jaxs_cap_still_fails(self, device):
    with (jsu.simulate_device(device),
          mgpu.core.artificial_shared_memory_limit(99 * 1024)):
      self.assertIs(self.ends(additions.skip_if_smem_exceeded(), run,
                              programs.mosaic_scratch(256)), ValueError)
      self.assertIs(self.ends(additions.skip_if_smem_exceeded(), run_wrapped,
                              programs.mosaic_scratch(256)), KeyError)

  @parameterized.parameters(
      "A100", "L4", "H100", "B200", "RTX PRO 6000", "MI250", "MI355X",
      "gfx1030", "gfx1201")
  def test_dots_bound_follows_the_librarys_estimate(self, device):
    sizes, flags = [(16, 64, 128, 256)] * 3, [(False, True)] * 2
    with jsu.simulate_device(device) as gpu:
      self.assertEqual(additions.smem_limit(), gpu.smem_limit)
      for m, n, k, dtype, lhs, rhs in itertools.product(
          *sizes, ("float16", "float32"), *flags):
        case = dict(m=m, n=n, k=k, dtype=dtype, trans_lhs=lhs, trans_rhs=rhs)
        bound = additions.estimate_dot_smem(**case)
        need = jsu.estimate.dot(**case)
        self.assertGreaterEqual(bound, need, case)
        # The bound leaves out tensor memory, and AMD's transposes.
        if device != "B200" and (gpu.platform == "cuda" or not (lhs or rhs)):
          self.assertEqual(bound > gpu.smem_limit, need > gpu.smem_limit, case)


if __name__ == "__main__":
  absltest.main()
