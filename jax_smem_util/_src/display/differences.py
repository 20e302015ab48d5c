"""Words how a run differs from the baseline: a line for each change."""

import collections
from collections.abc import Iterable
import math
import textwrap

from jax_smem_util._src.common import text
from jax_smem_util._src.gate import changes
from jax_smem_util._src.gate import entries
from jax_smem_util._src.results import results

_WIDTH = 96  # A line is indented by up to four more columns.
_CASES_OF_A_KIND = 3
_FAILURES_AT_A_KERNEL = (entries.AN_OVERFLOW, entries.A_REFUSAL)


def as_items(
    differences: Iterable[changes.Difference], limit: int
) -> list[tuple[str, ...]]:
  """Returns each change, the worst first, with the lines that go under it."""
  found = [(change, difference.test) for difference in differences
           for change in _worth_telling(difference)]
  found.sort(key=lambda pair: _badness(pair[0]), reverse=True)
  tests = collections.defaultdict(list)
  first: dict[tuple[str, str], changes.Change] = {}
  for change, test in found:
    key = _headline(change, limit), text.gist(_message(change))
    first.setdefault(key, change)
    tests[key].append(test)

  items: list[tuple[str, ...]] = []
  kinds: collections.Counter[object] = collections.Counter()
  for key, change in first.items():
    entry = _entry(change)
    kind = entry.kernel or key[0], _badness(change)[0]
    kinds[kind] += 1
    if kinds[kind] <= _CASES_OF_A_KIND:
      message = textwrap.wrap(text.shortened(_message(change), 280), _WIDTH)
      items.append((key[0], *message, _tests_line(tests[key])))
  if rest := len(first) - len(items):
    items.append((f"and {text.count(rest, 'more change')} of those kinds",))
  return items


def _worth_telling(difference: changes.Difference) -> list[changes.Change]:
  """Leaves out what merely follows from a launch that is refused."""
  found = difference.changes
  if any(entry.refused for entry in difference.added):
    # The test ends there, and so never comes to its later kernels.
    found = [change for change in found
             if change.after or not _entry(change).kernel]
  if any(entry.refused for entry in difference.removed + difference.added):
    found = [change for change in found
             if _entry(change).fails not in _FAILURES_AT_A_KERNEL]
  return found


def _entry(change: changes.Change) -> entries.Entry:
  entry = change.after or change.before
  assert entry
  return entry


def _badness(change: changes.Change) -> tuple[int, int]:
  """Ranks new trouble first, then growth, and last what is gone or smaller."""
  before, after = change.before, change.after
  if after is None:
    return 0, _entry(change).bytes or 0
  size = after.bytes or 0
  if after.refused and not change.is_only_bytes:
    return 5, size
  if not after.kernel:
    return (4 if after.fails else 3), 0
  return (2 if size >= (before and before.bytes or 0) else 1), size


def _message(change: changes.Change) -> str:
  if change.after and change.after.finding and change.after.finding.is_refused:
    return change.after.finding.refusal
  return change.after.message if change.after else ""


def _tests_line(tests: list[str]) -> str:
  tests = sorted(set(tests))
  for most in (3, 2):
    if len(line := f"in {text.some(tests, most)}") <= _WIDTH:
      return line
  more = f" and {len(tests) - 1} more" if tests[1:] else ""
  return f"in {text.ending(tests[0], _WIDTH - len(more) - 3)}{more}"


def _headline(change: changes.Change, limit: int) -> str:
  entry = _entry(change)
  if not entry.kernel:
    what = next(f"{key}: {getattr(entry, key)}" for key
                in ("fails", "shrunk", "skipped", "gap") if getattr(entry, key))
    where = f" in {entry.on}" if entry.on else ""
    return text.shortened(
        f"{'new' if change.after else 'gone'}: {what}{where}", _WIDTH - 5)
  words = ", ".join([_sizes(change), *_remarks(change, limit)])
  name = results.name_in(entry.kernel)
  return f"{text.ending(name, max(20, _WIDTH - len(words) - 2))}: {words}"


def _sizes(change: changes.Change) -> str:
  def size(entry: entries.Entry | None) -> str:
    if entry is None:
      return "not launched"
    return "no figure" if entry.bytes is None else f"{entry.bytes} B"

  before, after = change.before, change.after
  words = f"{size(before)} -> {size(after)}"
  if before and after and before.bytes is not None and after.bytes is not None:
    words += f" ({after.bytes - before.bytes:+} B)"
  return words


def _remarks(change: changes.Change, limit: int) -> list[str]:
  before, after = change.before or entries.Entry(), change.after
  if after is None:
    return []
  need, cap = after.bytes or 0, ""
  if after.finding:
    limit, cap = after.finding.limit, after.finding.under_a_cap
  if after.refused == results.SHARED_MEMORY:
    remarks = [f"OVER by {need - limit}{cap}"]
  elif after.refused:
    remarks = [f"REFUSED: {after.refused}"]
  else:
    remarks = [f"{math.floor(100 * (1 - need / limit))}% free{cap}"]
  if before.refused and not after.refused:
    remarks.append("now fits")
  # A refused launch is not assembled, so its spills are unknown.
  if before.spills != after.spills and not after.refused:
    remarks.append("now spills" if after.spills else "no longer spills")
  if before.lost != after.lost:
    remarks.append(f"loses {text.count(after.lost, 'configuration')}")
  if change.before and before.on != after.on:
    remarks.append("on other operands")
  return remarks
