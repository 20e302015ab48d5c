"""Compares two kernel lists."""

import collections
from collections.abc import Iterable, Iterator
import itertools
import math
from typing import Any, NamedTuple

from jax_smem_util._src.records import reading
from jax_smem_util._src.records import text

# Worst first.
KINDS = ("new overflow", "grew", "no longer checked", "appeared", "shrank")
_LONGEST_COMMENT = 60000  # GitHub takes 65,536 characters.


class _Size(NamedTuple):
  bytes: int
  limit: int
  file: str
  source: str


class Change(NamedTuple):
  kind: str
  device: str
  test: str
  kernel: str
  old: _Size | None
  new: _Size | None

  @property
  def growth(self) -> float:
    """In percent, for a kernel that is in both lists."""
    if not (self.old and self.new) or self.new.bytes == self.old.bytes:
      return 0
    gain = self.new.bytes - self.old.bytes
    return 100 * gain / self.old.bytes if self.old.bytes else math.inf

  @property
  def latest(self) -> Any:
    return self.new or self.old


def compare(
    old: Iterable[reading.Entry], new: Iterable[reading.Entry]
) -> list[Change]:
  """Lists what changed: by device, then worst first."""
  sides: dict[Any, tuple[set[_Size], set[_Size]]] = collections.defaultdict(
      lambda: (set(), set()))
  for side, entries in enumerate((old, new)):
    for e in entries:
      source = e.get("source") or ""
      sides[e["device"], e["test"], e["kernel"]][side].add(
          _Size(e["bytes"], e["limit"], source.rpartition(":")[0], source))
  changes = [Change(kind, device, test, kernel, before, after)
             for (device, test, kernel), sizes in sides.items()
             for before, after in _pairs(*sizes)
             if (kind := _kind(before, after))]
  return sorted(changes, key=lambda c: (
      c.device, KINDS.index(c.kind), -c.latest.bytes / c.latest.limit,
      c.test, c.kernel))


def _pairs(old: set[_Size], new: set[_Size]) -> Iterator[tuple[Any, Any]]:
  """Pairs up one test's kernels of one name, the most alike first."""
  old, new = set(old), set(new)
  for likeness in (lambda s: s[:3], lambda s: s.file, lambda s: s[:2],
                   lambda s: None):
    if not (old and new):
      break
    waiting = collections.defaultdict(list)
    for size in sorted(old):
      waiting[likeness(size)].append(size)
    for size in sorted(new, reverse=True):  # The largest with the largest.
      if alike := waiting[likeness(size)]:
        old.remove(partner := alike.pop())
        new.remove(size)
        yield partner, size
  yield from itertools.zip_longest(sorted(old), sorted(new))


def _kind(old: _Size | None, new: _Size | None) -> str | None:
  if new is None:
    return "no longer checked"
  if new.bytes > new.limit and (old is None or old.bytes <= old.limit):
    return "new overflow"
  if old is None:
    return "appeared"
  if new.bytes == old.bytes:
    return None
  return "grew" if new.bytes > old.bytes else "shrank"


def describe(
    changes: list[Change], devices: Iterable[str], as_markdown: bool
) -> str:
  """Gives each device a title, and a table of its changes."""
  by_device: dict[str, list[Change]] = {name: [] for name in sorted(devices)}
  for change in changes:
    by_device[change.device].append(change)
  parts = []
  for device, its in by_device.items():
    counts = collections.Counter(change.kind for change in its)
    title = f"{device}: " + (
        ", ".join(f"{n} {kind}" for kind, n in counts.items()) or "no change")
    table = [("change", "old", "new", "growth", "headroom", "kernel", "source",
              "test"), *map(_row, its)]
    if as_markdown:
      parts.append(f"### {text.markdown(title)}")
      room = _LONGEST_COMMENT // len(by_device)
      parts += [_shortened(text.markdown_table(table), room)] if its else []
    else:
      table = [tuple(map(text.plain, row)) for row in table]
      parts.append(text.plain(title) + (
          "\n" + text.align(table, right=(1, 2, 3, 4)) if its else ""))
  return "\n\n".join(parts)


def _row(change: Change) -> tuple[str, ...]:
  old, new = change.old, change.new
  return (change.kind, str(old.bytes) if old else "-",
          str(new.bytes) if new else "-",
          f"{change.growth:+.1f}%" if old and new and old.bytes else "-",
          str(new.limit - new.bytes) if new else "-",
          change.kernel, change.latest.source, change.test)


def _shortened(lines: list[str], room: int) -> str:
  ends = itertools.accumulate(len(line) + 1 for line in lines)
  kept = max(3, sum(end <= room for end in ends))
  rest = f"\n\n{len(lines) - kept} more rows are shown without `--markdown`."
  return "\n".join(lines[:kept]) + (rest if lines[kept:] else "")
