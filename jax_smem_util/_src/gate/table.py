"""The table of kernels against GPUs."""

import collections
import dataclasses
import math

from jax_smem_util._src.gate import fleet
from jax_smem_util._src.records import results


@dataclasses.dataclass(frozen=True, order=True)
class _Cell:
  badness: float
  words: str


def kernels_by_gpus(jobs: list[fleet.Job]) -> list[list[str]]:
  """Returns a heading, and a row for each kernel: the worst first."""
  cells: dict[str, dict[str, list[_Cell]]] = collections.defaultdict(
      lambda: collections.defaultdict(list))
  for job in jobs:
    if job.suite:
      for finding, tests in job.suite.users().items():
        if finding.device == job.gpu.kind:
          cell = _cell(finding, job.suite.is_handled(tests))
          cells[finding.label][job.gpu.kind].append(cell)
      for result in job.suite.tests.values():
        for label in result.unchecked_kernels:
          cells[label][job.gpu.kind].append(_Cell(1.5, "not checked"))

  rows = {}
  for label, by_gpu in cells.items():
    rows[label] = [
        max(by_gpu[job.gpu.kind],
            default=_Cell(0, "not reached" if job.suite else "no verdict"))
        for job in jobs]
  ranked = sorted(rows, key=lambda label: (-max(rows[label]).badness, label))
  return [["kernel", *(job.gpu.kind for job in jobs)],
          *([label, *(cell.words for cell in rows[label])] for label in ranked)]


def _cell(finding: results.Finding, is_handled: bool) -> _Cell:
  """What fits ranks from 0, what is handled from 2, and the rest from 4."""
  need, limit = finding.bytes or 0, finding.limit
  if not finding.cause:
    words = f"{need} B, {math.floor(100 * (1 - need / limit))}% free"
    if finding.lost:
      lost = f"loses {len(finding.lost)} of {finding.configurations} configs"
      return _Cell(1 + len(finding.lost) / 1e6, f"{words}, {lost}")
    return _Cell(finding.fullness, words)
  if finding.is_overflow:
    rank, words = 1 - limit / need, f"{need} B, OVER by {need - limit}"
  else:
    rank, words = 1, f"REFUSED: {finding.cause}"
  if is_handled:
    return _Cell(2 + rank, f"{words} (handled)")
  return _Cell(4 + rank, words)
