"""A kernel that no formula covers, with blocks fitted by the compiler."""

import functools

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

X = jax.ShapeDtypeStruct((256, 512), jnp.float16)
W = jax.ShapeDtypeStruct((512, 256), jnp.float16)


@functools.partial(jax.jit, static_argnames=("block_n", "block_k"))
def gated_linear(x, w, gate, *, block_n=128, block_k=128):
  """Computes (x @ w) * relu(x @ gate)."""
  (m, k), n = x.shape, w.shape[1]

  def gated_linear_kernel(x_ref, w_ref, gate_ref, out_ref):
    def step(i, totals):
      ks = pl.ds(i * block_k, block_k)
      x = x_ref[:, ks]
      return [total + jnp.dot(x, ref[ks, :], preferred_element_type=jnp.float32)
              for total, ref in zip(totals, (w_ref, gate_ref))]

    zeros = jnp.zeros(out_ref.shape, jnp.float32)
    value, gating = jax.lax.fori_loop(0, k // block_k, step, [zeros, zeros])
    out_ref[...] = value * jnp.maximum(gating, 0)

  weights = pl.BlockSpec((k, block_n), lambda i, j: (0, j))
  return pl.pallas_call(
      gated_linear_kernel, jax.ShapeDtypeStruct((m, n), jnp.float32),
      grid=(m // 64, n // block_n),
      in_specs=[pl.BlockSpec((64, k), lambda i, j: (i, 0)), weights, weights],
      out_specs=pl.BlockSpec((64, block_n), lambda i, j: (i, j)),
      compiler_params=pltriton.CompilerParams(num_stages=2),
      interpret=jax.default_backend() == "cpu")(x, w, gate)


def exact_need(block_n, block_k, device):
  try:
    return jsu.measure(
        gated_linear, X, W, W, block_n=block_n, block_k=block_k, device=device)
  except jsu.MissingCompilerError as error:
    raise absltest.SkipTest(str(error)) from None


@absltest.skipUnless(pltriton, f"JAX {jax.__version__} has no Pallas-Triton")
class GatedLinearTest(parameterized.TestCase):

  @parameterized.parameters({"block_n": 128, "block_k": 128})
  @jsu.adjust_blocks_for_smem(("block_n", "block_k"), estimate=exact_need)
  def test_gated_linear(self, block_n, block_k):
    rng = np.random.default_rng(0)
    x, w, gate = (rng.integers(-2, 3, a.shape) for a in (X, W, W))
    out = gated_linear(*(jnp.asarray(a, jnp.float16) for a in (x, w, gate)),
                       block_n=block_n, block_k=block_k)
    np.testing.assert_array_equal(out, (x @ w) * np.maximum(x @ gate, 0))


if __name__ == "__main__":
  absltest.main()
