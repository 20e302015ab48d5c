"""Sums up, for each device, what records and kernel lists hold."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jax_smem_util._src.common import text
from jax_smem_util._src.core import blocks
from jax_smem_util._src.results import reading

Entry = reading.Entry
Row = tuple[str, str, str]  # What happened, the test, and the details.


def as_lines(
    outcomes: Sequence[Entry], kernels: Sequence[Entry] = ()
) -> list[str]:
  lines = []
  for title, rows in _sections(outcomes, kernels):
    lines.append(title)
    for outcome, test, detail in rows:
      lines += [f"  {outcome:<9}  {test}", f"{'':13}{detail}"]
  return list(map(text.plain, lines))


def as_text(read: reading.Reader) -> str:
  return "\n".join(as_lines(read.outcomes, read.kernels)) or _nothing(read)


def as_markdown(read: reading.Reader) -> str:
  sections, lines = list(_sections(read.outcomes, read.kernels)), []
  room = text.LONGEST_COMMENT // (len(sections) + 1)
  for title, rows in sections:
    table = text.markdown_table([("outcome", "test", "detail"), *rows])
    lines += [
        f"### {text.markdown(title)}", "", text.cut_to_fit(table, room), ""]
  lines = lines or [_nothing(read), ""]
  problems = [f"- Not read: {text.markdown(why)}" for why in read.problems]
  return "\n".join([*lines, text.cut_to_fit(problems, room)]).rstrip()


def _nothing(read: reading.Reader) -> str:
  return f"No skip or shrink was {'read' if read.problems else 'recorded'}."


def _sections(
    outcomes: Sequence[Entry], kernels: Sequence[Entry]
) -> Iterator[tuple[str, list[Row]]]:
  for device, entries in sorted(_group(outcomes, "device").items()):
    yield _outcomes_on(device, entries)
  for device, entries in sorted(_group(kernels, "device").items()):
    rows = sorted(set(map(_kernel_row, entries)))
    yield f"{device}: {text.count(len(rows), 'kernel')} listed", rows


def _outcomes_on(device: str, entries: list[Entry]) -> tuple[str, list[Row]]:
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
  return title, rows + sorted(duplicates)


def _kernel_row(entry: Entry) -> Row:
  detail = (f"{entry['kernel']} ({entry.get('source')}) needs"
            f" {entry['bytes']} of {entry['limit']} B")
  if lost := entry.get("lost_configurations"):
    detail += f", and loses {lost} of its configurations"
  if entry.get("unfinished"):
    detail += "; out of date, as a later run did not finish"
  is_over = entry["bytes"] > entry["limit"]
  return "overflows" if is_over else "fits", entry["test"], detail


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
