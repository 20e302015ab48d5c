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


_HANDLED = "(handled)"
_NOT_REACHED = _Cell(0, "not reached")
_NO_VERDICT = _Cell(0, "no verdict")


def kernels_by_gpus(jobs: list[fleet.Job]) -> list[list[str]]:
  """Returns a heading, and a row for each kernel: the worst first."""
  columns = [_column(job.suite) if job.suite else {} for job in jobs]
  rows = {}
  for label in set().union(*columns):
    rows[label] = [
        column.get(label, _NOT_REACHED if job.suite else _NO_VERDICT)
        for job, column in zip(jobs, columns)]
  ranked = sorted(rows, key=lambda label: (-max(rows[label]).badness, label))
  return [["kernel", *(job.gpu.kind for job in jobs)],
          *([label, *(cell.words for cell in rows[label])] for label in ranked)]


def _column(suite: results.Suite) -> dict[str, _Cell]:
  """Gives each kernel its worst case, and what any of its cases suffers."""
  cases, findings = collections.defaultdict(list), collections.defaultdict(list)
  for finding, tests in suite.users.items():
    if finding.device == suite.device:
      cases[finding.label].append(_cell(finding, suite.is_handled(tests)))
      findings[finding.label].append(finding)
  shrunk = collections.defaultdict(list)
  for result in suite.tests.values():
    for finding in result.findings:
      if result.shrink and not finding.cause:
        shrunk[finding.label].append(finding.bytes or 0)
    for label in result.unchecked_kernels:
      cases[label].append(_Cell(1.5, "not checked"))
  column = {}
  for label, cells in cases.items():
    worst = max(cells)
    remarks = _remarks(findings[label])
    if label in shrunk and worst.words.endswith(_HANDLED):
      remarks.insert(0, f"shrunk to {max(shrunk[label])} B")
    words = ", ".join([worst.words, *remarks])
    column[label] = _Cell(worst.badness, words)
  return column


def _cell(finding: results.Finding, is_handled: bool) -> _Cell:
  """What fits ranks from 0, what is handled from 2, and the rest from 4."""
  need, limit = finding.bytes or 0, finding.limit
  cap = f" under JAX's cap of {limit} B" if limit < finding.device_limit else ""
  if not finding.cause:
    words = f"{need} B, {math.floor(100 * (1 - need / limit))}% free{cap}"
    if finding.lost:
      lost = f"loses {len(finding.lost)} of {finding.configurations} configs"
      return _Cell(1 + len(finding.lost) / 1e6, f"{words}, {lost}")
    return _Cell(finding.fullness, words)
  if finding.is_overflow:
    rank, words = 1 - limit / need, f"{need} B, OVER by {need - limit}{cap}"
  else:
    rank, words = 1, f"REFUSED: {finding.cause}"
  if is_handled:
    return _Cell(2 + rank, f"{words} {_HANDLED}")
  return _Cell(4 + rank, words)


def _remarks(findings: list[results.Finding]) -> list[str]:
  remarks = []
  spills = [each.spilled_bytes or 0 for each in findings if each.spills_heavily]
  if spills:
    remarks.append(f"spills {max(spills)} B")
  if any(each.notes for each in findings):
    remarks.append("not sure")
  return remarks
