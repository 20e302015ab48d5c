"""Real Pallas kernels for the tests. Each function returns (fn, args).

Nothing here may come from jax_smem_util: a test runs these kernels from a file
that never imports it.
"""

import inspect

import jax
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu
import jax.numpy as jnp
import numpy as np

try:
  from jax.experimental.pallas import triton as pltriton
except ImportError:
  pltriton = None  # JAX 0.12.2 has none.

Array = jax.ShapeDtypeStruct


def triton_call(kernel, out, *, stages=None, warps=None, **options):
  if "backend" in inspect.signature(pl.pallas_call).parameters:
    options["backend"] = "triton"
  params = pltriton.CompilerParams(num_stages=stages, num_warps=warps)
  return pl.pallas_call(kernel, out, compiler_params=params, **options)


def matmul(block_k, *, size=128, stages=3, **options):
  """On an L4 this needs (stages - 1) * 4 * size * block_k bytes, if large."""
  def matmul_kernel(x_ref, y_ref, out_ref):
    def step(i, total):
      ks = pl.ds(i * block_k, block_k)
      return total + jnp.dot(
          x_ref[:, ks], y_ref[ks, :], preferred_element_type=jnp.float32)

    zeros = jnp.zeros((size, size), jnp.float32)
    out_ref[...] = jax.lax.fori_loop(0, 1024 // block_k, step, zeros)

  rng = np.random.default_rng(0)
  args = [rng.integers(-1, 2, shape).astype(np.float16)
          for shape in ((size, 1024), (1024, size))]
  out = Array((size, size), jnp.float32)
  return triton_call(matmul_kernel, out, stages=stages, **options), args


def mapped(function, shape, dtype=jnp.float32, **options):
  """Applies `function` to one tile."""
  def mapped_kernel(x_ref, out_ref):
    out_ref[...] = function(x_ref[...])

  x = np.ones(shape, dtype)
  out = jax.eval_shape(function, x)
  return triton_call(mapped_kernel, Array(out.shape, out.dtype), **options), [x]


def transpose(x):
  def transpose_kernel(x_ref, out_ref):
    out_ref[...] = x_ref[...].T

  return triton_call(transpose_kernel, Array(x.shape[::-1], x.dtype))(x)


def mosaic_call(kernel, out, scratch=(), **options):
  if "out_type" in inspect.signature(plgpu.kernel).parameters:
    return plgpu.kernel(kernel, out_type=out, scratch_types=scratch, **options)
  return plgpu.kernel(kernel, out_shape=out, scratch_shapes=scratch, **options)


def launcher(body, out):
  """A library's own way to start a kernel, which adds some work to it."""
  def wrapped_body(*refs):
    body(*refs, jax.lax.axis_index("i"))

  return mosaic_call(wrapped_body, out, grid=(1,), grid_names=("i",))


def batching_launcher(body, out):
  """A launcher that calls itself with one more wrapper, as its vmap rule."""
  def launch(x):
    def wrapped_body(*refs, **scratch):
      body(*refs, **scratch)

    return mosaic_call(wrapped_body, out)(x)

  def rule(x):
    def batched_body(*refs, **scratch):
      body(*refs, **scratch)

    return batching_launcher(batched_body, out)[0](x)

  return launch, rule


def mosaic_scratch(rows):
  """Needs 512 bytes a row, if `rows` is even."""
  def scratch_kernel(x_ref, out_ref, smem):
    smem[rows - 1] = x_ref[...]
    out_ref[...] = smem[rows - 1] + 1

  x = np.arange(128, dtype=np.float32)
  scratch = [plgpu.SMEM((rows, 128), jnp.float32)]
  return mosaic_call(scratch_kernel, Array(x.shape, x.dtype), scratch), [x]


def staged(kib, **options):
  """Needs `kib` KiB, and returns a matrix."""
  def staged_kernel(x_ref, out_ref, tile):
    tile[0] = x_ref[0]
    out_ref[0] = tile[0]

  x = np.ones((128, 128), np.float32)
  scratch = [plgpu.SMEM((2 * kib, 128), jnp.float32)]
  fn = mosaic_call(staged_kernel, Array(x.shape, x.dtype), scratch, **options)
  return fn, [x]


def pipelined(x, stages=2, block_rows=32):
  """Needs 1 KiB for each stage and row, and 8 bytes for each stage."""
  def pipelined_kernel(x_ref, out_ref):
    def step(_, x_smem, out_smem):
      out_smem[...] = x_smem[...] + 1

    spec = pl.BlockSpec((block_rows, 128), lambda i: (i, 0))
    plgpu.emit_pipeline(
        step, grid=(len(x) // block_rows,), in_specs=[spec], out_specs=[spec],
        max_concurrent_steps=stages)(x_ref, out_ref)

  return mosaic_call(pipelined_kernel, Array(x.shape, x.dtype))(x)


def doubled_in_smem(x):
  def double_kernel(x_ref, out_ref, smem):
    smem[:1] = x_ref[:1]
    out_ref[:1] = 2 * smem[:1]

  scratch = [plgpu.SMEM(x.shape, x.dtype)]
  return mosaic_call(double_kernel, Array(x.shape, x.dtype), scratch)(x)


def mosaic_in_place():
  def update(ref):
    @pl.core_map(plgpu.Mesh())
    def in_place_kernel():
      ref[...] += 1

  return jax.jit(pl.run_state(update)), [np.arange(128, dtype=np.float32)]


def mosaic_copy(rows):
  """An asynchronous copy, which the interpreter cannot run."""
  def copy_kernel(x_ref, out_ref, smem, barrier):
    plgpu.copy_gmem_to_smem(x_ref, smem, barrier)
    plgpu.barrier_wait(barrier)
    out_ref[...] = smem[0]

  x = np.ones((rows, 128), np.float32)
  scratch = [plgpu.SMEM(x.shape, jnp.float32), plgpu.Barrier()]
  return mosaic_call(copy_kernel, Array((128,), jnp.float32), scratch), [x]


def mosaic_wgmma(k):
  """A matrix product that only Hopper has the instruction for."""
  def wgmma_kernel(x_ref, out_ref, lhs, rhs, acc):
    plgpu.wgmma(acc, lhs, rhs)
    out_ref[...] = acc[...]

  transforms = (plgpu.TilingTransform((8, 64)), plgpu.SwizzleTransform(128))
  scratch = [plgpu.SMEM((64, k), jnp.float16, transforms=transforms),
             plgpu.SMEM((k, 64), jnp.float16, transforms=transforms),
             plgpu.ACC((64, 64), jnp.float32)]
  fn = mosaic_call(wgmma_kernel, Array((64, 64), jnp.float32), scratch)
  return fn, [np.ones(128, np.float32)]


def mosaic_low_level(rows):
  """Needs 512 bytes a row. It is built when called, for the device of then."""
  def low_level_kernel(ctx, x_ref, out_ref, smem):
    mgpu.FragmentedArray.load_strided(x_ref).store_untiled(out_ref)

  def fn(x):
    tile = Array(x.shape, x.dtype)
    with mlir.make_ir_context() as context, ir.Location.unknown():
      mgpu.dialect.register_dialect(context)
      return mgpu.as_gpu_kernel(
          low_level_kernel, (1, 1, 1), (128, 1, 1), tile, tile,
          Array((rows, 128), x.dtype))(x)

  return fn, [np.ones(128, np.float32)]
