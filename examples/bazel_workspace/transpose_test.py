"""A user's test, whose blocks shrink when a real overflow says they must."""

import os

from absl import flags
from absl.testing import absltest
from absl.testing import parameterized
import numpy as np
import transpose

import jax_smem_util as jsu

SIZE = flags.DEFINE_integer("size", None, "The matrix's side.", required=True)


class TransposeTest(parameterized.TestCase):

  @parameterized.parameters(32, 64, 256, 512)
  @jsu.adjust_blocks_for_smem("block")
  def test_transpose(self, block):
    rng = np.random.default_rng(int(os.environ["SEED"]))
    x = rng.random((SIZE.value, SIZE.value), np.float32)
    np.testing.assert_array_equal(transpose.transpose(x, block), x.T)


if __name__ == "__main__":
  absltest.main()
