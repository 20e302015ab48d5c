"""A kernel that holds a whole sequence at once, so long ones overflow."""

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu


def reverse(x):
  def reverse_kernel(x_ref, out_ref, sequence):
    @pl.loop(0, len(x))
    def _(i):
      sequence[i] = x_ref[i]

    @pl.loop(0, len(x))
    def _(i):
      out_ref[i] = sequence[len(x) - 1 - i]

  return plgpu.kernel(
      reverse_kernel, out_type=jax.ShapeDtypeStruct(x.shape, x.dtype),
      scratch_types=[plgpu.SMEM(x.shape, x.dtype)])(x)
