"""Tests of which comparisons a placeholder gets past."""

from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax.numpy as jnp
import numpy as np

from jax_smem_util._src.common import frames
from jax_smem_util._src.jax_bridge import arrays
from jax_smem_util._src.simulation import comparisons
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import trackers

ONES = np.ones(2, np.float32)


class ComparisonsTest(parameterized.TestCase):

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
      (lambda z: np.testing.assert_allclose(ONES, 1), "real"),
      (lambda z: np.testing.assert_equal(1, 2), "fails"),
      (lambda z: np.testing.assert_equal([z, []], [ONES, []]), "passed over"),
      (lambda z: np.testing.assert_equal([[], z], [[], ONES]), "passed over"))
  def test_comparison(self, compare, expected):
    zeros, tracker = jnp.zeros(2), trackers.Tracker()
    arrays.mark(zeros)
    with (comparisons.patches, runs.current().tracking(tracker),
          mock.patch.dict(frames._test_sources, {__file__: b""})):
      try:
        compare(zeros)
        end = "passed over" if tracker.passed_over else "real"
      except AssertionError:
        end = "sure" if tracker.sure_failures else "fails"
    self.assertEqual(end, expected)


if __name__ == "__main__":
  absltest.main()
