"""Kernels of CuTe DSL. Import this only where that is installed."""

import cutlass
from cutlass import cute
import cutlass.jax
import jax

ROW = jax.ShapeDtypeStruct((128,), "float32")


@cute.kernel
def reverse(x: cute.Tensor, out: cute.Tensor, words: cutlass.Constexpr):
  thread, _, _ = cute.arch.thread_idx()
  tile = cutlass.memory.SmemAllocator().allocate_tensor(
      cutlass.Float32, cute.make_layout(words))
  tile[thread] = x[thread]
  cute.arch.sync_threads()
  out[thread] = tile[127 - thread]


@cute.kernel
def with_static_memory(out: cute.Tensor):
  thread, _, _ = cute.arch.thread_idx()
  tile = cute.make_tensor(
      cute.arch.alloc_smem(cutlass.Float32, 128), cute.make_layout(128))
  tile[thread] = out[thread]
  cute.arch.sync_threads()
  out[thread] = tile[127 - thread]


@cute.jit
def once(stream, x, out, *, words: cutlass.Constexpr = 128,
         smem: cutlass.Constexpr = None, threads: cutlass.Constexpr = 128,
         cluster: cutlass.Constexpr = None):
  reverse(x, out, words).launch(
      grid=[32, 1, 1], block=[threads, 1, 1], smem=smem, cluster=cluster,
      stream=stream)


@cute.jit
def twice(stream, x, out):
  reverse(x, out, 256).launch(grid=1, block=128, stream=stream)
  reverse(x, out, 512).launch(grid=1, block=128, stream=stream)


@cute.jit
def sized_at_run_time(stream, x, out):
  reverse(x, out, 128).launch(
      grid=1, block=128, smem=4 * x.shape[0], stream=stream)


@cute.jit
def static(stream, x, out):
  with_static_memory(out).launch(grid=1, block=128, stream=stream)


def call(launcher=once, **options):
  return cutlass.jax.cutlass_call(launcher, output_shape_dtype=ROW, **options)
