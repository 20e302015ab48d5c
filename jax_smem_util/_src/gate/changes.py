"""Compares one GPU's entries with the baseline's. There are two questions.

Is the baseline still true? `differences` cancels the entries that differ only
in names, and returns the rest.

Did something get worse? `compare` holds each test against itself. Names cancel
among what is then left. An old launch that remains is no longer checked, and a
new entry that remains is worse, unless it fits and does not spill heavily.
"""

import collections
from collections.abc import Callable, Collection, Iterable, Sequence
import dataclasses
import enum
import math
import re

from jax_smem_util._src.gate import entries
from jax_smem_util._src.results import results

Entries = list[entries.Entry]
Pair = tuple[Entries, Entries]  # What one case showed, before and after.
Key = Callable[[entries.Entry], object]


class Trend(enum.Enum):
  WORSE = enum.auto()
  UNCHECKED = enum.auto()  # A launch has gone. That fails too.
  GREW = enum.auto()  # But by no more than is allowed.
  MENDED = enum.auto()  # A failure, a shrink, a skip or a gap has gone.
  SMALLER = enum.auto()
  OTHER = enum.auto()  # Neither better nor worse, as a new launch that fits is.


@dataclasses.dataclass(frozen=True)
class Change:
  trend: Trend
  words: str
  entry: entries.Entry  # The new one, if there is one.

  @property
  def fails(self) -> bool:
    return self.trend in (Trend.WORSE, Trend.UNCHECKED)


def differences(old: Entries, new: Entries) -> tuple[Entries, Entries]:
  """Returns the old and the new entries that no renaming explains."""
  gone, come = _cancel(old, new, lambda e: (e.method, e.without_names))
  gone, come = _cancel(gone, come, lambda e: (e.kernel, e.without_names))
  return _cancel(gone, come, lambda entry: entry.without_names)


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
  gone, come = _cancel(
      gone, come, lambda e: (e.method, e.kernel, e.without_names))
  gone, come = _cancel(gone, come, lambda e: (e.method, e.without_names))

  changes, eased = [], set()
  pairs, gone, come = _pair(gone, come, _shrinks, _shrunk_less)
  for [before], [after] in pairs:
    words = f"shrunk less, {after.words} (it was {before.words})"
    changes.append(Change(Trend.MENDED, words, after))
    eased.add(after.test)
  for key in (_kernel_and_operands, _kernel, *also_by):
    pairs, gone, come = _pair(gone, come, _launches_by(key), _by_size)
    for old_case, new_case in pairs:
      # Larger blocks need more, and to be given them is no loss.
      is_eased = new_case[0].test in eased and not _size(new_case)[0]
      changes += _compare_launches(
          old_case, new_case, limit, math.inf if is_eased else max_growth)

  gone, come = differences(gone, come)
  # A kernel whose result is cached shows in whichever test asks for it first.
  still_shown = set(map(_in_any_test, new))
  shown_before = set(map(_in_any_test, old))
  for entry in gone:
    if entry.kind != entries.LAUNCH:
      changes.append(_mended(entry, has_run=entry.test in ran))
    elif entry.test in ran and _in_any_test(entry) in still_shown:
      words = f"no longer launched{_at(entry)}"
      changes.append(Change(Trend.OTHER, words, entry))
    else:
      words = f"no longer checked{_at(entry)}"
      changes.append(Change(Trend.UNCHECKED, words, entry))
  for entry in come:
    if entry.kind != entries.LAUNCH:
      changes.append(Change(Trend.WORSE, f"{entry.kind}: {entry.words}", entry))
    elif entry.words:
      changes.append(_newly_refused(entry, limit))
    elif entry.spills and _in_any_test(entry) not in shown_before:
      changes.append(_newly_spilling(entry))
    else:
      changes.append(Change(Trend.OTHER, f"new launch{_at(entry)}", entry))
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


def _pair(
    old: Entries, new: Entries, key: Key,
    match: Callable[[list[Entries], list[Entries]], Iterable[Pair]],
) -> tuple[list[Pair], Entries, Entries]:
  """Matches the cases of each key but None. Also returns what is left."""
  def cases(these: Entries) -> dict[object, dict[str, Entries]]:
    found: dict[object, dict[str, Entries]] = collections.defaultdict(dict)
    for entry in these:
      if (its_key := key(entry)) is not None:
        found[its_key].setdefault(entry.test, []).append(entry)
    return found

  before = cases(old)
  pairs: list[Pair] = []
  for its_key, after in cases(new).items():
    pairs += match(list(before[its_key].values()), list(after.values()))
  gone, _ = _cancel(old, [e for case, _ in pairs for e in case], id)
  come, _ = _cancel(new, [e for _, case in pairs for e in case], id)
  return pairs, gone, come


def _size(case: Entries) -> tuple[bool, int]:
  """Returns whether a case is refused, and its largest need."""
  return (any(entry.words for entry in case),
          max(entry.bytes or 0 for entry in case))


def _by_size(old: list[Entries], new: list[Entries]) -> Iterable[Pair]:
  """Largest with largest, so that a small new case hides no growth."""
  return zip(sorted(old, key=_size, reverse=True),
             sorted(new, key=_size, reverse=True))


def _shrinks(entry: entries.Entry) -> str | None:
  is_one = entry.kind == "skipped" or entry.kind == "shrunk" and _kept([entry])
  return entry.method if is_one and entry.test else None


def _kept(case: Entries) -> int:
  """Returns the product of the blocks that a test ran with, or 0 for a skip."""
  sizes = re.findall(r"=(\d+)", case[0].words.partition(" to ")[2])
  return math.prod(map(int, sizes)) if sizes else 0


def _shrunk_less(old: list[Entries], new: list[Entries]) -> Iterable[Pair]:
  pairs = zip(sorted(old, key=_kept), sorted(new, key=_kept))
  return [pair for pair in pairs if _kept(pair[0]) <= _kept(pair[1])]


def _launches_by(key: Key) -> Key:
  return lambda entry: key(entry) if entry.kind == entries.LAUNCH else None


def _kernel(entry: entries.Entry) -> tuple[str, str]:
  # A kernel that is named after its block is still itself with another block.
  name, _, file = entry.kernel.rpartition(" (")
  return entry.method, re.sub(r"\d+", "0", name) + file


def _kernel_and_operands(entry: entries.Entry) -> object:
  return _kernel(entry), entry.operands


def _in_any_test(entry: entries.Entry) -> object:
  return entry.kernel, entry.without_names


def _at(entry: entries.Entry) -> str:
  return "" if entry.bytes is None else f" at {entry.bytes} B"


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
  return worse or [_compare_needs(old, new, limit, max_growth)]


def _compare_needs(
    old: Entries, new: Entries, limit: int, max_growth: float
) -> Change:
  entry = max(new, key=lambda entry: entry.bytes or 0)
  before, after = max(each.bytes or 0 for each in old), entry.bytes or 0
  if all(each.bytes is None for each in old) and not entry.words:
    return Change(Trend.MENDED, "no longer refused", entry)
  if after == before:
    return Change(Trend.OTHER, f"other change{_at(entry)}", entry)
  if after < before:
    return Change(Trend.SMALLER, f"shrank from {before} to {after} B", entry)
  percent = f" (+{100 * (after - before) / before:.0f}%)" if before else ""
  words = f"grew from {before} to {after} B{percent}"
  is_small = 10 * after < limit
  is_allowed = max_growth == math.inf or (
      100 * (after - before) <= max_growth * before)
  if not (is_small or is_allowed):
    words += f", past --max-growth {max_growth:g}"
    return Change(Trend.WORSE, words, entry)
  room = _limit_of(entry, limit) - after
  words += f", {abs(room)} B {'under' if room >= 0 else 'over'} the limit"
  return Change(Trend.GREW, words, entry)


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
