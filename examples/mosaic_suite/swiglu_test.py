"""An ordinary suite, written on an H100. It knows nothing of jax_smem_util."""

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
import numpy as np

STAGES = 3


def swiglu(x, gate, block_rows):
  def swiglu_kernel(x_ref, gate_ref, out_ref):
    def step(_, x_smem, gate_smem, out_smem):
      out_smem[...] = x_smem[...] * jax.nn.silu(gate_smem[...])

    spec = pl.BlockSpec((block_rows, x.shape[1]), lambda i: (i, 0))
    plgpu.emit_pipeline(
        step, grid=(len(x) // block_rows,), in_specs=[spec, spec],
        out_specs=[spec], max_concurrent_steps=STAGES)(x_ref, gate_ref, out_ref)

  out = jax.ShapeDtypeStruct(x.shape, x.dtype)
  return plgpu.kernel(swiglu_kernel, out_type=out)(x, gate)


class SwigluTest(parameterized.TestCase):

  @parameterized.named_parameters(("small", 8), ("large", 32))
  def test_swiglu(self, block_rows):
    if jax.default_backend() != "gpu":
      self.skipTest("needs a GPU")
    x, gate = jax.random.normal(jax.random.key(0), (2, 4096, 128))
    np.testing.assert_allclose(
        swiglu(x, gate, block_rows), x * jax.nn.silu(gate), atol=1e-5)


if __name__ == "__main__":
  absltest.main()
