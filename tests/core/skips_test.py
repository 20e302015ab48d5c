"""Tests of the skip decorators, on every shape of test."""

import asyncio
import contextlib
import math
import re
import types
import unittest
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import hypothesis
from hypothesis import strategies

import jax_smem_util as jsu
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.core import skips

TRITON = RuntimeError(
    "Shared memory size limit exceeded: requested 200000, available: 101376")
MOSAIC = ValueError(
    "Mosaic GPU kernel exceeds available shared memory: smem_bytes=200000 >"
    " max_smem_bytes=101376")


def run(case_class):
  """Returns how many tests passed, failed and were skipped."""
  result = unittest.TestResult()
  unittest.defaultTestLoader.loadTestsFromTestCase(case_class).run(result)
  failed, skipped = len(result.errors + result.failures), len(result.skipped)
  return result.testsRun - failed - skipped, failed, skipped


def fail_with(error):
  if error:
    raise error


class OnAnL4(parameterized.TestCase):

  def setUp(self):
    super().setUp()
    self.enter_context(jsu.simulate_device("L4"))

  def outcome(self, decorator, error=None):
    """Returns the reason for a skip, or else the error that came through."""
    try:
      return decorator(lambda: fail_with(error))()
    except unittest.SkipTest as skip:
      return str(skip)
    except Exception as other:
      return other


class PatternTest(OnAnL4):

  def test_strings_are_literal(self):
    self.assertEqual(skips.pattern_search(["x", "a(", "b"], "b a("), "a(")
    self.assertIsNone(skips.pattern_search("a.c", "abc"))

  def test_string_that_looks_like_a_regex_gets_a_warning(self):
    with self.assertLogs(level="WARNING") as logs:
      jsu.skip_if_errors(error_patterns=("a(b)", "GB10$", re.compile("a$")))
    self.assertLen(logs.output, 1)
    self.assertIn("use re.compile('GB10$')", logs.output[0])

  def test_compiled_patterns_are_searched(self):
    only_l4 = re.compile(r"L4\b")
    self.assertIs(skips.pattern_search(only_l4, "NVIDIA L4"), only_l4)
    self.assertIsNone(skips.pattern_search(only_l4, "NVIDIA L40S"))

  def test_device_patterns_match_kind_or_architecture(self):
    matches = map(jsu.device_kind_matches, ("L4", ["x", "sm_89"], None, "H100"))
    self.assertEqual(list(matches), [True, True, True, False])

  @parameterized.parameters(
      ("", ValueError), ([], ValueError), (("L4", " "), ValueError),
      (re.compile(""), ValueError), (4, TypeError), (b"L4", TypeError))
  def test_bad_patterns_fail_when_applied(self, patterns, error):
    with self.assertRaisesRegex(error, "device_patterns"):
      jsu.skip_if_device_kind_matches(patterns)
    with self.assertRaisesRegex(error, "error_patterns"):
      jsu.skip_if_errors(error_patterns=patterns)

  @parameterized.parameters(
      "skip_if_device_kind_matches", "skip_if_errors", "skip_if_smem_exceeded",
      "skip_if_triton_exceeds_shared_memory",
      "skip_if_mosaic_gpu_exceeds_shared_memory")
  def test_missing_parentheses(self, name):
    with self.assertRaisesRegex(TypeError, rf"parentheses: @{name}\(...\)"):
      getattr(skips, name)(lambda self: None)


class SkipTest(OnAnL4):

  def test_by_kind(self):
    skip = jsu.skip_if_device_kind_matches
    self.assertEqual(self.outcome(skip("L4", reason="why"), KeyError()), "why")
    self.assertIn("NVIDIA L4", self.outcome(skip("sm_89")))
    self.assertIsNone(self.outcome(skip("H100")))

  def test_device_is_looked_up_when_the_test_runs(self):
    with mock.patch.object(devices, "get_device", side_effect=LookupError):
      tests = [decorator(lambda size=1: "ran") for decorator in (
          jsu.skip_if_device_kind_matches("L4"),
          jsu.skip_if_smem_exceeded(estimate=lambda: 200000),
          jsu.adjust_blocks_for_smem("size", estimate=lambda: 200000))]
      passing = jsu.skip_if_errors(error_patterns="x", device_patterns="L4")
      self.assertEqual(passing(lambda: "ran")(), "ran")
    for test in tests:
      self.assertRaises(unittest.SkipTest, test)
      with jsu.simulate_device("H100"):
        self.assertEqual(test(), "ran")

  def test_error_and_device_must_both_match(self):
    def skip(patterns):
      return jsu.skip_if_errors(
          error_patterns=["x", "boom"], device_patterns=patterns,
          reason=lambda error, device: f"{error} on {device}")

    boom, other = OSError("a boom"), OSError("other")
    self.assertEqual(self.outcome(skip(["H100", "L4"]), boom), "boom on L4")
    self.assertIs(self.outcome(skip("H100"), boom), boom)
    self.assertIs(self.outcome(skip("L4"), other), other)

  def test_each_back_end_has_its_own_skip(self):
    reason = "needs 200000 B of shared memory; NVIDIA L4 has 101376 B"
    for skip, triton, mosaic in (
        (jsu.skip_if_triton_exceeds_shared_memory("L4"), reason, MOSAIC),
        (jsu.skip_if_mosaic_gpu_exceeds_shared_memory(), TRITON, reason),
        (jsu.skip_if_smem_exceeded(), reason, reason),
        (jsu.skip_if_smem_exceeded("H100"), TRITON, MOSAIC)):
      self.assertEqual(self.outcome(skip, TRITON), triton)
      self.assertEqual(self.outcome(skip, MOSAIC), mosaic)

  def test_cute_dsls_overflow_is_not_tritons(self):
    error = RuntimeError("Allocated smem size in bytes 200000 exceeds the"
                         " accessible capacity 101376")
    self.assertIs(
        self.outcome(jsu.skip_if_triton_exceeds_shared_memory(), error), error)
    self.assertIn("200000 B", self.outcome(jsu.skip_if_smem_exceeded(), error))

  def test_assertions_and_own_skips_are_untouched(self):
    skip = jsu.skip_if_errors(error_patterns="boom", reason="ours")
    failure = AssertionError("boom")
    self.assertIs(self.outcome(skip, failure), failure)
    self.assertEqual(self.outcome(skip, unittest.SkipTest("boom")), "boom")

  def test_estimate_skips_before_the_body(self):
    @jsu.skip_if_smem_exceeded(estimate=[
        lambda size: size, lambda device: device.smem_limit])
    def test(other, size=1):
      return "ran"

    self.assertEqual(test(0), "ran")
    self.assertEqual(test(0, 101376), "ran")
    with self.assertRaisesRegex(unittest.SkipTest, r"101377 B.*\[estimated\]"):
      test(0, size=101377)
    with jsu.simulate_device("cpu"):
      self.assertEqual(test(0, 10**9), "ran")

  def test_estimate_counts_only_on_matching_devices(self):
    skip = lambda gpu: jsu.skip_if_smem_exceeded(gpu, estimate=lambda: 10**6)
    self.assertIsNone(self.outcome(skip("H100")))
    self.assertIn("needs 1000000 B", self.outcome(skip("L4")))

  def test_context_manager_uses_its_estimate(self):
    with self.assertRaises(unittest.SkipTest):
      with jsu.skip_if_smem_exceeded(estimate=lambda: 10**6):
        self.fail("ran")

  def test_reason_names_another_error_that_was_being_handled(self):
    overflow = RuntimeError(str(TRITON))
    overflow.__context__ = KeyError("bug")
    for skip in (jsu.skip_if_smem_exceeded(),
                 jsu.skip_if_errors(error_patterns="Shared", reason="ours")):
      self.assertEndsWith(self.outcome(skip, overflow),
                          " (raised while handling KeyError('bug'))")

  def test_reason_names_a_limit_that_is_not_the_devices(self):
    with jsu.simulate_device("H100"):
      self.assertEqual(
          self.outcome(jsu.skip_if_smem_exceeded(), MOSAIC),
          "needs 200000 B of shared memory; a limit of 101376 B applied, though"
          " NVIDIA H100 has 232448 B")

  def test_overflow_skips_even_if_the_estimate_fits(self):
    skip = jsu.skip_if_smem_exceeded(estimate=lambda **anything: 0)
    self.assertIn("needs 200000 B", self.outcome(skip, TRITON))

  def test_measurement_is_exact_and_for_this_device(self):
    def skip(device):
      return jsu.skip_if_smem_exceeded(estimate=lambda: types.SimpleNamespace(
          bytes=200000, exact=True, device=jsu.get_device(device)))

    self.assertEndsWith(self.outcome(skip("sm_89")), "NVIDIA L4 has 101376 B")
    for other in ("L40S", jsu.Device("New", "cuda", "sm_90", 1)):
      self.assertIn("measured for", str(self.outcome(skip(other))))

  def test_listeners_hear_the_device_and_the_need(self):
    heard = []
    with mock.patch.object(outcomes, "_listeners", [heard.append]):
      self.outcome(jsu.skip_if_smem_exceeded(), TRITON)
      self.outcome(jsu.skip_if_smem_exceeded(estimate=lambda: 200000))
      for floor in (64, 16):
        with contextlib.suppress(unittest.SkipTest):
          jsu.adjust_blocks_for_smem(
              "a", floor=floor, estimate=lambda a: a * 3125)(lambda a: a)(64)
    self.assertEqual(
        [(o.device.kind, o.need.requested, o.need.exact, o.before, o.after)
         for o in heard],
        [("NVIDIA L4", 200000, True, None, None),
         *[("NVIDIA L4", 200000, False, None, None)] * 2,
         ("NVIDIA L4", 200000, False, {"a": 64}, {"a": 32})])

  def test_bad_estimates(self):
    with self.assertRaisesRegex(TypeError, r"needs \['size'\]"):
      jsu.skip_if_smem_exceeded(estimate=lambda size: size)(lambda other: None)
    with self.assertRaisesRegex(TypeError, "must return bytes"):
      jsu.skip_if_smem_exceeded(estimate=lambda: None)(lambda: None)()
    with self.assertRaisesRegex(ValueError, "returned inf bytes"):
      jsu.skip_if_smem_exceeded(estimate=lambda: math.inf)(lambda: None)()
    with self.assertRaisesRegex(TypeError, "not on the class"):
      jsu.skip_if_smem_exceeded(estimate=lambda: 0)(type("Case", (), {}))


class ShapeOfTestTest(OnAnL4):

  def test_above_and_below_parameterized(self):
    cases = lambda: parameterized.parameters([None], [TRITON], [KeyError()])

    class Case(parameterized.TestCase):

      @jsu.skip_if_smem_exceeded()
      @cases()
      def test_above(self, error):
        fail_with(error)

      @cases()
      @jsu.skip_if_smem_exceeded()
      def test_below(self, error):
        fail_with(error)

    self.assertEqual(run(Case), (2, 2, 2))

  def test_on_a_class(self):
    class Base(parameterized.TestCase):

      @parameterized.parameters([None], [TRITON], [KeyError()])
      def test(self, error):
        fail_with(error)

    @jsu.skip_if_smem_exceeded()
    class Case(Base):

      def test_own(self):
        raise TRITON

    self.assertEqual(run(Case), (1, 1, 2))
    self.assertEqual(run(Base), (1, 2, 0))

  def test_async(self):
    class Case(unittest.IsolatedAsyncioTestCase):

      @jsu.skip_if_smem_exceeded()
      async def test_fails(self):
        raise KeyError

      @jsu.skip_if_smem_exceeded()
      async def test_overflows(self):
        raise TRITON

    self.assertEqual(run(Case), (0, 1, 1))

  def test_async_body_does_not_start_on_a_skipped_device(self):
    @jsu.skip_if_device_kind_matches("L4")
    async def test():
      self.fail("ran")

    self.assertRaises(unittest.SkipTest, asyncio.run, test())

  def test_device_skips_a_whole_hypothesis_test(self):
    @hypothesis.given(strategies.integers())
    @jsu.skip_if_device_kind_matches("L4")
    def test(size):
      self.fail("ran")

    self.assertRaises(unittest.SkipTest, test)

  def test_context_manager_skips_one_subtest(self):
    ran = []

    class Case(unittest.TestCase):

      def test(self):
        for error in (TRITON, None):
          with self.subTest(), jsu.skip_if_smem_exceeded():
            fail_with(error)
            ran.append(error)

    self.assertEqual(run(Case)[1:], (0, 1))
    self.assertEqual(ran, [None])

  @parameterized.parameters(True, False)
  def test_hypothesis_loses_only_the_example(self, below):
    def body(size):
      if size in (0, 10):
        raise TRITON
      assert size != 7, "planted bug"

    given = hypothesis.given(strategies.integers(0, 10))
    skip = jsu.skip_if_smem_exceeded()
    test = given(skip(body)) if below else skip(given(body))
    test = hypothesis.settings(derandomize=True, deadline=None)(test)
    with self.assertRaisesRegex(BaseException, "planted bug"):
      test()

  def test_attributes_are_kept(self):
    def test():
      """Words."""

    test.thread_unsafe = True
    wrapped = jsu.skip_if_smem_exceeded()(test)
    self.assertEqual((wrapped.__name__, wrapped.__doc__, wrapped.thread_unsafe),
                     ("test", "Words.", True))


class SkipUnlessTest(parameterized.TestCase):

  @parameterized.parameters(
      ("H100", "sm_90", False), ("H200", ["B200", "sm_90"], False),
      ("L4", "sm_90", True), ("cpu", "sm_90", True), ("L4", None, False))
  def test_skips_on_all_others(self, device, patterns, is_skipped):
    test = jsu.skip_unless_device_kind_matches(patterns, reason="why")(
        lambda: "")
    with jsu.simulate_device(device):
      try:
        reason = test()
      except unittest.SkipTest as skip:
        reason = str(skip)
    self.assertEqual(reason, "why" if is_skipped else "")

  @parameterized.parameters(
      ("L4", [], 2), ("H100", ["class", "each", "each", "end"], 0))
  def test_skipped_class_is_not_set_up(self, device, expected, skipped):
    ran = []

    @jsu.simulate_device(device)
    @jsu.skip_unless_device_kind_matches("sm_90")
    class Tests(parameterized.TestCase):
      setUpClass = classmethod(lambda cls: ran.append("class"))
      tearDownClass = classmethod(lambda cls: ran.append("end"))

      def setUp(self):
        ran.append("each")

      @parameterized.parameters(1, 2)
      def test(self, number): ...

    result = unittest.TestResult()
    unittest.TestLoader().loadTestsFromTestCase(Tests).run(result)
    self.assertEqual((ran, len(result.skipped), result.errors),
                     (expected, skipped, []))

  @parameterized.parameters(
      ("H100|B200", "B200", True), ("H100|B200", "L4", False),
      ("L4$", "L4", True), ("L4$", "L40S", False), ("^sm_9", "H200", True),
      ("Radeon(TM)", "L4", False), ("(", "L4", False),
      ("Radeon(TM)", jsu.Device("AMD Radeon(TM)", "rocm", "gfx1100", 1), True),
      ("^(?!.*H100)", "H100", False), ("^(?!.*H100)", "L4", True),
      (re.compile("^(?!.*sm_90)"), "H100", False))
  def test_device_pattern(self, pattern, device, matches):
    with jsu.simulate_device(device):
      self.assertEqual(jsu.device_kind_matches(pattern), matches)


class AsOnTheRealGpuTest(parameterized.TestCase):

  @parameterized.parameters(
      ("H100", "H100$", False), ("H100", "H100 80GB", True),
      ("DGX Spark", "DGX Spark", False), ("DGX Spark", "GB10", True),
      ("H100", "^(?!.*H100)", False), ("L4", "^(?!.*H100)", True))
  def test_only_the_drivers_name_counts(self, device, pattern, matches):
    with jsu.simulate_device(device):
      self.assertEqual(jsu.device_kind_matches(pattern), matches)

  @parameterized.parameters("H*", "H100|", ".*", re.compile("(L4)?"))
  def test_pattern_that_matches_everything_is_refused(self, pattern):
    with self.assertRaisesRegex(ValueError, 'Write .*"H100" and not'):
      jsu.skip_if_device_kind_matches(["L4", pattern])
    with self.assertRaisesRegex(ValueError, "matches the empty string"):
      jsu.skip_if_errors(error_patterns=re.compile(pattern))

  def test_generator_runs_under_the_decorator(self):
    @jsu.skip_if_smem_exceeded()
    @jsu.skip_if_device_kind_matches("gfx")
    def fixture():
      yield 1
      raise TRITON

    with jsu.simulate_device("MI250"):
      self.assertRaises(unittest.SkipTest, next, fixture())
    with jsu.simulate_device("L4"):
      steps = fixture()
      self.assertEqual(next(steps), 1)
      self.assertRaises(unittest.SkipTest, next, steps)


if __name__ == "__main__":
  absltest.main()
