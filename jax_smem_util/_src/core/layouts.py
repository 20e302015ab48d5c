"""How Triton lays a dot out over a GPU's threads, and the scratch that costs.

A layout spreads some bits of an element's index over threads, and keeps the
others in each thread's registers. Here a layout is the mask of the first kind.
A tile moves between two layouts through shared memory, in rounds, each with
one slot for every value of the bits that either layout spreads.
"""

import dataclasses
import enum
from typing import Any

from jax_smem_util._src.core import gpus

_VECTOR = 16  # Bytes in a thread's widest load or store.
_WORD = 4  # Bytes that ldmatrix or stmatrix moves for each thread.


class Unit(enum.Enum):
  """What multiplies the matrices, which decides where operands must be."""

  MMA = enum.auto()  # NVIDIA: operands in registers.
  WGMMA = enum.auto()  # Hopper: asynchronous, operands in shared memory.
  TCGEN05 = enum.auto()  # Blackwell: likewise, with results in tensor memory.
  MFMA = enum.auto()  # AMD Instinct: operands in registers.
  WMMA = enum.auto()  # AMD Radeon: likewise.
  FMA = enum.auto()  # AMD, with no matrix instruction for the type or shape.


def _bits(stride: int, count: int) -> int:
  """The mask for `count` threads that are `stride` elements apart."""
  return (count - 1) * stride


def _split_warps(row_tiles: int, col_tiles: int, warps: int) -> tuple[int, int]:
  """Deals warps out to a dot's rows and columns, the longer side first."""
  down = across = 1
  while down * across < warps:
    if max(1, row_tiles // down) >= col_tiles // across:
      down *= 2
    else:
      across *= 2
  return down, across


@dataclasses.dataclass(frozen=True)
class Tile:
  """A row-major matrix whose sides are powers of two."""

  rows: int
  cols: int
  itemsize: int

  @property
  def bytes(self) -> int:
    return self.rows * self.cols * self.itemsize

  def scratch(
      self, row_bits: int, col_bits: int, threads: int, slot: int
  ) -> int:
    """Bytes to move between a layout and that of a coalesced load or store."""
    size = self.rows * self.cols
    vector = max(1, min(_VECTOR // self.itemsize, self.cols, size // threads))
    coalesced = _bits(vector, threads)
    other = row_bits * self.cols | col_bits & (self.cols - 1)
    slots = 1 << ((coalesced | other) & (size - 1)).bit_count()
    return min(self.bytes, slots * max(slot, self.itemsize))


@dataclasses.dataclass(frozen=True)
class Dot:
  """An m x k by k x n product on one architecture."""

  arch: str
  unit: Unit
  m: int
  n: int
  k: int
  itemsize: int  # Of an operand, as it is staged.
  warps: int

  @classmethod
  def on(
      cls, arch: str, dtype: Any, m: int, n: int, k: int, warps: int
  ) -> "Dot":
    """Picks the unit as Triton would."""
    size = dtype.itemsize
    if not arch.startswith("gfx"):
      unit = _nvidia_unit(arch, m, k, size, warps)
      return cls(arch, unit, m, n, k, size, warps)
    has_mfma = arch.startswith("gfx9") and arch != "gfx906"
    has_wmma = arch.startswith(("gfx11", "gfx12")) and size < 4
    too_small = min(m, n, k) < 16 or (
        size == 1 and arch in ("gfx942", "gfx950") and max(min(m, n), k) < 32)
    foreign_fp8 = size == 1 and "fnuz" in dtype.name and arch != "gfx942"
    if too_small or foreign_fp8 or not (has_mfma or has_wmma):
      return cls(arch, Unit.FMA, m, n, k, max(size, 4), warps)
    return cls(arch, Unit.MFMA if has_mfma else Unit.WMMA, m, n, k, size, warps)

  def transposed(self) -> "Dot":
    """On NVIDIA, the product with its rows and columns swapped."""
    unit = _nvidia_unit(self.arch, self.n, self.k, self.itemsize, self.warps)
    return dataclasses.replace(self, unit=unit, m=self.n, n=self.m)

  @property
  def lhs(self) -> Tile:
    return Tile(self.m, self.k, self.itemsize)

  @property
  def rhs(self) -> Tile:
    return Tile(self.k, self.n, self.itemsize)

  @property
  def is_amd(self) -> bool:
    return self.arch.startswith("gfx")

  @property
  def is_async(self) -> bool:
    return self.unit in (Unit.WGMMA, Unit.TCGEN05)

  def store_scratch(self, itemsize: int) -> int:
    """Bytes to rearrange the result so that it is stored coalesced."""
    out, warps = Tile(self.m, self.n, itemsize), self.warps
    if self.unit in (Unit.MFMA, Unit.WMMA):
      return 0  # It is stored as it is.
    if self.unit is Unit.FMA:
      threads = 64 * warps  # Each holds 4 x 4 elements.
      rows = _bits(4, max(1, 4 * threads // self.n))
      return out.scratch(rows, _bits(4, threads), threads, _VECTOR)
    if self.unit is Unit.TCGEN05:
      return self.tensor_memory_scratch(out)
    # A warp has 16 x 8 elements: 8 lanes down, and 4 across with a pair each.
    if self.unit is Unit.WGMMA:
      down = min(warps, self.m // 16)
      warp_cols = _bits(max(8, self.n * down // warps), warps // down)
    else:
      down, across = _split_warps(self.m // 16, self.n // 8, warps)
      warp_cols = _bits(8, across)
    has_stmatrix = itemsize == 2 and gpus.capability(self.arch) >= 90
    return out.scratch(
        _bits(1, 8) | _bits(16, down), _bits(2, 4) | warp_cols, 32 * warps,
        _WORD if has_stmatrix else _VECTOR)

  def tensor_memory_scratch(self, tile: Tile) -> int:
    """Bytes to move `tile` in or out of tensor memory, a row to a thread."""
    threads = 32 * self.warps
    parts = max(1, threads // tile.rows)  # Spare threads split the columns.
    cols = _bits(max(1, tile.cols // parts), parts)
    two_vectors_a_thread = min(tile.bytes, 2 * _VECTOR * threads)
    return max(tile.scratch(_bits(1, threads), cols, threads, _WORD),
               two_vectors_a_thread)

  def transpose_scratch(self, is_lhs: bool) -> int:
    """Bytes to bring an operand that is stored transposed into registers."""
    m, n, k, size = self.m, self.n, self.k, self.itemsize
    if self.unit is Unit.MMA:
      lanes, has_ldmatrix = 32, size == 2 or not is_lhs
      down, across = _split_warps(m // 16, n // 8, self.warps)
      outer = _bits(1, 8) | (_bits(16, down) if is_lhs else _bits(8, across))
      inner = _bits(max(1, _WORD // size), 4)
    else:
      lanes, has_ldmatrix = 64 if self.unit is Unit.MFMA else 32, False
      side = 32 if self.unit is Unit.MFMA and min(m, n) >= 32 else 16
      down, across = _split_warps(m // side // 2, n // side, self.warps)
      outer = _bits(1, side * (down if is_lhs else across))
      if self.unit is Unit.WMMA:
        k_per_lane = 8
      else:
        operand_bytes = 16 if self.arch == "gfx950" else 8
        k_per_lane = operand_bytes // size if size < 4 else 1
      inner = _bits(k_per_lane, lanes // side)
    threads, slot = lanes * self.warps, _WORD if has_ldmatrix else _VECTOR
    if is_lhs:
      return Tile(k, m, size).scratch(inner, outer, threads, slot)
    return Tile(n, k, size).scratch(outer, inner, threads, slot)


def _nvidia_unit(arch: str, m: int, k: int, itemsize: int, warps: int) -> Unit:
  major = gpus.capability(arch) // 10
  fills_a_warpgroup = warps >= 4 and m >= 64 and k * itemsize >= 32
  if major < 9 or major == 12 or itemsize > 4 or not fills_a_warpgroup:
    return Unit.MMA
  return Unit.WGMMA if major == 9 else Unit.TCGEN05
