"""Sums up, for each device, what records say was skipped and shrunk."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any

from jax_smem_util._src.core import blocks
from jax_smem_util._src.records import reading
from jax_smem_util._src.records import record
from jax_smem_util._src.records import text

Entry = reading.Entry


class Report(reading.Reader):
  """The entries of one or more records, and what could not be read."""

  def __init__(self) -> None:
    super().__init__("record", _parse, "outcome")

  @property
  def lost(self) -> int:
    """The number of skipped tests, counted once for each device."""
    return len({(e["device"], e["test"]) for e in self.entries
                if e["outcome"] == "skipped"})

  def text(self) -> str:
    lines = []
    for title, rows in self._sections():
      lines.append(text.plain(title))
      for outcome, test, detail in rows:
        lines += [f"  {outcome:<9}  {text.plain(test)}",
                  f"{'':13}{text.plain(detail)}"]
    return "\n".join(lines) or self._nothing()

  def markdown(self) -> str:
    sections, lines = list(self._sections()), []
    room = text.LONGEST_COMMENT // (len(sections) + 1)
    for title, rows in sections:
      table = text.markdown_table([("outcome", "test", "detail"), *rows])
      lines += [f"### {text.markdown(title)}", "", text.within(table, room), ""]
    lines = lines or [self._nothing(), ""]
    problems = [f"- Not read: {text.markdown(why)}" for why in self.problems]
    return "\n".join([*lines, text.within(problems, room)]).rstrip()

  def _nothing(self) -> str:
    return f"No skip or shrink was {'read' if self.problems else 'recorded'}."

  def _sections(self) -> Iterator[tuple[str, list[tuple[str, str, str]]]]:
    for device, entries in sorted(_group(self.entries, "device").items()):
      by_outcome = _group(entries, "outcome")
      skipped, shrunk = by_outcome["skipped"], by_outcome["shrunk"]
      # A rerun into the same file repeats its rows; show each once.
      rows = sorted({(e["outcome"], e["test"], _detail(e)) for e in entries},
                    key=lambda row: (row[0] == "shrunk", row))
      duplicates = []
      for case, same in _group(shrunk, "case").items():
        first, *others = sorted(_group(same, "test"))
        if case and len({str(e["before"]) for e in same}) > 1:
          detail = f"now the same as {first}"
          duplicates += [("duplicate", test, detail) for test in others]
      title = (f"{device}: {len(_group(skipped, 'test'))} skipped,"
               f" {len(_group(shrunk, 'test'))} shrunk")
      if duplicates:
        title += (f" ({len(duplicates)} into the same case as another shrunk"
                  " test; unshrunk cases are not compared)")
      yield title, rows + sorted(duplicates)


def _parse(entry: Any) -> Entry:
  reading.check(entry, record.FORMAT_VERSION, {})
  if entry.get("outcome") not in ("skipped", "shrunk"):
    raise ValueError("'outcome' must be 'skipped' or 'shrunk'")
  types: dict[str, Any] = {"test": str, "device": str, "case": str | None}
  if entry["outcome"] == "shrunk":
    types |= {"before": dict, "after": dict}
  reading.check(entry, record.FORMAT_VERSION, types)
  return entry


def _group(entries: Iterable[Entry], field: str) -> dict[Any, list[Entry]]:
  groups = collections.defaultdict(list)
  for entry in entries:
    groups[entry.get(field)].append(entry)
  return groups


def _detail(entry: Entry) -> str:
  requested, available = entry.get("requested"), entry.get("available")
  if entry["outcome"] == "shrunk":
    said = (f"{blocks.format_blocks(entry['before'])} ->"
            f" {blocks.format_blocks(entry['after'])}")
  else:
    said = str(entry.get("reason") or "no reason given")
  if requested is not None and f"needs {requested} B" not in said:
    said += f"; needs {requested} B as written, has {available} B"
    said += " [estimated]" if entry.get("exact") is False else ""
  return said
