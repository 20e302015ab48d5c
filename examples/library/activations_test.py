"""Checks the table of configs, which docs/library.md says how to make."""

from absl.testing import absltest
from absl.testing import parameterized
import jax

from examples.library import activations
import jax_smem_util as jsu


class TableTest(parameterized.TestCase):

  @parameterized.parameters("H100", "B200", "RTX PRO 6000")
  def test_fits(self, gpu):
    largest = jax.ShapeDtypeStruct((4096, 256), "float32")
    result = jsu.measure(activations.silu, largest, device=gpu)
    self.assertTrue(result.fits and result.exact, result)


if __name__ == "__main__":
  absltest.main()
