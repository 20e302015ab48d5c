"""Lays out what `check` has to say, for a terminal or for a pull request."""

import collections
import dataclasses
import itertools
import math
import textwrap

from jax_smem_util._src.common import text
from jax_smem_util._src.display.sections import Section
from jax_smem_util._src.results import results

_ROWS, _COLUMNS = 50, 100  # Of the table, in a log.
_WIDEST_NAME, _NARROWEST_CELL = 22, 24


def merged(by_gpu: dict[str, list[Section]], most: int) -> list[Section]:
  """Says each thing once, for all the GPUs that it holds for."""
  holders: dict[tuple[str, bool, bool, tuple[str, ...]], list[str]] = {}
  for gpu, sections in by_gpu.items():
    for section in sections:
      things = [_lines(item) for item in section.items]
      if section.is_whole:
        things = [list(itertools.chain(*things))]
      for thing in dict.fromkeys(map(tuple, filter(None, things))):
        key = (section.title, section.is_cause, section.is_whole, thing)
        holders.setdefault(key, []).append(gpu)

  groups = collections.defaultdict(list)
  for (title, is_cause, is_whole, thing), gpus in holders.items():
    groups[f"{title} on {', '.join(gpus)}", is_cause, is_whole].append(thing)
  found = []
  for (title, is_cause, is_whole), group in groups.items():
    items = [item for thing in group[:most] for item in thing]
    if group[most:]:
      items.append(f"and {len(group) - most} more")
    found.append(Section(title, items, is_cause, is_whole))
  return found


def _lines(item: str | tuple[str, ...]) -> list[str]:
  first, *under = [item] if isinstance(item, str) else item
  return [first, *(f"  {line}" for line in under)]


@dataclasses.dataclass(frozen=True)
class Advice:
  words: str
  command: str = ""


@dataclasses.dataclass(frozen=True)
class Page:
  headline: str
  advice: list[Advice]
  sections: list[Section]
  table: list[list[str]]
  coverage: list[str]

  def as_text(self) -> str:
    """Lays it out with the verdict last, since a log is read from its end."""
    def listed(sections: list[Section]) -> list[list[str]]:
      return [[f"{section.title}:", *(f"  {item}" for item in section.items)]
              for section in sections]

    paragraphs = listed(self._others)
    if self.table[1:]:
      rows = [list(map(text.plain, row)) for row in self.table[:_ROWS + 1]]
      paragraphs.append(_wrapped(rows))
      if rest := self.table[_ROWS + 1:]:
        paragraphs[-1].append(f"and {len(rest)} more, none of them worse")
    paragraphs += [self.coverage, *listed(self._causes), []]
    for advice in self.advice:
      paragraphs[-1].append(advice.words)
      if advice.command:
        paragraphs[-1].append(f"  {advice.command}")
    paragraphs.append([self.headline])
    space = "\n\n" if self.table else "\n"
    return space.join("\n".join(map(text.plain, lines))
                      for lines in paragraphs if lines)

  def as_markdown(self) -> str:
    """The verdict comes first, and the whole fits in a comment on GitHub."""
    parts = [f"## {text.markdown(self.headline)}"]
    parts.append("\n".join(
        f"{'  ' * line.startswith(' ')}- {text.markdown(line.strip())}"
        for line in self.coverage))
    advised = []
    for advice in self.advice:
      advised.append(text.markdown(advice.words))
      if advice.command:  # Indented, so that nothing in it can end the block.
        command = text.plain(text.shortened(advice.command, 2000))
        advised.append(f"    {command}")
    room = text.LONGEST_COMMENT - sum(map(len, parts + advised))
    parts += _listed(self._causes, room * 2 // 5) + advised
    if self.table[1:]:
      parts.append(
          text.cut_to_fit(text.markdown_table(self.table), room * 2 // 5))
    return "\n\n".join(filter(None, parts + _listed(self._others, room // 5)))

  @property
  def _causes(self) -> list[Section]:
    return [section for section in self.sections if section.is_cause]

  @property
  def _others(self) -> list[Section]:
    return [section for section in self.sections if not section.is_cause]


def _wrapped(table: list[list[str]]) -> list[str]:
  """Lays the table out in 100 columns, with each kernel's file under it."""
  names = [results.name_in(label) for label, *_ in table]
  widths = [max(map(len, column)) for column in zip(*table)]
  widths[0] = max(len(name) for name in names if len(name) <= _WIDEST_NAME)
  while sum(widths) + 2 * (len(widths) - 1) > _COLUMNS:
    if max(widths) <= _NARROWEST_CELL:  # There are over three GPUs.
      break
    widths[widths.index(max(widths))] -= 1
  lines = []
  for name, (label, *cells) in zip(names, table):
    below = label.removeprefix(name)
    if len(name) > _WIDEST_NAME:
      lines += textwrap.wrap(label, _COLUMNS)
      name = below = ""
    wrapped = map(textwrap.wrap, [name, *cells], widths)
    for parts in itertools.zip_longest(*wrapped, fillvalue=""):
      lines.append("  ".join(map(str.ljust, parts, widths)).rstrip())
    lines += textwrap.wrap(below, _COLUMNS, initial_indent=" ")
  return lines


def _listed(sections: list[Section], room: int) -> list[str]:
  lines = []
  for section in sections:
    lines += ["", f"### {text.markdown(section.title)}", ""]
    for item in map(str, section.items):
      indent = "  " if item.startswith("  ") and not section.is_whole else ""
      lines.append(f"{indent}- {text.markdown(text.shortened(item, 600))}")
  return [text.cut_to_fit(lines[1:], room)] if lines else []


@dataclasses.dataclass(frozen=True, order=True)
class _Cell:
  badness: float
  words: str
  needs_nothing: bool = False  # Whether it has no bytes, and no remarks.
  is_handled: bool = False  # Whether its tests got past the refusal.


_NOT_LAUNCHED = _Cell(0, "not launched", needs_nothing=True)
_NO_VERDICT = _Cell(0, "no verdict", needs_nothing=True)
_FEW_KERNELS = 5  # With more, those that need 0 B share a row.


def kernels_by_gpus(suites: list[results.Suite]) -> list[list[str]]:
  """Returns a heading, and a row for each kernel: the worst first."""
  columns = list(map(_column, suites))
  rows = {}
  for label in set().union(*columns):
    rows[label] = [
        column.get(label, _NO_VERDICT if suite.trouble else _NOT_LAUNCHED)
        for suite, column in zip(suites, columns)]
  ranked = sorted(rows, key=lambda label: (-max(rows[label]).badness, label))
  table = [[label, *(cell.words for cell in rows[label])] for label in ranked]
  idle = [row for row, label in zip(table, ranked)
          if all(cell.needs_nothing for cell in rows[label])]
  if len(table) > _FEW_KERNELS and len(idle) > 1:
    cells = [" or ".join(sorted(set(column))) for column in zip(*idle)][1:]
    table = [row for row in table if row not in idle]
    table.append([f"{len(idle)} kernels", *cells])
  return [["kernel", *(suite.device for suite in suites)], *table]


def _column(suite: results.Suite) -> dict[str, _Cell]:
  """Gives each kernel its worst case, and what any of its cases suffers."""
  cases, findings = collections.defaultdict(list), collections.defaultdict(list)
  for finding in suite.tests_by_finding:
    if finding.device == suite.device:
      cases[finding.label].append(_cell(finding, suite.is_handled(finding)))
      findings[finding.label].append(finding)
  shrunk = collections.defaultdict(list)
  for result in suite.tests.values():
    for finding in result.findings:
      if result.shrink and not finding.cause:
        shrunk[finding.label].append(finding.bytes or 0)
    for gap in result.gaps:
      if gap.kernel:
        cases[gap.kernel].append(_Cell(1.5, "not checked"))
  column = {}
  for label, cells in cases.items():
    worst = max(cells)
    remarks = _remarks(findings[label])
    if label in shrunk and worst.is_handled:
      remarks.insert(0, f"shrunk to {max(shrunk[label])} B")
    words = ", ".join([worst.words, *remarks])
    column[label] = _Cell(worst.badness, words, not (worst.badness or remarks))
  return column


def _cell(finding: results.Finding, is_handled: bool) -> _Cell:
  """Words a finding, and ranks it.

  A kernel that fits ranks from 0, a handled refusal from 2, any other from 4.
  """
  need, limit = finding.bytes or 0, finding.limit
  cap = finding.under_a_cap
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
    return _Cell(2 + rank, f"{words} (handled)", is_handled=True)
  return _Cell(4 + rank, words)


def _remarks(findings: list[results.Finding]) -> list[str]:
  remarks = []
  spills = [finding.spilled_bytes or 0 for finding in findings
            if finding.spills_heavily]
  if spills:
    remarks.append(f"spills {max(spills)} B")
  if any(finding.remarks for finding in findings):
    remarks.append("not sure")
  return remarks
