"""Where a kernel's shared memory goes, in parts that add up to its need."""

from collections.abc import Sequence

from jax_smem_util._src.common import text
from jax_smem_util._src.results import results

_SHOWN = 6


def of_overflow(finding: results.Finding) -> list[str]:
  if finding.is_overflow:
    return lines(finding.buffers, finding.bytes or 0)
  return []


def lines(buffers: Sequence[results.Buffer], need: int) -> list[str]:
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
    rows.append([f"{results.total_bytes(smaller)} B",
                 text.count(len(smaller), "smaller buffer")])
  if rest := need - results.total_bytes(buffers):
    rows.append([
        f"{rest} B", "left over, such as barriers, padding and scratch space"])
  return text.align(rows, right=(0,)).split("\n")
