"""The scratch that Triton needs to move a tile between two register layouts.

A layout spreads some bits of an element's index over threads, and keeps the
others in each thread's registers. Here a layout is the mask of the first kind,
in a tile's row-major index. A conversion goes through shared memory in rounds,
each with one slot for every value of the bits that either layout spreads.
"""

import dataclasses

VECTOR = 16  # Bytes in the widest load or store.
WORD = 4  # Bytes that a matrix load or store moves for each thread.


def bits(stride: int, count: int) -> int:
  """The mask for `count` threads that are `stride` elements apart."""
  return (count - 1) * stride


@dataclasses.dataclass(frozen=True)
class Tile:
  """A matrix whose sides are powers of two."""

  rows: int
  cols: int
  itemsize: int

  @property
  def bytes(self) -> int:
    return self.rows * self.cols * self.itemsize

  def scratch(self, row_bits: int, col_bits: int, threads: int, slot: int) -> int:
    """Bytes to convert between a layout and that of a coalesced load or store."""
    size = self.rows * self.cols
    vector = max(1, min(VECTOR // self.itemsize, self.cols, size // threads))
    coalesced = bits(vector, threads)
    other = row_bits * self.cols | col_bits & (self.cols - 1)
    slots = 1 << ((coalesced | other) & (size - 1)).bit_count()
    return min(self.bytes, slots * max(slot, self.itemsize))


def split_warps(row_tiles: int, col_tiles: int, warps: int) -> tuple[int, int]:
  """Deals warps out to a dot's rows and columns, the longer side first."""
  down = across = 1
  while down * across < warps:
    if max(1, row_tiles // down) >= col_tiles // across:
      down *= 2
    else:
      across *= 2
  return down, across
