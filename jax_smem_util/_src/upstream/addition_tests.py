"""The tests that the patch series adds to JAX, one class with each helper.

`series` copies them word for word. They need no GPU.
"""

import types
import unittest
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
from jax._src import test_util as jtu
from jax._src import xla_bridge

OVERFLOW = "RESOURCE_EXHAUSTED: Shared memory size limit exceeded"


def fake_device(kind="NVIDIA L4", **attributes):
  device = types.SimpleNamespace(device_kind=kind, **attributes)
  return mock.patch.object(xla_bridge, "devices", return_value=[device])


def run_tests(cls):
  """Returns how many tests of a class were run, skipped and unsuccessful."""
  result = unittest.TestResult()
  unittest.TestLoader().loadTestsFromTestCase(cls).run(result)
  return (result.testsRun, len(result.skipped),
          len(result.errors + result.failures))


class SmemLimitTest(jtu.JaxTestCase):

  def test_is_the_devices(self):
    with fake_device(shared_memory_per_block_optin=101376):
      self.assertEqual(jtu.smem_limit(), 101376)

  def test_is_never_assumed(self):
    with fake_device(), self.assertRaisesRegex(ValueError, "does not report"):
      jtu.smem_limit()


class SkipIfErrorsTest(jtu.JaxTestCase):

  def assertEndsWith(self, expected, context, error):
    # A SkipTest that got out of here would hide the failure.
    with self.assertRaises(Exception) as caught, context:
      raise error
    self.assertIs(type(caught.exception), expected)

  @parameterized.parameters(
      ("a boom", None, unittest.SkipTest),
      ("a boom", ("H100", "L4$"), unittest.SkipTest),
      ("a boom", "H100", ValueError),
      ("something else", "L4", ValueError),
  )
  def test_error_and_device_must_match(self, message, devices, expected):
    skip = jtu.skip_if_errors(error_patterns="boom", device_patterns=devices)
    with fake_device():
      self.assertEndsWith(expected, skip, ValueError(message))

  def test_reason(self):
    with self.assertRaisesRegex(unittest.SkipTest, "^why$"):
      with jtu.skip_if_errors(error_patterns="boom", reason="why"):
        raise ValueError("boom")

  def test_only_a_cause_explains_an_error(self):
    skip = jtu.skip_if_errors(error_patterns="boom")
    error = KeyError()
    error.__context__ = ValueError("boom")
    self.assertEndsWith(KeyError, skip, error)
    error.__cause__ = ValueError("boom")
    self.assertEndsWith(unittest.SkipTest, skip, error)

  def test_failed_assertion_is_not_skipped(self):
    skip = jtu.skip_if_errors(error_patterns="boom")
    self.assertEndsWith(AssertionError, skip, AssertionError("boom"))
    error = ValueError("boom")
    error.__context__ = AssertionError()
    self.assertEndsWith(ValueError, skip, error)

  def test_on_a_class_and_above_parameterized(self):
    @jtu.skip_if_errors(error_patterns="first")
    class Tests(parameterized.TestCase):

      @jtu.skip_if_errors(error_patterns="second")
      @parameterized.parameters("first", "second", "third")
      def test_raises(self, message):
        raise ValueError(message)

    self.assertEqual(run_tests(Tests), (3, 2, 1))

  def test_device_is_not_looked_up_without_an_error(self):
    with fake_device() as devices:
      jtu.skip_if_errors(error_patterns="boom", device_patterns="L4")(abs)(1)
    devices.assert_not_called()


class SkipIfDeviceKindMatchesTest(jtu.JaxTestCase):

  @parameterized.parameters(("NVIDIA L4", 2), ("NVIDIA L40S", 0))
  def test_on_a_class(self, kind, skipped):
    @jtu.skip_if_device_kind_matches(("H100", "L4$"))
    class Tests(parameterized.TestCase):

      @parameterized.parameters(1, 2)
      def test_positive(self, number):
        self.assertGreater(number, 0)

    with fake_device(kind):
      self.assertEqual(run_tests(Tests), (2, skipped, 0))

  @parameterized.parameters(("8.9", "sm_89"), ("gfx90a:xnack-", "gfx90a$"))
  def test_architecture(self, arch, pattern):
    with fake_device(compute_capability=arch):
      test = jtu.skip_if_device_kind_matches(pattern)(lambda: None)
      self.assertRaises(unittest.SkipTest, test)

  def test_as_a_context(self):
    with fake_device(), self.assertRaisesRegex(unittest.SkipTest, "^why$"):
      with jtu.skip_if_device_kind_matches("L4", reason="why"):
        self.fail("The block ran.")

  def test_device_is_not_looked_up_early(self):
    with fake_device() as devices:
      jtu.skip_if_device_kind_matches("L4")(abs)
    devices.assert_not_called()


class AdjustBlocksForSmemTest(jtu.JaxTestCase):

  def test_tries_the_largest_and_then_the_squarest(self):
    tried = []

    @jtu.adjust_blocks_for_smem(("sizes.q", "sizes.k"))
    def test(sizes):
      tried.append(sizes)
      raise RuntimeError(OVERFLOW)

    with self.assertLogs(level="WARNING"), self.assertRaises(unittest.SkipTest):
      test((("q", 64), ("k", 32), ("other", 64)))
    self.assertEqual(tried, [
        (("q", q), ("k", k), ("other", 64)) for q, k in
        ((64, 32), (32, 32), (64, 16), (32, 16), (16, 32), (16, 16))])

  def test_above_parameterized(self):
    passed = []

    class Tests(parameterized.TestCase):

      @jtu.adjust_blocks_for_smem(["block"])
      @parameterized.parameters(32, 256)
      def test_block(self, block):
        if block > 64:
          raise RuntimeError(OVERFLOW)
        passed.append(block)

    with self.assertLogs(level="WARNING"):
      self.assertEqual(run_tests(Tests), (2, 0, 0))
    self.assertEqual(passed, [32, 64])

  def test_other_failures_are_not_retried(self):
    body = mock.Mock(side_effect=ValueError)
    test = jtu.adjust_blocks_for_smem(["block"])(lambda block: body(block))
    with self.assertRaises(Exception) as caught:
      test(128)
    self.assertIsInstance(caught.exception, ValueError)
    body.assert_called_once_with(128)

  @parameterized.parameters(
      (["blok"], lambda block: None, "named argument"),
      (["block"], lambda *args, **kwargs: None, "named argument"),
      (["a.q", "b.q"], lambda a, b: None, "inside one"),
      (["sizes.z"], lambda sizes: None, "sizes must be a dict"),
  )
  def test_wrong_name_is_explained(self, blocks, test, message):
    with self.assertRaisesRegex(ValueError, message):
      jtu.adjust_blocks_for_smem(blocks)(test)({"q": 64})

  def test_class_is_refused(self):
    with self.assertRaisesRegex(TypeError, "methods of TestCase"):
      jtu.adjust_blocks_for_smem(["block"])(unittest.TestCase)


class EstimateDotSmemTest(jtu.JaxTestCase):

  @parameterized.parameters(
      # The bytes are those that XLA's compiler gives for each GPU.
      ("8.9", (128, 128, 128), "float16", 65536),
      ("8.9", (16, 256, 128), "float32", 131072),
      ("9.0", (256, 256, 256), "float16", 262144),
      ("gfx90a", (128, 128, 128), "float32", 65536),
  )
  def test_is_a_close_upper_bound(self, arch, sizes, dtype, need):
    is_rocm = arch.startswith("gfx")
    with fake_device(compute_capability=arch):
      with mock.patch.object(jtu, "is_device_rocm", return_value=is_rocm):
        self.assertBetween(jtu.estimate_dot_smem(*sizes, dtype), need, need + 8)


if __name__ == "__main__":
  absltest.main(testLoader=jtu.JaxTestLoader())
