"""Estimates, in bytes, of the shared memory that known Triton kernels need.

Each is a model of the buffers that Triton keeps alive at once, and needs no
compiler. Where compilers differ, a model takes the larger figure. Dots are
taken to be at the default precision, and loops to go round more often than
they have pipeline stages.
"""

import re
from typing import Any

from jax_smem_util._src.core import arguments
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import layouts

_Tile, _Unit = layouts.Tile, layouts.Unit

_BARRIER = 8  # Bytes of an mbarrier. Blackwell has a pair for each dot.
_SCALAR = 4  # Bytes of an accumulator, a row's statistic, or an index.

_SHORT_NAMES = {"fp8": "float8_e4m3fn", float: "float32", int: "int32"}
# As JAX, XLA and MLIR print types. The digits count bits, and not bytes.
_PREFIXES = {"i": "int", "s": "int", "si": "int", "u": "uint", "ui": "uint",
             "f": "float", "fp": "float", "bf": "bfloat"}


def dot(
    *, m: int, n: int, k: int, dtype: Any, trans_lhs: bool = False,
    trans_rhs: bool = False, device: devices.DeviceLike = None,
) -> int:
  """Estimates the need of a Triton kernel that multiplies two tiles once.

  >>> estimate.dot(m=128, n=128, k=128, dtype="float16", device="L4")
  65536

  Args:
    m: The rows of the result.
    n: The columns of the result.
    k: The length of the contracted axis.
    trans_lhs: Whether the kernel transposes its left operand.
    trans_rhs: Whether the kernel transposes its right operand.
    dtype: The inputs' type, such as "float16", "bf16" or `jnp.int8`.
    device: A GPU's name, an architecture, a `jax.Device` or a `Device`. None is
      the simulated device, or else JAX's default device.

  Returns:
    The estimated bytes of shared memory.

  Raises:
    TypeError: If a size is not an integer.
    ValueError: If a size is not positive, the type is unknown, or the device is
      no GPU.
  """
  m, n, k = _padded(m=m, n=n, k=k)
  op = layouts.Dot.on(_arch(device), as_dtype(dtype), m, n, k, warps=4)
  lhs, rhs = op.lhs.bytes, op.rhs.bytes
  if op.unit in (_Unit.MMA, _Unit.MFMA, _Unit.WMMA):
    # A transposed operand is not staged, only rearranged on its way in.
    if trans_rhs:
      rhs = op.transpose_scratch(is_lhs=False)
    if trans_lhs:  # Its scratch is free again before the other is loaded.
      lhs, rhs = 0, max(op.transpose_scratch(is_lhs=True), rhs)
  return max(_staged_operands(op, lhs, rhs), _epilogue(op))


def matmul(
    *, block_m: int, block_n: int, block_k: int, dtype: Any, num_warps: int = 4,
    num_stages: int | None = None, device: devices.DeviceLike = None,
) -> int:
  """Estimates the need of a Triton kernel that has one dot in a loop over k.

  >>> estimate.matmul(block_m=64, block_n=64, block_k=64, dtype="f16",
  ...                 device="L4")
  32768

  Args:
    block_m: The rows of a block of the result.
    block_n: The columns of a block of the result.
    block_k: How much of the contracted axis one step takes.
    num_warps: The kernel's warps.
    num_stages: Its pipeline's stages. None is 3 on NVIDIA's GPUs and 1 on
      AMD's.
    dtype: The inputs' type, such as "float16", "bf16" or `jnp.int8`.
    device: A GPU's name, an architecture, a `jax.Device` or a `Device`. None is
      the simulated device, or else JAX's default device.

  Returns:
    The estimated bytes of shared memory.

  Raises:
    TypeError: If a size is not an integer.
    ValueError: If a size is not positive, the type is unknown, or the device is
      no GPU.
  """
  m, n, k, warps = _padded(
      block_m=block_m, block_n=block_n, block_k=block_k, num_warps=num_warps)
  dtype = as_dtype(dtype)
  op = layouts.Dot.on(_arch(device), dtype, m, n, k, warps)
  stages = _stages(num_stages, default=1 if op.is_amd else 3)
  lhs, rhs = op.lhs.bytes, op.rhs.bytes
  prefetched = (stages - 1) * (lhs + rhs)
  barriers = 2 * _BARRIER if op.unit is _Unit.TCGEN05 else 0

  if stages == 1:
    loop = _staged_operands(op, lhs, rhs)
  elif op.itemsize > dtype.itemsize:  # Prefetched narrow, or else staged wide.
    narrow = prefetched * dtype.itemsize // op.itemsize
    loop = max(narrow, _staged_operands(op, lhs, rhs))
  elif not op.is_async:
    loop = prefetched
  elif op.itemsize == 4:  # Rounded to TF32, the right operand is staged again.
    loop = prefetched + rhs + barriers
  elif op.itemsize == 1 and op.unit is _Unit.WGMMA:
    # The right operand is transposed in registers, so it is not prefetched.
    loop = max(stages * lhs + rhs, prefetched if "float" in dtype.name else 0)
  else:  # An asynchronous dot is still reading the stage before.
    loop = prefetched + lhs + rhs + barriers
  return max(loop, _epilogue(op))


def attention_forward(
    *, block_q: int, block_k: int, head_dim: int, dtype: Any,
    causal: bool = False, segment_ids: bool = False,
    num_stages: int | None = None, device: devices.DeviceLike = None,
) -> int:
  """Estimates the need of the forward kernel of Pallas-Triton's attention.

  That is `jax.experimental.pallas.ops.gpu.attention.mha`.

  >>> estimate.attention_forward(block_q=128, block_k=128, head_dim=128,
  ...                            dtype="f16", device="L4")
  98304

  Args:
    block_q: The queries in a block.
    block_k: The keys in a block.
    head_dim: The size of a head.
    causal: Whether the attention is causal. That changes nothing.
    segment_ids: Whether it has segment ids, or the ids themselves.
    num_stages: Its pipeline's stages. None is 2.
    dtype: The inputs' type, such as "float16", "bf16" or `jnp.int8`.
    device: A GPU's name, an architecture, a `jax.Device` or a `Device`. None is
      the simulated device, or else JAX's default device.

  Returns:
    The estimated bytes of shared memory.

  Raises:
    TypeError: If a size is not an integer.
    ValueError: If a size is not positive, the type is unknown, or the device is
      no GPU.
  """
  del causal  # Its mask is computed in registers.
  q, k, d = _padded(block_q=block_q, block_k=block_k, head_dim=head_dim)
  warps = 4 if head_dim <= 64 else 8
  op = layouts.Dot.on(_arch(device), as_dtype(dtype), q, k, d, warps)
  stages = _stages(num_stages, default=2)
  ids = k * _SCALAR if _is_given(segment_ids) else 0
  if op.is_amd:
    return _amd_attention(op, stages, ids)
  return _nvidia_attention(op, stages) + max(1, stages - 1) * ids


def attention_backward(
    *, block_q_dkv: int, block_kv_dkv: int, block_q_dq: int, block_kv_dq: int,
    head_dim: int, dtype: Any, causal: bool = False, segment_ids: bool = False,
    device: devices.DeviceLike = None,
) -> int:
  """Estimates the need of the backward kernel of Pallas-Triton's attention.

  That is `jax.experimental.pallas.ops.gpu.attention.mha`. The kernel has one
  loop for the gradients of keys and values, and then one for those of queries.

  >>> estimate.attention_backward(
  ...     block_q_dkv=64, block_kv_dkv=64, block_q_dq=64, block_kv_dq=64,
  ...     head_dim=64, dtype="f16", device="L4")
  41472

  Args:
    block_q_dkv: The queries in a block of the first loop.
    block_kv_dkv: The keys in a block of the first loop.
    block_q_dq: The queries in a block of the second loop.
    block_kv_dq: The keys in a block of the second loop.
    head_dim: The size of a head.
    causal: Whether the attention is causal. That changes nothing.
    segment_ids: Whether it has segment ids, or the ids themselves.
    dtype: The inputs' type, such as "float16", "bf16" or `jnp.int8`.
    device: A GPU's name, an architecture, a `jax.Device` or a `Device`. None is
      the simulated device, or else JAX's default device.

  Returns:
    The estimated bytes of shared memory.

  Raises:
    TypeError: If a size is not an integer.
    ValueError: If a size is not positive, the type is unknown, or the device is
      no GPU.
  """
  del causal
  q_dkv, kv_dkv, q_dq, kv_dq, d = _padded(
      block_q_dkv=block_q_dkv, block_kv_dkv=block_kv_dkv, block_q_dq=block_q_dq,
      block_kv_dq=block_kv_dq, head_dim=head_dim)
  arch, dtype = _arch(device), as_dtype(dtype)
  id_size = _SCALAR if _is_given(segment_ids) else 0
  warps = 4 if min(q_dkv * kv_dkv, q_dq * kv_dq) < 128 * 128 else 8
  return max(
      _dkv_loop(layouts.Dot.on(arch, dtype, q_dkv, kv_dkv, d, warps), id_size),
      _dq_loop(layouts.Dot.on(arch, dtype, q_dq, kv_dq, d, warps), id_size))


def paged_attention(
    *, block_h: int, pages_per_compute_block: int, page_size: int,
    head_dim: int, dtype: Any, device: devices.DeviceLike = None,
) -> int:
  """Estimates the need of Pallas-Triton's paged attention, not quantized.

  That is `jax.experimental.pallas.ops.gpu.paged_attention`.

  >>> estimate.paged_attention(block_h=16, pages_per_compute_block=4,
  ...     page_size=16, head_dim=64, dtype="f16", device="L4")
  20484

  Args:
    block_h: The heads in a block.
    pages_per_compute_block: The pages that one step takes.
    page_size: The tokens in a page.
    head_dim: The size of a head.
    dtype: The inputs' type, such as "float16", "bf16" or `jnp.int8`.
    device: A GPU's name, an architecture, a `jax.Device` or a `Device`. None is
      the simulated device, or else JAX's default device.

  Returns:
    The estimated bytes of shared memory.

  Raises:
    TypeError: If a size is not an integer.
    ValueError: If a size is not positive, the type is unknown, or the device is
      no GPU.
  """
  heads, pages, page_size, d = _padded(
      block_h=block_h, pages_per_compute_block=pages_per_compute_block,
      page_size=page_size, head_dim=head_dim)
  op = layouts.Dot.on(
      _arch(device), as_dtype(dtype), heads, pages * page_size, d, warps=8)
  if op.is_amd:  # With no matrix unit, gathered pages are not prefetched.
    return _amd_attention(op, 1 if op.unit is _Unit.FMA else 2, ids=0)
  page_index = _SCALAR
  return _nvidia_attention(op, stages=2) + page_index


def _staged_operands(op: layouts.Dot, lhs: int, rhs: int) -> int:
  """Returns the most bytes in use while a dot with no pipeline is staged."""
  if op.unit is _Unit.TCGEN05:
    if op.itemsize == 4:  # The left operand goes to tensor memory.
      return max(op.tensor_memory_scratch(op.lhs), rhs + _BARRIER)
    return lhs + rhs + _BARRIER
  # On AMD each operand is read back at once. So is float32 on NVIDIA, to be
  # rounded to TF32 in registers.
  return max(lhs, rhs) if op.is_amd or op.itemsize == 4 else lhs + rhs


def _epilogue(op: layouts.Dot) -> int:
  """Returns the scratch for storing a result, as 32 bits or as its inputs."""
  return max(op.store_scratch(size) for size in (_SCALAR, op.itemsize)
             if size > 1)


# In what follows `op` is attention's first dot, queries by keys.


def _tiles(op: layouts.Dot) -> tuple[int, int, int]:
  """Bytes in a block of queries, of keys (or values), and of their weights."""
  return op.lhs.bytes, op.rhs.bytes, op.m * op.n * op.itemsize


def _moved_weights(op: layouts.Dot) -> int:
  """Bytes staged between two chained dots, if their layouts differ."""
  _, _, weights = _tiles(op)
  if op.unit is _Unit.MMA:  # If head_dim is the longer side, warps split it.
    row_maxima = op.m * op.warps * _SCALAR
    return max(weights, row_maxima) if op.m < op.k else 0
  side = 32 if op.unit is _Unit.MFMA else 16
  warps_differ = side < op.m < side * op.warps
  instructions_differ = op.n < side <= op.m or (op.itemsize > 2 and op.m < side)
  return weights if warps_differ or instructions_differ else 0


def _amd_attention(op: layouts.Dot, stages: int, ids: int) -> int:
  queries, keys, weights = _tiles(op)  # Queries are soon kept in registers.
  copies = 1 if stages == 4 else stages - 1  # Four has a schedule of its own.
  if op.unit is _Unit.FMA:  # Only values are prefetched.
    output = op.m * op.k * _SCALAR
    return max(output, copies * keys + max(keys, weights))
  restaged_values = keys if stages == 4 and op.arch == "gfx942" else 0
  scratch = max(_moved_weights(op), ids, restaged_values)
  return max(queries, keys, 2 * copies * keys + scratch)


def _nvidia_attention(op: layouts.Dot, stages: int) -> int:
  queries, keys, weights = _tiles(op)
  prefetched = 2 * (stages - 1) * keys  # Keys and values.
  is_tf32 = op.itemsize == 4
  if op.unit is _Unit.MMA:
    moved = _moved_weights(op)
    if stages > 1:
      return queries + prefetched + moved
    return queries + (max(keys, moved) if is_tf32 else keys + moved)

  # The dots are still reading the stage before, or else its rounded copy.
  in_use = keys if stages == 1 or is_tf32 else 2 * keys
  if op.unit is _Unit.WGMMA:
    return queries + prefetched + in_use
  barriers = 4 * _BARRIER
  statistics = 2 * _SCALAR * 32 * op.warps  # Each thread's maximum and sum.
  if is_tf32:  # Queries go to tensor memory.
    rounded = max(keys, op.tensor_memory_scratch(op.lhs))
    in_use = in_use if stages > 1 else 0
    return prefetched + in_use + rounded + barriers + statistics
  too_narrow_to_split = stages == 1 and op.warps > 4 and op.n <= 32
  moved = weights if too_narrow_to_split else 0
  return queries + prefetched + in_use + moved + barriers + statistics


def _dkv_loop(op: layouts.Dot, id_size: int) -> int:
  """Models the loop in which keys and values stay, and queries stream past."""
  queries, keys, weights = _tiles(op)
  if op.unit is _Unit.FMA:
    return max(keys, 2 * queries + weights)
  if op.is_amd:
    return max(queries, keys, weights)
  by_keys = op.transposed().unit  # Two of the four dots have keys as rows.
  statistics = op.m * (2 * _SCALAR + id_size)
  barriers = 8 * _BARRIER if _Unit.TCGEN05 in (op.unit, by_keys) else 0
  resident = 2 * keys + statistics + barriers
  streamed = 2 * queries
  if op.itemsize == 4:
    if by_keys is not _Unit.MMA:  # With a rounded copy of each.
      return resident + 2 * streamed + weights
    if op.unit is _Unit.TCGEN05:
      return resident + streamed + weights
    return resident + max(streamed, weights)
  if _Unit.MMA in (op.unit, by_keys):
    return resident + streamed + weights
  copies = 2 if op.unit is _Unit.WGMMA else 3
  return resident + copies * streamed + weights


def _dq_loop(op: layouts.Dot, id_size: int) -> int:
  """Models the loop in which queries stay, and keys and values stream past."""
  queries, keys, weights = _tiles(op)
  if op.unit is _Unit.FMA:
    return max(queries, keys, weights)
  if op.is_amd:
    return max(queries, keys + max(keys, _moved_weights(op)))
  resident, ids, is_tf32 = 2 * queries, op.n * id_size, op.itemsize == 4
  if op.unit is _Unit.MMA:
    moved = _moved_weights(op)
    streamed = keys + max(keys, moved) if is_tf32 else 2 * keys + moved
    return resident + streamed + ids
  prefetched = 2 * keys + ids
  if op.unit is _Unit.WGMMA:
    return resident + prefetched + (keys if is_tf32 else 2 * keys)
  barriers = 6 * _BARRIER
  if is_tf32:  # What stays is in tensor memory.
    rounded = max(keys, op.tensor_memory_scratch(op.lhs))
    return prefetched + keys + rounded + barriers
  in_use = 3 * keys  # Keys feed two dots, and values one.
  return resident + prefetched + in_use + barriers


def as_dtype(dtype: Any) -> Any:
  """Reads any spelling of a real number type, such as "bf16"."""
  import jax.numpy as jnp

  name = _in_full(dtype.lower()) if isinstance(dtype, str) else dtype
  if isinstance(name, str) and name in ("float4", "float6", "float8"):
    raise ValueError(
        f"{dtype!r} could be several types. Name one, such as f8e4m3fn, f8e5m2"
        " or f4e2m1fn.")
  try:
    # NumPy alone reads None as float64.
    result = None if name is None else jnp.dtype(_SHORT_NAMES.get(name, name))
  except (TypeError, ValueError):
    result = None
  if result is None or not jnp.isdtype(result, ("integral", "real floating")):
    raise ValueError(
        f"Unknown dtype {dtype!r}. Give an integer or floating-point type, such"
        " as 'float16', jnp.bfloat16 or np.int8.")
  return result


def _in_full(name: str) -> str:
  match = re.fullmatch(r"([a-z]+)(\d+)_?(e\d\w+)?", name)
  if not match or name in _SHORT_NAMES:
    return name
  prefix, bits, variant = match.groups()
  stem = _PREFIXES.get(prefix, prefix) + bits
  return f"{stem}_{variant}" if variant else stem


def _arch(device: devices.DeviceLike) -> str:
  device = devices.get_device(device)
  if not device.is_gpu:
    raise ValueError(
        f"{device.kind} is not a GPU, so there is nothing to estimate. Name"
        " one, as in device='L4'.")
  # Failing that, the one of its vendor's that buffers the most.
  return device.arch or ("gfx942" if device.platform == "rocm" else "sm_100")


def _padded(**sizes: int) -> list[int]:
  """Checks sizes, and rounds each up to a power of two as Triton needs."""
  return [1 << (arguments.check_size(name, size) - 1).bit_length()
          for name, size in sizes.items()]


def _stages(num_stages: int | None, default: int) -> int:
  if num_stages is None:
    return default
  return arguments.check_size("num_stages", num_stages)


def _is_given(flag_or_array: Any) -> bool:
  """Whether an argument is true, or is an array."""
  return getattr(flag_or_array, "ndim", 0) > 0 or bool(flag_or_array)
