"""Kernels on either side of a launch limit. Each function gives (fn, args)."""

import functools

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
import jax.numpy as jnp
import numpy as np
import programs


def triton(**options):
  return programs.mapped(jnp.negative, (4096,), **options)


def empty_batch(program):
  fn, [x] = program()
  return jax.vmap(fn), [np.ones((0, *x.shape), x.dtype)]


def assembly(instruction, constraints="=r,r"):
  def apply(x):
    [out] = programs.pltriton.elementwise_inline_asm(
        instruction, args=[x], constraints=constraints, pack=1,
        result_shape_dtypes=[programs.Array(x.shape, x.dtype)])
    return out

  def assembly_kernel(x_ref, out_ref):
    out_ref[...] = apply(x_ref[...])

  x = np.ones(128, np.float32)
  out = programs.Array((128,), "f4")
  return programs.triton_call(assembly_kernel, out), [x]


def mosaic(grid=(), cluster=(), warpgroups=None):
  def launch_kernel(x_ref, out_ref):
    out_ref[...] = x_ref[...]

  options = {}
  if grid:
    options |= {"grid": grid, "grid_names": tuple("abc"[:len(grid)])}
  if cluster:
    options |= {"cluster": cluster,
                "cluster_names": tuple("uvw"[:len(cluster)])}
  if warpgroups:
    options |= {"num_threads": warpgroups, "thread_name": "group"}
  x = np.ones(128, np.float32)
  out = programs.Array(x.shape, x.dtype)
  return programs.mosaic_call(launch_kernel, out, **options), [x]


def accumulating(columns, warpgroups):
  """Each thread holds columns / 2 registers of an accumulator."""
  def accumulate_kernel(x_ref, out_ref, lhs, rhs):
    def multiply(acc):
      plgpu.wgmma(acc, lhs, rhs)
      return acc[...]

    out_ref[...] = pl.run_scoped(multiply, plgpu.ACC((64, columns), "float32"))

  tiled = (plgpu.TilingTransform((8, 64)), plgpu.SwizzleTransform(128))
  scratch = [plgpu.SMEM((64, 64), jnp.float16, transforms=tiled),
             plgpu.SMEM((64, columns), jnp.float16, transforms=tiled)]
  fn = programs.mosaic_call(
      accumulate_kernel, programs.Array((64, columns), jnp.float32), scratch,
      num_threads=warpgroups, thread_name="group")
  return fn, [np.ones(128, np.float32)]


def scatter():
  """A TMA store to rows that an index picks, which only Blackwell has."""
  def scatter_kernel(rows_ref, out_ref, smem):
    rows = plgpu.load(
        rows_ref, layout=plgpu.Layout.TMA_INDICES, optimized=False)
    plgpu.copy_smem_to_gmem(smem, out_ref.at[rows, :])
    plgpu.wait_smem_to_gmem(0)

  tiled = (plgpu.TilingTransform((8, 32)), plgpu.SwizzleTransform(128))
  lanes = plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane)
  fn = programs.mosaic_call(
      scatter_kernel, jax.ShapeDtypeStruct((64, 64), jnp.float32),
      [plgpu.SMEM((64, 64), jnp.float32, transforms=tiled)],
      compiler_params=lanes)
  return fn, [np.arange(64, dtype=np.uint32)]


# Each with what its refusal on an H100 must say, or None if it launches.
ON_HOPPER = [
    ("32_warps", functools.partial(triton, warps=32), None),
    ("64_warps", functools.partial(triton, warps=64),
     "num_warps=64 makes 2048 threads in a block, and the limit is 1024"),
    ("folded_grid", functools.partial(triton, grid=(2, 70000)), None),
    ("empty_grid", functools.partial(triton, grid=(0,)), "makes no blocks"),
    ("empty_batch", functools.partial(empty_batch, triton), None),
    ("empty_mosaic_batch", functools.partial(empty_batch, mosaic), None),
    ("known_instruction",
     functools.partial(assembly, "tanh.approx.f32 $0, $1;"), None),
    ("misspelt_instruction",
     functools.partial(assembly, "tnah.approx.f32 $0, $1;"), "ptxas.*tnah"),
    ("later_instruction",
     functools.partial(assembly, "redux.sync.min.f32 $0, $1, -1;"),
     "ptxas.*redux.*sm_90"),
    ("8_warpgroups", functools.partial(mosaic, warpgroups=8), None),
    ("9_warpgroups", functools.partial(mosaic, warpgroups=9),
     "num_threads.* makes 1152 threads"),
    ("cluster_of_16", functools.partial(mosaic, (2,), (4, 4)), None),
    ("cluster_of_18", functools.partial(mosaic, (2,), (2, 9)),
     "cluster of 18 blocks, and the limit is 16"),
    ("longest_grid", functools.partial(mosaic, (65535, 2)), None),
    ("too_long_a_grid", functools.partial(mosaic, (65536, 2)),
     "65536 blocks along the GPU's y axis, and the limit is 65535"),
    ("enough_registers", functools.partial(accumulating, 256, 3), None),
    ("too_few_registers", functools.partial(accumulating, 256, 4),
     "Insufficient registers"),
]
