"""A user's kernel."""

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu


def double(x: jax.Array, block: int) -> jax.Array:
  def double_kernel(x_ref, out_ref, tile):
    @pl.loop(0, len(x), step=block)
    def _(start):
      @pl.loop(0, block)
      def _(row):
        tile[row] = x_ref[start + row]
        out_ref[start + row] = 2 * tile[row]

  return plgpu.kernel(
      double_kernel, out_type=jax.ShapeDtypeStruct(x.shape, x.dtype),
      scratch_types=[plgpu.SMEM((block, x.shape[1]), x.dtype)])(x)
