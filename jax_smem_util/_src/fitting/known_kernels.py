"""The five kernels that `estimate` models, as functions to measure.

Each takes its estimate's arguments and returns a function and its arguments.
`out_dtype` is the type that a result is stored as, if not the accumulator's.
"""

from collections.abc import Callable
import dataclasses
import functools
import importlib
import inspect
import math
from typing import Any
import warnings

import jax
from jax.experimental import pallas as pl
import jax.numpy as jnp

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.kernels import measurement

Program = tuple[Callable[..., Any], tuple[Any, ...]]
_Array = jax.ShapeDtypeStruct
_STEPS = 8  # More trips around a kernel's loop than any pipeline has stages.


def measure(
    kernel: str, device: devices.DeviceLike = None, **arguments: Any
) -> measurement.Measurement:
  """Measures what `estimate.<kernel>(device=device, **arguments)` estimates."""
  with jax.enable_x64(jnp.dtype(arguments["dtype"]).itemsize == 8):
    fn, args = PROGRAMS[kernel](**arguments)
    result = measurement.measure(fn, *args, device=device)
  # The last one, since a backward pass comes after its forward pass.
  return dataclasses.replace(result, kernels=result.kernels[-1:])


def _triton_call(kernel: Any, out: jax.ShapeDtypeStruct, **options: Any) -> Any:
  # Old releases pick the back end by this argument alone.
  has_backend = "backend" in inspect.signature(pl.pallas_call).parameters
  backend: dict[str, Any] = {"backend": "triton"} if has_backend else {}
  params = _of_pallas("triton").CompilerParams(**options)
  return pl.pallas_call(kernel, out, compiler_params=params, **backend)


def _accumulator(dtype: Any) -> Any:
  if jnp.issubdtype(dtype, jnp.integer):
    return jnp.int32
  return jnp.float64 if jnp.dtype(dtype) == jnp.float64 else jnp.float32


def _of_pallas(name: str) -> Any:
  try:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
      return importlib.import_module(f"jax.experimental.pallas.{name}")
  except ImportError:
    raise errors.MissingCompilerError(
        f"JAX {jax.__version__} has no pallas.{name} to measure; 0.11.2 has."
    ) from None


def dot(
    m: int, n: int, k: int, dtype: Any, trans_lhs: bool = False,
    trans_rhs: bool = False, out_dtype: Any = None,
) -> Program:
  total = _accumulator(dtype)

  def dot_kernel(x_ref: Any, y_ref: Any, out_ref: Any) -> None:
    x, y = x_ref[...], y_ref[...]
    out_ref[...] = jnp.dot(
        x.T if trans_lhs else x, y.T if trans_rhs else y,
        preferred_element_type=total).astype(out_ref.dtype)

  return _triton_call(dot_kernel, _Array((m, n), out_dtype or total)), (
      _Array((k, m) if trans_lhs else (m, k), dtype),
      _Array((n, k) if trans_rhs else (k, n), dtype))


def matmul(
    block_m: int, block_n: int, block_k: int, dtype: Any, num_warps: int = 4,
    num_stages: int | None = None, out_dtype: Any = None,
) -> Program:
  out = _Array((block_m, block_n), out_dtype or _accumulator(dtype))

  def matmul_kernel(x_ref: Any, y_ref: Any, out_ref: Any) -> None:
    def step(i: Any, total: Any) -> Any:
      ks = pl.ds(i * block_k, block_k)
      return total + jnp.dot(
          x_ref[:, ks], y_ref[ks, :], preferred_element_type=total.dtype)

    zeros = jnp.zeros(out.shape, _accumulator(dtype))
    out_ref[...] = jax.lax.fori_loop(0, _STEPS, step, zeros).astype(out.dtype)

  fn = _triton_call(
      matmul_kernel, out, num_warps=num_warps, num_stages=num_stages)
  return fn, (_Array((block_m, _STEPS * block_k), dtype),
              _Array((_STEPS * block_k, block_n), dtype))


def _mha(
    blocks: tuple[int, ...], q_block: int, kv_block: int, head_dim: int,
    dtype: Any, segment_ids: bool, **options: Any,
) -> Program:
  attention = _of_pallas("ops.gpu.attention")
  # The backward pass wants as many blocks of queries as of keys.
  count = _STEPS * math.lcm(*blocks) // math.gcd(q_block, kv_block)
  q = _Array((1, count * q_block, 2, head_dim), dtype)
  kv = _Array((1, count * kv_block, 2, head_dim), dtype)
  ids = _Array((1, count * kv_block), jnp.int32) if segment_ids else None
  return functools.partial(
      attention.mha, block_sizes=attention.BlockSizes(*blocks), **options
  ), (q, kv, kv, ids)


def attention_forward(
    block_q: int, block_k: int, head_dim: int, dtype: Any, causal: bool = False,
    segment_ids: bool = False, num_stages: int | None = None,
) -> Program:
  stages = {} if num_stages is None else {"num_stages": num_stages}
  return _mha((block_q, block_k), block_q, block_q, head_dim, dtype,
              segment_ids, causal=causal, **stages)


def attention_backward(
    block_q_dkv: int, block_kv_dkv: int, block_q_dq: int, block_kv_dq: int,
    head_dim: int, dtype: Any, causal: bool = False, segment_ids: bool = False,
) -> Program:
  if not jnp.issubdtype(dtype, jnp.floating):
    raise errors.InputError(
        f"{dtype} has no gradients. Give a floating-point dtype.")
  blocks = (16, 16, block_q_dkv, block_kv_dkv, block_q_dq, block_kv_dq)
  mha, args = _mha(blocks, block_q_dq, block_kv_dkv, head_dim, dtype,
                   segment_ids, causal=causal)

  def backward(q: Any, k: Any, v: Any, ids: Any) -> Any:
    out, pull_back = jax.vjp(lambda *qkv: mha(*qkv, ids), q, k, v)
    return pull_back(out)

  return backward, args


def paged_attention(
    block_h: int, pages_per_compute_block: int, page_size: int, head_dim: int,
    dtype: Any,
) -> Program:
  pages = _STEPS * pages_per_compute_block
  cache = _Array((1, pages, page_size, head_dim), dtype)
  fn = functools.partial(
      _of_pallas("ops.gpu.paged_attention").paged_attention, block_h=block_h,
      pages_per_compute_block=pages_per_compute_block, k_splits=1)
  return fn, (_Array((1, block_h, head_dim), dtype), cache, cache,
              _Array((1, pages), jnp.int32), _Array((1,), jnp.int32))


PROGRAMS: dict[str, Callable[..., Program]] = {
    f.__name__: f for f in (
        dot, matmul, attention_forward, attention_backward, paged_attention)}
