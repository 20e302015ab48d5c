"""Estimates, in bytes, of the shared memory that known Triton kernels need.

Each is a model of the buffers that Triton keeps alive at once, and needs no
compiler. Where the two differ, a model errs on the high side. Dots are taken to
be at the default precision, and loops to go round more often than they have
pipeline stages.
"""

import enum
import functools
from typing import Any

from jax_smem_util import blocks
from jax_smem_util import devices
from jax_smem_util import layouts

_Tile = layouts.Tile
_bits = layouts.bits


class _Unit(enum.Enum):
  """What multiplies the matrices, which decides where operands must be."""

  MMA = enum.auto()  # NVIDIA: operands in registers.
  WGMMA = enum.auto()  # Hopper: asynchronous, operands in shared memory.
  TCGEN05 = enum.auto()  # Blackwell: likewise, with results in tensor memory.
  MFMA = enum.auto()  # AMD Instinct: operands in registers.
  WMMA = enum.auto()  # AMD Radeon: likewise.
  FMA = enum.auto()  # AMD with no matrix unit for the type.


_AMD = (_Unit.MFMA, _Unit.WMMA, _Unit.FMA)
_ASYNC_ROWS, _ASYNC_K_BYTES = 64, 32  # A smaller dot falls back to MMA.
_BARRIER = 8  # Bytes of one mbarrier.
_ROW_STATISTIC = _SEGMENT_ID = _ACCUMULATOR = 4  # Bytes of each 32-bit value.


def _arch(device: devices.DeviceLike) -> str:
  device = devices.get_device(device)
  if not device.is_gpu:
    raise ValueError(
        f"{device.kind} is not a GPU, so there is nothing to estimate. Name"
        " one, as in device='L4'.")
  # Of each vendor's architectures, these buffer the most.
  return device.arch or ("gfx942" if device.platform == "rocm" else "sm_100")


def _unit(arch: str, rows: int, k: int, itemsize: int) -> _Unit:
  if arch.startswith("gfx"):
    if arch.startswith("gfx9") and arch != "gfx906":
      return _Unit.MFMA
    has_wmma = arch.startswith(("gfx11", "gfx12")) and itemsize < 4
    return _Unit.WMMA if has_wmma else _Unit.FMA
  major = int(arch[3:-1])
  too_small = rows < _ASYNC_ROWS or k * itemsize < _ASYNC_K_BYTES
  if major < 9 or major == 12 or too_small or itemsize > 4:
    return _Unit.MMA
  return _Unit.WGMMA if major == 9 else _Unit.TCGEN05


_SHORT_NAMES = {
    "bf16": "bfloat16", "f16": "float16", "f32": "float32", "f64": "float64",
    "fp16": "float16", "fp32": "float32", "fp64": "float64",
    "fp8": "float8_e4m3fn", float: "float32", int: "int32"}


def as_dtype(dtype: Any) -> Any:
  """Reads any spelling of a real number type."""
  import jax.numpy as jnp

  name = dtype.lower() if isinstance(dtype, str) else dtype
  try:
    # NumPy alone reads None as float64, and "f16" as sixteen bytes.
    result = None if name is None else jnp.dtype(_SHORT_NAMES.get(name, name))
  except (TypeError, ValueError):
    result = None
  if result is None or not jnp.isdtype(result, ("integral", "real floating")):
    raise ValueError(
        f"Unknown dtype {dtype!r}. Give an integer or floating-point type, such"
        " as 'float16', jnp.bfloat16 or np.int8.")
  return result


def _padded(**sizes: int) -> list[int]:
  """Checks sizes, and rounds each up to a power of two as Triton needs."""
  return [1 << (blocks.check_size(name, size) - 1).bit_length()
          for name, size in sizes.items()]


def _stages(num_stages: int | None, default: int) -> int:
  if num_stages is None:
    return default
  return blocks.check_size("num_stages", num_stages)


def _to_tensor_memory(tile: _Tile, warps: int) -> int:
  """Scratch to move a tile in or out of tensor memory, a row to a thread."""
  threads = 32 * warps
  parts = max(1, threads // tile.rows)  # Spare threads split the columns.
  scratch = tile.scratch(
      _bits(1, threads), _bits(max(1, tile.cols // parts), parts), threads,
      layouts.WORD)
  two_vectors_a_thread = 2 * layouts.VECTOR * threads
  return max(scratch, min(tile.bytes, two_vectors_a_thread))


def _epilogue(unit: _Unit, arch: str, out: _Tile, warps: int) -> int:
  """Scratch to rearrange a dot's result so that it is stored coalesced."""
  if unit in (_Unit.MFMA, _Unit.WMMA):
    return 0  # Stored as it is.
  if unit is _Unit.FMA:
    threads = 64 * warps  # Each holds 4x4 elements.
    return out.scratch(_bits(4, max(1, 4 * threads // out.cols)),
                       _bits(4, threads), threads, layouts.VECTOR)
  if unit is _Unit.TCGEN05:
    return _to_tensor_memory(out, warps)
  if unit is _Unit.WGMMA:
    down = min(warps, out.rows // 16)
    warp_cols = _bits(max(8, out.cols * down // warps), warps // down)
  else:
    down, across = layouts.split_warps(out.rows // 16, out.cols // 8, warps)
    warp_cols = _bits(8, across)
  has_stmatrix = out.itemsize == 2 and int(arch[3:]) >= 90
  return out.scratch(
      _bits(1, 8) | _bits(16, down), _bits(2, 4) | warp_cols, 32 * warps,
      layouts.WORD if has_stmatrix else layouts.VECTOR)


def _store(
    unit: _Unit, arch: str, m: int, n: int, itemsize: int, warps: int
) -> int:
  """The epilogue of a result that is stored as 32 bits, or as its inputs are."""
  return max(_epilogue(unit, arch, _Tile(m, n, size), warps)
             for size in (_ACCUMULATOR, itemsize) if size > 1)


def _transposed(
    unit: _Unit, arch: str, m: int, n: int, k: int, itemsize: int, is_lhs: bool
) -> int:
  """Scratch to load a transposed operand into registers, without staging it."""
  warps = 4
  if unit is _Unit.MMA:
    down, across = layouts.split_warps(m // 16, n // 8, warps)
    outer = _bits(1, 8) | (_bits(16, down) if is_lhs else _bits(8, across))
    inner = _bits(max(1, layouts.WORD // itemsize), 4)
    threads = 32 * warps
    has_ldmatrix = itemsize == 2 or not is_lhs
    slot = layouts.WORD if has_ldmatrix else layouts.VECTOR
  else:
    lanes = 64 if unit is _Unit.MFMA else 32
    side = 32 if unit is _Unit.MFMA and min(m, n) >= 32 else 16
    down, across = layouts.split_warps(m // side // 2, n // side, warps)
    outer = _bits(1, side * (down if is_lhs else across))
    # A lane holds a run of consecutive k.
    if unit is _Unit.WMMA:
      run = 8
    else:
      run = 1 if itemsize >= 4 else (16 if arch == "gfx950" else 8) // itemsize
    inner = _bits(run, lanes // side)
    threads, slot = lanes * warps, layouts.VECTOR
  if is_lhs:
    return _Tile(k, m, itemsize).scratch(inner, outer, threads, slot)
  return _Tile(n, k, itemsize).scratch(outer, inner, threads, slot)


def _operands(
    unit: _Unit, lhs: int, rhs: int, itemsize: int, lhs_tile: _Tile, warps: int
) -> int:
  """The peak while a dot's operands are staged, with no pipeline."""
  if unit is _Unit.TCGEN05:
    if itemsize == 4:
      return max(_to_tensor_memory(lhs_tile, warps), rhs + _BARRIER)
    return lhs + rhs + _BARRIER
  # On AMD each operand is read back at once. So is float32 on NVIDIA, to be
  # rounded to TF32 in registers.
  return max(lhs, rhs) if unit in _AMD or itemsize == 4 else lhs + rhs


def dot(
    *, m: int, n: int, k: int, dtype: Any, trans_lhs: bool = False,
    trans_rhs: bool = False, device: devices.DeviceLike = None,
) -> int:
  """A kernel that loads two tiles, multiplies them and stores the result."""
  m, n, k = _padded(m=m, n=n, k=k)
  arch, itemsize, warps = _arch(device), as_dtype(dtype).itemsize, 4
  unit = _unit(arch, m, k, itemsize)
  lhs_tile = _Tile(m, k, itemsize)
  lhs, rhs = lhs_tile.bytes, k * n * itemsize
  if unit in (_Unit.MMA, _Unit.MFMA, _Unit.WMMA):
    if trans_rhs:
      rhs = _transposed(unit, arch, m, n, k, itemsize, is_lhs=False)
    if trans_lhs:  # Its scratch is free again before the other is loaded.
      scratch = _transposed(unit, arch, m, n, k, itemsize, is_lhs=True)
      lhs, rhs = 0, max(scratch, rhs)
  return max(_operands(unit, lhs, rhs, itemsize, lhs_tile, warps),
             _store(unit, arch, m, n, itemsize, warps))


def matmul(
    *, block_m: int, block_n: int, block_k: int, dtype: Any, num_warps: int = 4,
    num_stages: int | None = None, device: devices.DeviceLike = None,
) -> int:
  """A loop over k with one dot in it."""
  m, n, k, warps = _padded(
      block_m=block_m, block_n=block_n, block_k=block_k, num_warps=num_warps)
  arch, itemsize = _arch(device), as_dtype(dtype).itemsize
  unit = _unit(arch, m if warps >= 4 else 0, k, itemsize)
  stages = _stages(num_stages, 1 if unit in _AMD else 3)
  lhs_tile = _Tile(m, k, itemsize)
  lhs, rhs = lhs_tile.bytes, k * n * itemsize
  prefetched = (stages - 1) * (lhs + rhs)
  barriers = 2 * _BARRIER if unit is _Unit.TCGEN05 else 0

  if stages == 1:
    loop = _operands(unit, lhs, rhs, itemsize, lhs_tile, warps)
  elif unit not in (_Unit.WGMMA, _Unit.TCGEN05):
    loop = prefetched
  elif itemsize == 4:  # The rounded right operand goes back to shared memory.
    loop = prefetched + rhs
  elif itemsize == 1 and unit is _Unit.WGMMA:  # Transposed on the way in.
    loop = stages * lhs + rhs
  else:  # An asynchronous dot still reads the stage before.
    loop = prefetched + lhs + rhs
  return max(loop + barriers, _store(unit, arch, m, n, itemsize, warps))


def _amd_moves_weights(
    unit: _Unit, q: int, k: int, itemsize: int, warps: int
) -> bool:
  """Whether two chained dots differ in layout, so that weights must move."""
  side = 32 if unit is _Unit.MFMA else 16
  warps_differ = side < q < side * warps
  instructions_differ = k < side <= q or (itemsize == 4 and q < side)
  return warps_differ or instructions_differ


def _attention(
    arch: str, q: int, k: int, d: int, itemsize: int, warps: int, stages: int,
    segment_ids: bool, paged: bool = False,
) -> int:
  """A loop over keys with two chained dots in it: (Q K^T) V."""
  unit = _unit(arch, q, d, itemsize)
  if unit in _AMD:
    k = max(k, 16)  # Fewer keys are widened to float32.
  queries, keys, weights = q * d * itemsize, k * d * itemsize, q * k * itemsize
  ids = max(1, stages - 1) * k * _SEGMENT_ID if segment_ids else 0
  output = _Tile(q, d, itemsize)

  if unit in _AMD:  # Queries are staged once, then kept in registers.
    copies = 1 if stages == 4 else stages - 1  # Four has a schedule of its own.
    if unit is _Unit.FMA:
      loop = (0 if paged else copies * keys) + max(keys, weights)
      return max(queries, loop, q * d * _ACCUMULATOR)
    moved = weights if _amd_moves_weights(unit, q, k, itemsize, warps) else 0
    moved = max(moved, k * _SEGMENT_ID if segment_ids else 0)
    return max(queries, 2 * copies * keys + moved, keys)

  prefetched = 2 * (stages - 1) * keys  # Keys and values.
  if unit is _Unit.MMA:
    reduction = q * warps * _ROW_STATISTIC
    # With more columns than rows, warps split the columns and swap weights.
    moved = max(weights, reduction) if q < d else 0
    if stages > 1:
      loop = prefetched + moved
    else:
      loop = max(keys, moved) if itemsize == 4 else keys + moved
    return queries + loop + ids
  if unit is _Unit.WGMMA:
    in_use = keys if stages == 1 or itemsize == 4 else 2 * keys
    return queries + prefetched + in_use + ids
  reduction = 32 * warps * _ROW_STATISTIC
  small = 5 * _BARRIER + ids + reduction
  if itemsize == 4:  # Queries go to tensor memory.
    rounded = max(keys, _to_tensor_memory(output, warps))
    return prefetched + (keys if stages > 1 else 0) + rounded + small
  if stages == 1:
    moved = weights if warps > 4 and k == 16 else 0  # Too narrow to split.
    return queries + keys + moved + small
  return queries + prefetched + 2 * keys + small


def attention_forward(
    *, block_q: int, block_k: int, head_dim: int, dtype: Any,
    causal: bool = False, segment_ids: bool = False,
    num_stages: int | None = None, device: devices.DeviceLike = None,
) -> int:
  """The forward kernel of `jax.experimental.pallas.ops.gpu.attention.mha`."""
  del causal  # Its mask is computed in registers.
  q, k, d = _padded(block_q=block_q, block_k=block_k, head_dim=head_dim)
  return _attention(
      _arch(device), q, k, d, as_dtype(dtype).itemsize,
      warps=4 if head_dim <= 64 else 8, stages=_stages(num_stages, 2),
      segment_ids=_is_given(segment_ids))


def _is_given(flag_or_array: Any) -> bool:
  return getattr(flag_or_array, "ndim", 0) > 0 or bool(flag_or_array)


def paged_attention(
    *, block_h: int, pages_per_compute_block: int, page_size: int,
    head_dim: int, dtype: Any, device: devices.DeviceLike = None,
) -> int:
  """`jax.experimental.pallas.ops.gpu.paged_attention`, not quantized."""
  heads, pages, page_size, d = _padded(
      block_h=block_h, pages_per_compute_block=pages_per_compute_block,
      page_size=page_size, head_dim=head_dim)
  return _attention(
      _arch(device), heads, pages * page_size, d, as_dtype(dtype).itemsize,
      warps=8, stages=2, segment_ids=False, paged=True)


def attention_backward(
    *, block_q_dkv: int, block_kv_dkv: int, block_q_dq: int, block_kv_dq: int,
    head_dim: int, dtype: Any, causal: bool = False, segment_ids: bool = False,
    device: devices.DeviceLike = None,
) -> int:
  """The backward kernel of `mha` alone. Its two loops run one after the other."""
  del causal
  q_dkv, kv_dkv, q_dq, kv_dq, d = _padded(
      block_q_dkv=block_q_dkv, block_kv_dkv=block_kv_dkv, block_q_dq=block_q_dq,
      block_kv_dq=block_kv_dq, head_dim=head_dim)
  arch, itemsize = _arch(device), as_dtype(dtype).itemsize
  id_size = _SEGMENT_ID if _is_given(segment_ids) else 0
  warps = 4 if min(q_dkv * kv_dkv, q_dq * kv_dq) < 128 * 128 else 8
  return max(_dkv_loop(arch, q_dkv, kv_dkv, d, itemsize, id_size, warps),
             _dq_loop(arch, q_dq, kv_dq, d, itemsize, id_size, warps))


def _dkv_loop(
    arch: str, q: int, k: int, d: int, itemsize: int, id_size: int, warps: int
) -> int:
  """Keys and values stay; queries and output gradients stream past."""
  queries, keys, weights = q * d * itemsize, k * d * itemsize, q * k * itemsize
  unit = _unit(arch, min(q, k), d, itemsize)
  if unit is _Unit.FMA:
    return max(keys, 2 * queries + weights)
  if unit in _AMD:
    return max(queries, keys, weights)
  resident = 2 * keys + q * (2 * _ROW_STATISTIC + id_size)
  if _unit(arch, max(q, k), d, itemsize) is _Unit.TCGEN05:
    resident += 8 * _BARRIER
  if itemsize == 4:
    if _unit(arch, k, d, itemsize) is not _Unit.MMA:
      return resident + 4 * queries + weights
    if _unit(arch, q, d, itemsize) is _Unit.TCGEN05:
      return resident + 2 * queries + weights
    return resident + max(2 * queries, weights)
  copies = {_Unit.MMA: 1, _Unit.WGMMA: 2, _Unit.TCGEN05: 3}[unit]
  return resident + 2 * copies * queries + weights


def _dq_loop(
    arch: str, q: int, k: int, d: int, itemsize: int, id_size: int, warps: int
) -> int:
  """Queries and output gradients stay; keys and values stream past."""
  queries, keys, weights = q * d * itemsize, k * d * itemsize, q * k * itemsize
  unit = _unit(arch, q, d, itemsize)
  if unit is _Unit.FMA:
    return max(queries, keys, weights)
  if unit in _AMD:
    moved = weights if _amd_moves_weights(unit, q, k, itemsize, warps) else 0
    return max(queries, keys + max(keys, moved))
  ids = k * id_size
  if unit is _Unit.MMA:
    moved = weights if q < d else 0
    streamed = keys + max(keys, moved) if itemsize == 4 else 2 * keys + moved
    return 2 * queries + streamed + ids
  if unit is _Unit.WGMMA:
    return 2 * queries + (3 if itemsize == 4 else 4) * keys + ids
  if itemsize == 4:
    rounded = max(keys, _to_tensor_memory(_Tile(q, d, itemsize), warps))
    return 3 * keys + rounded + ids + 4 * _BARRIER
  return 2 * queries + 5 * keys + ids + 6 * _BARRIER
