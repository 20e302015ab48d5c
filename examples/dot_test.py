"""One dot over many shapes. One that cannot fit is skipped before it compiles.

Here the shape is what is being tested, so there is nothing to shrink.
"""

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax.experimental import pallas as pl
import jax.numpy as jnp
import numpy as np

import jax_smem_util as jsu

try:
  from jax.experimental.pallas import triton as pltriton
except ImportError:
  pltriton = None


@absltest.skipUnless(pltriton, f"JAX {jax.__version__} has no Pallas-Triton")
class DotTest(parameterized.TestCase):

  @parameterized.product(
      [{"m": 16, "n": 16, "k": 32}, {"m": 64, "n": 128, "k": 256},
       {"m": 16, "n": 256, "k": 256}],
      dtype=["float32", "bfloat16", "int8"])
  @jsu.skip_if_smem_exceeded(estimate=jsu.estimate.dot)
  def test_dot(self, m, n, k, dtype):
    out_dtype = jnp.int32 if dtype == "int8" else jnp.float32

    def dot_kernel(x_ref, y_ref, out_ref):
      out_ref[...] = jnp.dot(
          x_ref[...], y_ref[...], preferred_element_type=out_dtype)

    # Small integers, which every type holds exactly.
    rng = np.random.default_rng(0)
    x, y = rng.integers(-4, 5, (m, k)), rng.integers(-4, 5, (k, n))
    out = pl.pallas_call(
        dot_kernel, jax.ShapeDtypeStruct((m, n), out_dtype),
        compiler_params=pltriton.CompilerParams(),
        interpret=jax.default_backend() == "cpu",
    )(jnp.asarray(x, dtype), jnp.asarray(y, dtype))
    np.testing.assert_array_equal(out, x @ y)


if __name__ == "__main__":
  absltest.main()
