"""Real jax-triton kernels for the tests. Each function returns (fn, args)."""

import jax
import jax_triton
import numpy as np
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
import triton.language as tl


@triton.jit
def product_kernel(x, y, out, SIZE: tl.constexpr, BLOCK_K: tl.constexpr):
  side, ks = tl.arange(0, SIZE), tl.arange(0, BLOCK_K)
  total = tl.zeros((SIZE, SIZE), tl.float32)
  for k in range(0, 1024, BLOCK_K):
    total += tl.dot(tl.load(x + side[:, None] * 1024 + (k + ks)[None, :]),
                    tl.load(y + (k + ks)[:, None] * SIZE + side[None, :]))
  tl.store(out + side[:, None] * SIZE + side[None, :], total)


def matmul(kernel=product_kernel, size=128, dtype="float16", grid=1, **options):
  def fn(x, y):
    return jax_triton.triton_call(
        x, y, kernel=kernel, grid=grid, SIZE=size,
        out_type=jax.ShapeDtypeStruct((size, size), "float32"), **options)

  return fn, [np.ones((size, 1024), dtype), np.ones((1024, size), dtype)]


def autotuned(*blocks):
  configs = [triton.Config({"BLOCK_K": block}) for block in blocks]
  return matmul(triton.autotune(configs, key=[])(product_kernel))


def with_heuristic(choose):
  return matmul(triton.heuristics({"BLOCK_K": choose})(product_kernel))


@triton.jit
def assembly_kernel(x, out, TEXT: tl.constexpr):
  at = tl.arange(0, 128)
  tl.store(out + at, tl.inline_asm_elementwise(
      TEXT, "=r,r", [tl.load(x + at)], tl.float32, is_pure=True, pack=1))


def assembly(instruction):
  def fn(x):
    return jax_triton.triton_call(
        x, kernel=assembly_kernel, out_type=x, grid=1, TEXT=instruction)

  return fn, [np.ones(128, np.float32)]


@gluon.jit
def staging_kernel(x, out, SIZE: gl.constexpr):
  layout: gl.constexpr = gl.BlockedLayout([4], [32], [4], [0])
  at = gl.arange(0, SIZE, layout)
  smem = gl.allocate_shared_memory(
      gl.float32, [SIZE], gl.SwizzledSharedLayout(1, 1, 1, [0]),
      gl.load(x + at))
  gl.store(out + at, smem.load(layout))


def staging(size):
  """A Gluon kernel that needs 4 bytes an element."""
  def fn(x):
    return jax_triton.triton_call(
        x, kernel=staging_kernel, out_type=x, grid=1, SIZE=size)

  return fn, [np.ones(size, np.float32)]
