"""Tables, and users' text that must stay text."""

from collections.abc import Collection, Sequence
import re


def plain(text: str) -> str:
  """Spells out control characters, which could steer a terminal."""
  if text.isprintable():
    return text
  return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def markdown(text: str) -> str:
  """Keeps text from becoming a link, HTML, emphasis or another table cell."""
  text = plain(text).replace("&", "&amp;").replace("<", "&lt;")
  # An underscore inside a word is harmless, and test names are full of them.
  return re.sub(
      r"[\\`*\[\]|~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.",
      r"\\\g<0>", text)


def markdown_table(table: Sequence[Sequence[str]]) -> list[str]:
  head, *rows = (f"| {' | '.join(map(markdown, row))} |" for row in table)
  return [head, "|" + " --- |" * len(table[0]), *rows]


def align(table: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
  widths = [min(max(map(len, column)), 60) for column in zip(*table)]
  return "\n".join(
      "  ".join(cell.rjust(width) if i in right else cell.ljust(width)
                for i, (cell, width) in enumerate(zip(line, widths))).rstrip()
      for line in table)
