"""Where a kernel's shared memory goes, in parts that add up to its need."""

from collections.abc import Iterable, Sequence
import dataclasses

from jax_smem_util._src.records import text

_SHOWN = 6


@dataclasses.dataclass(frozen=True)
class Buffer:
  """An array in a kernel's shared memory.

  Attributes:
    name: What the kernel's code calls it.
    type: Its type and shape, as in "float16[4,128,64]".
    bytes: Its size.
    stages: For a pipeline's buffer, its first axis.
  """

  name: str
  type: str
  bytes: int
  stages: int | None = None


def total(buffers: Iterable[Buffer]) -> int:
  return sum(buffer.bytes for buffer in buffers)


def lines(buffers: Sequence[Buffer], need: int) -> list[str]:
  """Lists the largest buffers, and then what is left of `need`."""
  if not buffers:
    return []
  ranked = sorted(buffers, key=lambda buffer: -buffer.bytes)
  shown, smaller = ranked[:_SHOWN], ranked[_SHOWN:]
  rows = []
  for buffer in shown:
    words = f"{buffer.name}: {text.shortened(buffer.type, 200)}"
    if buffer.stages:
      words += f", {text.count(buffer.stages, 'stage')} of a pipeline"
    rows.append([f"{buffer.bytes} B", words])
  if smaller:
    rows.append(
        [f"{total(smaller)} B", text.count(len(smaller), "smaller buffer")])
  if rest := need - total(buffers):
    rows.append([
        f"{rest} B", "left over, such as barriers, padding and scratch space"])
  return text.align(rows, right=(0,)).split("\n")
