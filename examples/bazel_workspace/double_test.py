"""A user's test, whose blocks shrink when a real overflow says they must."""

import os

from absl import flags
from absl.testing import absltest
from absl.testing import parameterized
import double
import numpy as np

import jax_smem_util as jsu

SIZE = flags.DEFINE_integer("size", None, "The matrix's rows.", required=True)


class DoubleTest(parameterized.TestCase):

  @parameterized.parameters(32, 64, 256, 512)
  @jsu.adjust_blocks_for_smem("block")
  def test_double(self, block):
    rng = np.random.default_rng(int(os.environ["SEED"]))
    x = rng.random((SIZE.value, 128), np.float32)
    np.testing.assert_array_equal(double.double(x, block), 2 * x)


if __name__ == "__main__":
  absltest.main()
