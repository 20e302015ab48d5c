"""Real jax-triton kernels for the tests. Each function returns (fn, args)."""

import jax
import jax_triton
import numpy as np
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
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
def assembly_kernel(x, out, TEXT: tl.constexpr, KINDS: tl.constexpr):
  at = tl.arange(0, 128)
  tl.store(out + at, tl.inline_asm_elementwise(
      TEXT, KINDS, [tl.load(x + at)], tl.float32, is_pure=True, pack=1))


def assembly(instruction, constraints="=r,r"):
  def fn(x):
    return jax_triton.triton_call(
        x, kernel=assembly_kernel, out_type=x, grid=1, TEXT=instruction,
        KINDS=constraints)

  return fn, [np.ones(128, np.float32)]


@triton.jit
def normalize_kernel(x, out):
  at = tl.arange(0, 65536)
  values = tl.load(x + at)
  values = values - tl.max(values)
  tl.store(out + at, values / tl.sum(values * values))


def register_hungry(maxnreg):
  """Has 1024 threads, each of which wants about 96 registers."""
  def fn(x):
    return jax_triton.triton_call(
        x, kernel=normalize_kernel, out_type=x, grid=1, num_warps=32,
        backend_options={"maxnreg": maxnreg})

  return fn, [np.ones(65536, np.float32)]


@gluon.jit
def copy_half(x, out, START: gl.constexpr):
  at = START + gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
  gl.store(out + at, gl.load(x + at))


@gluon.jit
def teams_kernel(x, out):
  gl.warp_specialize(
      [(copy_half, (x, out, 0)), (copy_half, (x, out, 128))], [4], [64])


def specialized():
  """Its code has two teams of 4 warps, and jax-triton launches one."""
  def fn(x):
    return jax_triton.triton_call(
        x, kernel=teams_kernel, out_type=x, grid=1, num_warps=4)

  return fn, [np.ones(256, np.float32)]


@triton.jit
def odd_range():
  return tl.arange(0, 3)


@triton.jit
def calling_kernel(x, out):
  tl.store(out + odd_range(), 1.0)


def broken_inside_a_call():
  def fn(x):
    return jax_triton.triton_call(x, kernel=calling_kernel, out_type=x, grid=1)

  return fn, [np.ones(4, np.float32)]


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


@gluon.jit
def tensor_memory_kernel(x, out):
  blackwell.allocate_tensor_memory(
      gl.float32, [128, 64], blackwell.TensorMemoryLayout((128, 64), 1))


def tensor_memory():
  def fn(x):
    return jax_triton.triton_call(
        x, kernel=tensor_memory_kernel, out_type=x, grid=1)

  return fn, [np.ones(4, np.float32)]
