"""Compare two kernel lists. It is frozen: prefer `check`."""

import argparse
import collections
from collections.abc import Iterable, Iterator
import itertools
import math
import sys
from typing import NamedTuple

from jax_smem_util._src import errors
from jax_smem_util._src.frozen import kernel_list
from jax_smem_util._src.records import reading
from jax_smem_util._src.records import text

# Worst first.
KINDS = ("new overflow", "lost a configuration", "grew", "no longer checked",
         "appeared", "shrank")


class _Size(NamedTuple):
  bytes: int
  limit: int
  file: str
  source: str
  lost: int  # Of an autotuner's configurations. -1 if the list does not say.


class _Place(NamedTuple):
  device: str
  test: str
  kernel: str


class Difference(NamedTuple):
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
  def latest(self) -> _Size:
    size = self.new or self.old
    assert size
    return size


def compare(
    old: list[reading.Entry], new: list[reading.Entry]
) -> list[Difference]:
  """Lists what changed: by device, then worst first."""
  shared_ids = _ids_of_several_files(old, new)
  before, after = _sizes(old, shared_ids), _sizes(new, shared_ids)
  changes = []
  for place in before.keys() | after.keys():
    for old_size, new_size in _pairs(before[place], after[place]):
      if kind := _kind(old_size, new_size):
        changes.append(Difference(kind, *place, old_size, new_size))
  return sorted(changes, key=lambda c: (
      c.device, KINDS.index(c.kind), -c.latest.bytes / c.latest.limit,
      c.test, c.kernel, c.latest))


def _ids_of_several_files(*sides: list[reading.Entry]) -> set[str]:
  """Returns the ids that need their file. A list of 0.2.0 names no files."""
  several, unnamed = set(), set()
  for entries in sides:
    files: dict[str, str] = {}
    for entry in entries:
      if not entry.get("file"):
        unnamed.add(entry["test"])
      elif files.setdefault(entry["test"], entry["file"]) != entry["file"]:
        several.add(entry["test"])
  return several - unnamed


def _sizes(
    entries: list[reading.Entry], shared_ids: set[str]
) -> dict[_Place, set[_Size]]:
  sizes = collections.defaultdict(set)
  for entry in entries:
    test, source = entry["test"], entry.get("source") or ""
    if test in shared_ids:
      test = f"{entry['file']}: {test}"
    lost = entry.get("lost_configurations")
    sizes[_Place(entry["device"], test, entry["kernel"])].add(_Size(
        entry["bytes"], entry["limit"], source.rpartition(":")[0], source,
        -1 if lost is None else lost))
  return sizes


def _pairs(
    old: set[_Size], new: set[_Size]
) -> Iterator[tuple[_Size | None, _Size | None]]:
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
        partner = alike.pop()
        old.remove(partner)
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
  # Where the old list does not count them, a fall in need is the only sign.
  was_lost = old.lost
  if was_lost < 0:
    was_lost = 0 if new.bytes < old.bytes else new.lost
  if new.lost > was_lost:
    return "lost a configuration"
  if new.bytes == old.bytes:
    return None
  return "grew" if new.bytes > old.bytes else "shrank"


def describe(
    changes: list[Difference], devices: Iterable[str], as_markdown: bool
) -> str:
  """Gives each device a title, and a table of its changes."""
  by_device: dict[str, list[Difference]] = {
      name: [] for name in sorted(devices)}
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
      if its:
        room = text.LONGEST_COMMENT // len(by_device)
        parts.append(text.within(text.markdown_table(table), room))
    else:
      table = [tuple(map(text.plain, row)) for row in table]
      parts.append(text.plain(title) + (
          "\n" + text.align(table, right=(1, 2, 3, 4)) if its else ""))
  return "\n\n".join(parts)


def _row(change: Difference) -> tuple[str, ...]:
  old, new = change.old, change.new
  growth = f"{change.growth:+.1f}%" if old and new and old.bytes else "-"
  if new and change.kind == "lost a configuration":
    growth = f"{new.lost} lost"
  return (change.kind, str(old.bytes) if old else "-",
          str(new.bytes) if new else "-",
          growth,
          str(new.limit - new.bytes) if new else "-",
          change.kernel, change.latest.source, change.test)


def add_arguments(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  for name in ("old", "new"):
    add(name, metavar=name.upper(),
        help="a kernel list, or a folder or archive that holds some")
  add("--markdown", action="store_true", help="print Markdown")
  add("--max-growth", type=text.percent, metavar="PERCENT",
      help="also exit with 1 if a kernel grew by more than this")


def _read(path: str) -> list[reading.Entry]:
  reader = reading.Reader("kernel list", kernel_list.parse, "kernel")
  reader.read_path(path)
  if reader.problems:
    raise errors.InputError(
        "\n  ".join(map(text.plain, [
        f"Cannot read {path} as a kernel list, which --smem-kernels writes:",
        *reader.problems[:10]])))
  if not reader.entries:
    raise errors.InputError(
        f"{path} lists no kernel, so there is nothing to compare.")
  for entry in reader.entries:
    if entry.get("unfinished"):
      raise errors.InputError(text.plain(
          f"{path} is out of date: a run of {entry['unfinished'][0]} as"
          f" {entry['device']} did not finish. Run that again, or make a new"
          " list."))
  return reader.entries


def run(args: argparse.Namespace) -> int:
  old, new = _read(args.old), _read(args.new)
  before, after = ({entry["device"] for entry in side} for side in (old, new))
  if not before & after:
    raise errors.InputError(
        f"There is nothing to compare: {args.old} is for {sorted(before)}, and"
        f" {args.new} for {sorted(after)}. Run both as the same device.")
  changes = compare(old, new)
  print(describe(changes, before | after, args.markdown))
  most = math.inf if args.max_growth is None else args.max_growth
  failures = {
      "new overflows": sum(change.kind == "new overflow" for change in changes),
      "kernels that grew past --max-growth":
          sum(change.growth > most for change in changes)}
  for what, count in failures.items():
    if count:
      print(f"error: {what}: {count}", file=sys.stderr)
  return int(any(failures.values()))
