"""Reads older baselines. What they never held is not compared."""

import dataclasses
import re
from typing import Any

from jax_smem_util._src.common import text
from jax_smem_util._src.gate import entries
from jax_smem_util._src.results import reading
from jax_smem_util._src.results import results

ALL_TESTS = "(all tests)"  # Format 1 does not say which launch is whose.
_MOST_LAUNCHES = 10**6
_SOME = r"\d+(?: x\d+)?(?:, \d+(?: x\d+)?)*"
# As in "65536 x2, 0; refused 1; lost 1, 0".
_LINE = re.compile(rf"({_SOME}|none)(?:; refused (\d+))?(?:; lost ({_SOME}))?")
_Kind = results.GapKind
_BRANCH, _STOP = "a branch on a placeholder", "an early stop on a placeholder"
# Releases before 0.7 found gaps on placeholders by other rules, and so named.
_FORMER_GAPS = {
    _BRANCH, _STOP, "a read of a placeholder",
    "an early stop that is marked as expected",
    "a stop before a change to a file"}
_THEIR_SUCCESSORS = {_Kind.CHOICE.value, _Kind.READ_UNDER_TEST.value,
                     _Kind.READ_ON_IMPORT.value}
_GAPS_OF_FORMAT_2 = {
    "it needs a real GPU": _Kind.NEEDS_A_GPU.value,
    "a placeholder stops it early": _STOP,
    "not checked: the path that real values": _BRANCH,
    "not checked: any kernel in a child": _Kind.CHILD_PROCESS.value,
    "not checked: any kernel in the callback": _Kind.CALLBACK.value,
    "not checked: it is interpreted": _Kind.INTERPRETED.value,
    "not checked": _Kind.FOREIGN_CODE.value}
_HELD_GAPS = set(_GAPS_OF_FORMAT_2.values())


def read_format_1(fields: dict[str, Any]) -> entries.Lines:
  reading.check_fields(fields, {
      "kernels": dict, "shrunk": int, "skipped": int, "failing": dict})
  counted = [
      (entries.Entry(shrunk=entries.FOR_SHARED_MEMORY), fields["shrunk"]),
      (entries.Entry(skipped=entries.FOR_SHARED_MEMORY), fields["skipped"])]
  for kernel, line in fields["kernels"].items():
    if not (match := _LINE.fullmatch(str(line))):
      raise ValueError(f"the line for {kernel:.100} is not a list of needs")
    for need, times in _numbers(match[1]):
      counted.append((entries.Entry(kernel, bytes=need), times))
    counted.append((entries.Entry(kernel, refused="yes"), int(match[2] or 0)))
    for lost, times in _numbers(match[3] or ""):
      counted.append((entries.Entry(kernel, lost=lost), times if lost else 0))
  for test, cause in fields["failing"].items():
    counted.append((_failure_in(test, _type_of(str(cause))), 1))
  if sum(times for _, times in counted) > _MOST_LAUNCHES:
    raise ValueError(f"it has over {_MOST_LAUNCHES} launches")
  return {ALL_TESTS: [entry for entry, times in counted for _ in range(times)]}


def _numbers(listed: str) -> list[tuple[int, int]]:
  return [(int(number), int(times or 1))
          for number, times in re.findall(r"(\d+)(?: x(\d+))?", listed)]


def _failure_in(test: str, its_type: str) -> entries.Entry:
  name = text.without_machine(test.partition("::")[2])
  return entries.Entry(on=name, fails=its_type)


def _type_of(failure: str) -> str:
  start = failure.partition(":")[0]
  if start in ("overflow", entries.AN_OVERFLOW):
    return entries.AN_OVERFLOW
  if start in ("refusal", entries.A_REFUSAL):
    return entries.A_REFUSAL
  return start if start.isidentifier() else results.PLUGINS_FAILURE


def migrate_format_2(tests: entries.Lines) -> entries.Lines:
  """Turns the sentences of format 2 into kinds of failure and of gap.

  That format also took a lack of machine code for a gap, which is dropped.
  """
  migrated: entries.Lines = {}
  for test, lines in tests.items():
    for entry in lines:
      if entry.fails:
        entry = entries.Entry(fails=_type_of(entry.fails))
      elif entry.gap:
        kinds = [kind for start, kind in _GAPS_OF_FORMAT_2.items()
                 if entry.gap.startswith(start)]
        if not kinds:
          continue
        entry = entries.Entry(gap=kinds[0])
      migrated.setdefault(text.without_ids(test), []).append(entry)
  return migrated


def comparable(
    old: entries.State, new: entries.Lines
) -> tuple[entries.Lines, entries.Lines]:
  """Returns both sides, without what the old one's format never held."""
  if old.from_format == 1:
    pooled = [entry for test in new for entry in _in_format_1(test, new[test])]
    stored = old.tests.get(ALL_TESTS, [])
    return ({ALL_TESTS: _with_verdicts(stored, old.limit)},
            {ALL_TESTS: _with_verdicts(pooled, old.limit)})
  before, after = dict(old.tests), dict(new)
  for test, lines in old.tests.items():
    if any(entry.gap in _FORMER_GAPS for entry in lines):
      before[test], after[test] = _past_former_gaps(lines, new.get(test, []))
    if old.from_format == 2 and test in after:
      before[test], after[test] = _in_format_2(before[test], after[test])
  return before, after


def _with_verdicts(
    lines: list[entries.Entry], limit: int
) -> list[entries.Entry]:
  """Marks the overflows, which in format 1 only the limit shows."""
  return [dataclasses.replace(entry, refused=results.SHARED_MEMORY)
          if (entry.bytes or 0) > limit else entry for entry in lines]


def _past_former_gaps(
    old: list[entries.Entry], new: list[entries.Entry]
) -> tuple[list[entries.Entry], list[entries.Entry]]:
  """Returns both sides of a test that had a gap by an earlier release's rules.

  Such a gap accepts today's gaps on placeholders, and any new kernels that fit.
  """
  old = [entry for entry in old if entry.gap not in _FORMER_GAPS]
  new = [entry for entry in new if entry.gap not in _THEIR_SUCCESSORS]
  if not entries.without(old, new):
    return old, old + [entry for entry in entries.without(new, old)
                       if not entry.fits]
  return old, new


def _in_format_1(test: str, lines: list[entries.Entry]) -> list[entries.Entry]:
  has_fallback = any(entry.shrunk or entry.skipped for entry in lines)
  found, overflowed = [], set()
  for entry in lines:
    if entry.refused == results.SHARED_MEMORY:
      if has_fallback and entry.kernel in overflowed:
        continue  # It held only each kernel's first.
      overflowed.add(entry.kernel)
    elif entry.refused:
      found.append(entries.Entry(entry.kernel, refused="yes"))
    if entry.bytes is not None:
      found.append(entries.Entry(
          entry.kernel, bytes=entry.bytes, finding=entry.finding))
    if entry.lost:
      found.append(entries.Entry(entry.kernel, lost=entry.lost))
    if entry.fails:
      found.append(_failure_in(test, entry.fails))
    if entry.shrunk:
      found.append(entries.Entry(shrunk=entries.FOR_SHARED_MEMORY))
    if entry.skipped:
      found.append(entry)
  return _distinct(found)


def _in_format_2(
    old: list[entries.Entry], new: list[entries.Entry]
) -> tuple[list[entries.Entry], list[entries.Entry]]:
  """Returns both sides, without the entries that format 2 never held.

  It had fewer kinds of gap, and only the first overflow of a shrunk test.
  """
  had_a_first = any(entry.shrunk or entry.skipped for entry in old) and any(
      entry.refused == results.SHARED_MEMORY for entry in old)

  def is_held(entry: entries.Entry) -> bool:
    if entry.gap:
      return entry.gap in _HELD_GAPS
    return not (had_a_first and entry.refused == results.SHARED_MEMORY)

  # Its first release took a refusal during tracing for a plain failure.
  is_refused = entries.Entry(refused="compiler") in new
  if is_refused and not any(entry.refused for entry in old):
    new = [entry for entry in new if entry.bytes is not None]
    new += [entry for entry in old if entry.fails] or [
        entries.Entry(fails=entries.A_REFUSAL)]
  return (_distinct([entry for entry in old if entry in new or not entry.gap]),
          _distinct([entry for entry in new if entry in old or is_held(entry)]))


def _distinct(lines: list[entries.Entry]) -> list[entries.Entry]:
  return list({(entry.kernel, entry): entry for entry in lines}.values())
