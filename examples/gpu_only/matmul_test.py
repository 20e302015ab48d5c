"""An ordinary suite, written on an H100. It knows nothing of jax_smem_util."""

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as pltriton
import jax.numpy as jnp
import numpy as np

STAGES = 3


def matmul(x, y, block_k):
  (m, k), n = x.shape, y.shape[1]

  def matmul_kernel(x_ref, y_ref, out_ref):
    def step(i, total):
      ks = pl.ds(i * block_k, block_k)
      return total + jnp.dot(
          x_ref[:, ks], y_ref[ks, :], preferred_element_type=jnp.float32)

    out_ref[...] = jax.lax.fori_loop(
        0, k // block_k, step, jnp.zeros(out_ref.shape))

  return pl.pallas_call(
      matmul_kernel, jax.ShapeDtypeStruct((m, n), jnp.float32),
      grid=(m // 128, n // 128),
      in_specs=[pl.BlockSpec((128, k), lambda i, j: (i, 0)),
                pl.BlockSpec((k, 128), lambda i, j: (0, j))],
      out_specs=pl.BlockSpec((128, 128), lambda i, j: (i, j)),
      compiler_params=pltriton.CompilerParams(num_stages=STAGES))(x, y)


class MatmulTest(parameterized.TestCase):

  @parameterized.named_parameters(("small", 32), ("large", 128))
  def test_matmul(self, block_k):
    if jax.default_backend() != "gpu":
      self.skipTest("needs a GPU")
    x, y = jax.random.normal(jax.random.key(0), (2, 4096, 4096), jnp.float16)
    expected = jnp.dot(x, y, preferred_element_type=jnp.float32)
    np.testing.assert_allclose(matmul(x, y, block_k), expected, atol=0.1)


if __name__ == "__main__":
  absltest.main()
