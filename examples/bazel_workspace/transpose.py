"""A user's kernel."""

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as pltriton


def transpose(x: jax.Array, block: int) -> jax.Array:
  def transpose_kernel(x_ref, out_ref):
    out_ref[...] = x_ref[...].T

  rows, cols = x.shape
  return pl.pallas_call(
      transpose_kernel, jax.ShapeDtypeStruct((cols, rows), x.dtype),
      grid=(rows // block, cols // block),
      in_specs=[pl.BlockSpec((block, block), lambda i, j: (i, j))],
      out_specs=pl.BlockSpec((block, block), lambda i, j: (j, i)),
      compiler_params=pltriton.CompilerParams(num_warps=16),
      interpret=jax.default_backend() == "cpu")(x)
