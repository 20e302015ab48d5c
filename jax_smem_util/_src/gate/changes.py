"""Compares one GPU's entries with the baseline's, in four steps.

1. An old and a new entry that differ only in names cancel.
2. What is left is compared test by test, and kernel by kernel.
3. An old launch with nothing to compare with is no longer checked.
4. A new entry with nothing to compare with is worse, unless it is a launch that
   fits and does not spill heavily.

Nothing else pairs, and no gain pays for a loss.
"""

import collections
from collections.abc import Callable, Collection, Iterator, Sequence
import dataclasses
import enum
import re

from jax_smem_util._src.gate import entries
from jax_smem_util._src.records import results

Entries = list[entries.Entry]
Key = Callable[[entries.Entry], object]


class Trend(enum.Enum):
  WORSE = enum.auto()
  UNCHECKED = enum.auto()  # A launch has gone. That fails too.
  GREW = enum.auto()  # But by no more than is allowed.
  MENDED = enum.auto()  # A failure, a shrink, a skip or a gap has gone.
  SMALLER = enum.auto()


@dataclasses.dataclass(frozen=True)
class Change:
  trend: Trend
  words: str
  entry: entries.Entry  # The new one, if there is one.

  @property
  def fails(self) -> bool:
    return self.trend in (Trend.WORSE, Trend.UNCHECKED)


def compare(
    old: Entries, new: Entries, *, ran: Collection[str], limit: int,
    max_growth: float, also_by: Sequence[Key] = (),
) -> list[Change]:
  """Returns what changed.

  Args:
    old: The baseline's entries.
    new: This run's.
    ran: The tests of this run that were not skipped.
    limit: The GPU's shared memory.
    max_growth: In percent.
    also_by: More ways to tell that two launches are of one kernel.
  """
  gone, come = _cancel(old, new, lambda entry: entry)
  gone, come = _cancel(gone, come, lambda e: (e.test, e.without_names))
  gone, come = _cancel(gone, come, lambda e: (e.kernel, e.without_names))
  gone, come = _cancel(gone, come, lambda entry: entry.without_names)

  changes: list[Change] = []
  for case in (_kernel_and_operands, _kernel, *also_by):
    before, after = _launches_by(case, gone), _launches_by(case, come)
    both = [key for key in after if key in before]
    for key in both:
      changes += _compare_launches(before[key], after[key], limit, max_growth)
    paired = set(both)
    gone = [entry for entry in gone if case(entry) not in paired]
    come = [entry for entry in come if case(entry) not in paired]

  # A kernel whose result is cached shows in whichever test asks for it first.
  still_shown = set(map(_in_any_test, new))
  shown_before = set(map(_in_any_test, old))
  for entry in gone:
    if entry.kind != entries.LAUNCH:
      changes.append(_mended(entry, has_run=entry.test in ran))
    elif entry.test not in ran or _in_any_test(entry) not in still_shown:
      size = "" if entry.bytes is None else f" at {entry.bytes} B"
      changes.append(Change(Trend.UNCHECKED, f"no longer checked{size}", entry))
  for entry in come:
    if entry.kind != entries.LAUNCH:
      changes.append(Change(Trend.WORSE, f"{entry.kind}: {entry.words}", entry))
    elif entry.words:
      changes.append(_newly_refused(entry, limit))
    elif entry.spills and _in_any_test(entry) not in shown_before:
      changes.append(_newly_spilling(entry))
  return changes


def _cancel(old: Entries, new: Entries, key: Key) -> tuple[Entries, Entries]:
  """Takes out old and new entries of the same key, one for one."""
  def less(these: Entries, those: Entries) -> Entries:
    partners, left = collections.Counter(map(key, those)), []
    for entry in these:
      if partners[key(entry)]:
        partners[key(entry)] -= 1
      else:
        left.append(entry)
    return left

  return less(old, new), less(new, old)


def _kernel(entry: entries.Entry) -> tuple[str, str]:
  # A kernel that is named after its block is still itself with another block.
  name, _, file = entry.kernel.rpartition(" (")
  return entry.test, re.sub(r"\d+", "0", name) + file


def _kernel_and_operands(entry: entries.Entry) -> object:
  return _kernel(entry), entry.operands


def _in_any_test(entry: entries.Entry) -> entries.Entry:
  return dataclasses.replace(entry, test="")


def _launches_by(case: Key, found: Entries) -> dict[object, Entries]:
  groups = collections.defaultdict(list)
  for entry in found:
    if entry.kind == entries.LAUNCH:
      groups[case(entry)].append(entry)
  return groups


def _compare_launches(
    old: Entries, new: Entries, limit: int, max_growth: float
) -> list[Change]:
  _, refused = _cancel(old, new, lambda entry: entry.words)
  worse = [_newly_refused(entry, limit) for entry in refused if entry.words]
  # What a refused launch would have spilled or lost was never known.
  if not any(entry.words or entry.spills for entry in old):
    worse += [_newly_spilling(entry) for entry in new if entry.spills]
  losing = max(new, key=lambda entry: entry.lost)
  if losing.lost > max(entry.lost for entry in old):
    names = "; ".join(losing.finding.lost if losing.finding else ())
    worse.append(
        Change(Trend.WORSE, f"loses a configuration ({names})", losing))
  # To lose a large configuration, or to be refused, is no gain in size.
  return worse or list(_compare_needs(old, new, limit, max_growth))


def _compare_needs(
    old: Entries, new: Entries, limit: int, max_growth: float
) -> Iterator[Change]:
  entry = max(new, key=lambda entry: entry.bytes or 0)
  before, after = max(each.bytes or 0 for each in old), entry.bytes or 0
  if all(each.bytes is None for each in old):
    yield Change(Trend.MENDED, "no longer refused", entry)
  elif after < before:
    yield Change(Trend.SMALLER, f"shrank from {before} to {after} B", entry)
  elif after > before:
    percent = f" (+{100 * (after - before) / before:.0f}%)" if before else ""
    words = f"grew from {before} to {after} B{percent}"
    is_small = 10 * after < limit
    if 100 * (after - before) > max_growth * before and not is_small:
      words += f", past --max-growth {max_growth:g}"
      yield Change(Trend.WORSE, words, entry)
    else:
      room = _limit_of(entry, limit) - after
      side = "under" if room >= 0 else "over"
      words += f", {abs(room)} B {side} the limit"
      yield Change(Trend.GREW, words, entry)


def _limit_of(entry: entries.Entry, limit: int) -> int:
  return entry.finding.limit if entry.finding else limit  # JAX's cap may apply.


def _newly_refused(entry: entries.Entry, limit: int) -> Change:
  words = "new refusal"
  if entry.words == results.SHARED_MEMORY:
    words = f"new overflow, {entry.bytes} of {_limit_of(entry, limit)} B"
  return Change(Trend.WORSE, words, entry)


def _newly_spilling(entry: entries.Entry) -> Change:
  size = f", {entry.finding.spilled_bytes} B a thread" if entry.finding else ""
  return Change(Trend.WORSE, f"new heavy spill{size}", entry)


def _mended(entry: entries.Entry, has_run: bool) -> Change:
  was = "has a gap" if entry.kind == "gap" else entry.kind
  words = f"no longer {was} ({entry.words})"
  if not has_run:
    words += ", as it is gone or skipped"
  return Change(Trend.MENDED, words, entry)
