"""Reads records, and sums up for each device what was skipped and shrunk."""

import collections
from collections.abc import Iterable, Iterator
import dataclasses
import json
import re
from typing import Any

from jax_smem_util._src.core import blocks
from jax_smem_util._src.records import record

Entry = dict[str, Any]


@dataclasses.dataclass
class Report:
  """The entries of one or more records, and what could not be read."""

  entries: list[Entry] = dataclasses.field(default_factory=list)
  problems: list[str] = dataclasses.field(default_factory=list)

  def read(self, name: str, data: bytes) -> None:
    """Adds the record `data`. A bad line costs only that line."""
    text = data.decode(json.detect_encoding(data), errors="replace")
    if not text.strip():
      self.problems.append(f"{name}: the file is empty")
    for number, line in enumerate(re.split("\r\n?|\n", text), 1):
      if line := line.strip().lstrip("\ufeff"):
        try:
          self.entries.append(_parse(line))
        except ValueError as error:
          self.problems.append(f"{name}, line {number}: {error}")

  @property
  def lost(self) -> int:
    """The number of skipped tests, counted once for each device."""
    return len({(e["device"], e["test"]) for e in self.entries
                if e["outcome"] == "skipped"})

  def text(self) -> str:
    lines = []
    for title, rows in self._sections():
      lines.append(_plain(title))
      for outcome, test, detail in rows:
        lines += [f"  {outcome:<9}  {_plain(test)}", f"{'':13}{_plain(detail)}"]
    return "\n".join(lines) or _NOTHING

  def markdown(self) -> str:
    lines = []
    for title, rows in self._sections():
      lines += [f"### {_markdown(title)}", "", "| outcome | test | detail |",
                "| --- | --- | --- |"]
      lines += [f"| {' | '.join(map(_markdown, row))} |" for row in rows] + [""]
    lines = lines or [_NOTHING, ""]
    lines += [f"- Not read: {_markdown(problem)}" for problem in self.problems]
    return "\n".join(lines).rstrip()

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
        title += f" ({len(duplicates)} into a duplicate)"
      yield title, rows + sorted(duplicates)


_NOTHING = "No skip or shrink was recorded."


def _parse(line: str) -> Entry:
  try:
    entry = json.loads(line)
  except (ValueError, RecursionError):
    raise ValueError("cut off, or not JSON") from None
  if not isinstance(entry, dict):
    raise ValueError("not a JSON object")
  if entry.get("version", 1) != record.FORMAT_VERSION:
    raise ValueError(
        f"format version {entry['version']!r} is not the number"
        f" {record.FORMAT_VERSION}; a newer jax_smem_util may read it")
  if entry.get("outcome") not in ("skipped", "shrunk"):
    raise ValueError("'outcome' must be 'skipped' or 'shrunk'")
  types: dict[str, Any] = {"test": str, "device": str, "case": str | None}
  if entry["outcome"] == "shrunk":
    types |= {"before": dict, "after": dict}
  for field, expected in types.items():
    if not isinstance(entry.get(field), expected):
      raise ValueError(f"{field!r} is missing or has the wrong type")
  return entry


def _group(entries: Iterable[Entry], field: str) -> dict[Any, list[Entry]]:
  groups = collections.defaultdict(list)
  for entry in entries:
    groups[entry.get(field)].append(entry)
  return groups


def _detail(entry: Entry) -> str:
  requested, available = entry.get("requested"), entry.get("available")
  if entry["outcome"] == "shrunk":
    text = (f"{blocks.format_blocks(entry['before'])} ->"
            f" {blocks.format_blocks(entry['after'])}")
  else:
    text = str(entry.get("reason") or "no reason given")
  if requested is not None and f"needs {requested} B" not in text:
    text += f"; needs {requested} B as written, has {available} B"
    text += " [estimated]" if entry.get("exact") is False else ""
  return text


def _plain(text: str) -> str:
  """Spells out control characters, which could steer a terminal."""
  return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _markdown(text: str) -> str:
  """Keeps text from becoming a link, HTML, emphasis or another table cell."""
  text = _plain(text).replace("&", "&amp;").replace("<", "&lt;")
  # An underscore inside a word is harmless, and test names are full of them.
  return re.sub(
      r"[\\`*\[\]|~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.",
      r"\\\g<0>", text)
