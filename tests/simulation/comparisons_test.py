"""Tests of which comparisons a placeholder gets past."""

import contextlib
import unittest

from absl.testing import absltest
from absl.testing import parameterized
import numpy as np

from jax_smem_util._src.jax_bridge import arrays
from jax_smem_util._src.simulation import comparisons
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import usages

CASE = unittest.TestCase()
ONES = np.ones(2, np.float32)


def asserted(a, b):
  assert np.allclose(a, b)


def chosen(a, b):
  if np.allclose(a, b):
    raise KeyError


def raised_by(compare, zeros):
  caught = AssertionError  # By another name, or no line would only assert.
  try:
    return compare(zeros)
  except caught as error:
    return error


class ComparisonsTest(parameterized.TestCase):

  def end(self, compare, **state):
    """Gives `compare` a placeholder, and says how that ends."""
    zeros, usage = np.zeros(2, np.float32), usages.Usage(**state)
    arrays.mark(zeros)
    with comparisons.patches, runs.current().tracking(usage):
      if raised_by(compare, zeros):
        return "sure" if usage.sure_failures else "fails"
    return "passed over" if usage.passed_over else "real"

  @parameterized.parameters(
      (lambda z: np.testing.assert_allclose(z, ONES), "passed over"),
      (lambda z: np.testing.assert_allclose(desired=z, actual=1),
       "passed over"),
      (lambda z: np.testing.assert_equal([z], [ONES]), "passed over"),
      (lambda z: np.testing.assert_equal([z], [ONES[:1]]), "sure"),
      (lambda z: np.testing.assert_allclose(z, np.ones(3)), "sure"),
      (lambda z: np.testing.assert_array_equal(z, 1, strict=True), "sure"),
      (lambda z: np.testing.assert_array_equal(z, np.ones(2), strict=True),
       "sure"),
      (lambda z: np.testing.assert_array_equal(z, np.ones(2)), "passed over"),
      (lambda z: np.testing.assert_allclose(ONES, 2), "fails"),
      (lambda z: CASE.assertTrue(z), "passed over"),
      (lambda z: CASE.assertEqual([z, 1], [2, 3]), "passed over"),
      (lambda z: CASE.assertEqual([1, z], [2]), "fails"),
      (lambda z: CASE.assertEqual(1, 2, z), "fails"),
      (lambda z: asserted(z, ONES), "passed over"),
      (lambda z: asserted(ONES, 2), "fails"),
      (lambda z: np.testing.assert_equal([z, []], [ONES, []]), "passed over"),
      (lambda z: np.testing.assert_equal([[], z], [[], ONES]), "passed over"),
      (lambda z: asserted(z, np.ones((2, 2))), "fails"),
      (lambda z: chosen(z, ONES), "real"), (lambda z: chosen(ONES, 2), "real"))
  def test_before_any_read(self, compare, end):
    self.assertEqual(self.end(compare), end)

  @parameterized.parameters(
      lambda: np.testing.assert_allclose(ONES, 0),
      lambda: CASE.assertEqual(ONES[0], 0))
  def test_failure_that_would_be_caught_is_a_gap(self, compare):
    usage = usages.Usage(has_read=True)
    with comparisons.patches, runs.current().tracking(usage):
      compare()
      self.assertEmpty(usage.result.gaps)
      with contextlib.suppress(AssertionError):
        compare()
    self.assertEqual([gap.kind.name for gap in usage.result.gaps], ["BRANCH"])

  @parameterized.parameters(
      (1, 2, {}, "passed over"), (ONES[0], "a", {}, "passed over"),
      ((1, 2), (1, 3), {}, "fails"), ((1, 2.0), (1, 3), {}, "passed over"),
      (ONES[:1], 2, {KeyError(): None}, "passed over"),
      ("a", "b", {}, "fails"), (1, 2, {KeyError(): None}, "fails"))
  def test_after_a_read(self, a, b, refusals, end):
    self.assertEqual(self.end(
        lambda _: CASE.assertEqual(a, b), has_read=True, refusals=refusals),
                     end)


if __name__ == "__main__":
  absltest.main()
