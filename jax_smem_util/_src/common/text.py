"""Tables, and users' text that must stay text."""

from collections.abc import Collection, Sequence
import itertools
import re

LONGEST_COMMENT = 60000  # GitHub takes 65,536 characters.
_LONGEST_CELL = 1000
# An absolute path, which may have spaces if it is quoted, or a line of a file.
_PATH = re.compile(
    r"""(?<=['"])/[^'"\n]+(?=['"])|(?<![\w.>)\]])/[\w.][^\s,)\]'"]*"""
    r"|(?<![\w./-])[\w./-]+\.py:\d+")
_WIDEST = 120  # A longer cell pushes only its own row out of line.


def count(number: int, noun: str) -> str:
  """Returns a number with its noun, as in "1 test" or "2 tests"."""
  return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 1) -> str:
  """Names the first few, and counts the others, as in "a and 2 more"."""
  shown = ", ".join(names[:most])
  return f"{shown} and {len(names) - most} more" if names[most:] else shown


def listed(names: Sequence[str]) -> str:
  """Joins names as in "a, b and c"."""
  return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def shortened(text: str, most: int = 400) -> str:
  """Returns both ends of `text`, on one line. A reason may be at either."""
  text = " ".join(text.split())
  if len(text) <= most:
    return text
  return f"{text[:most // 2]} ... {text[-most // 2:]}"


def ending(text: str, most: int) -> str:
  """Returns the end of a name that is too long, which tells most about it."""
  return text if len(text) <= most else f"...{text[3 - most:]}"


def gist(message: str) -> str:
  """Returns what messages that differ only in their numbers have in common."""
  return re.sub(r"\d+", "N", without_machine(message))


def without_machine(text: str) -> str:
  """Drops what differs from one machine or run to the next."""
  text = re.sub(r"\b0x[\da-fA-F]{6,}", "<address>", text)
  return _PATH.sub("<path>", without_ids(text))


def without_ids(text: str) -> str:
  """Drops what `id` returns, as a Mock shows it or at its size on Linux."""
  return re.sub(r"(?<=id=')\d{9,}|(?<![\d.])\b\d{14,15}\b", "<id>", text)


def without_colors(text: str) -> str:
  """Drops the codes by which a compiler colors its messages."""
  return re.sub(r"\x1b\[[\d;]*m", "", text)


def plain(text: str) -> str:
  """Defuses what could steer a terminal, or be a command to GitHub's runner."""
  if not text.isprintable():
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
  if text.lstrip().startswith("::"):
    text = text.replace("::", r"\::", 1)
  return text.replace("##[", r"##\[")


def markdown(text: str) -> str:
  """Keeps text from becoming a link, HTML, emphasis or another table cell."""
  text = plain(text).replace("&", "&amp;").replace("<", "&lt;")
  # GitHub finds mentions and issues after it has undone any escapes.
  text = re.sub(r"@(?=\w)|#(?=\d)", r"\g<0>&ZeroWidthSpace;", text)
  # An underscore inside a word is harmless, and test names are full of them.
  return re.sub(
      r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.",
      r"\\\g<0>", text)


def markdown_table(table: Sequence[Sequence[str]]) -> list[str]:
  head, *rows = (
      f"| {' | '.join(markdown(cell[:_LONGEST_CELL]) for cell in row)} |"
      for row in table)
  return [head, "|" + " --- |" * len(table[0]), *rows]


def cut_to_fit(lines: Sequence[str], room: int) -> str:
  """Joins the lines of Markdown that fit, and at least a table's first row."""
  ends = itertools.accumulate(len(line) + 1 for line in lines)
  kept = max(3, sum(end <= room for end in ends))
  if len(lines) <= kept:
    return "\n".join(lines)
  rest = f"{len(lines) - kept} more rows are shown without `--markdown`."
  return "\n".join([*lines[:kept], "", rest])


def align(table: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
  """Lays a table out in columns. Those in `right` are aligned to the right."""
  widths = [min(max(map(len, column)), _WIDEST) for column in zip(*table)]
  return "\n".join(
      "  ".join(cell.rjust(width) if i in right else cell.ljust(width)
                for i, (cell, width) in enumerate(zip(line, widths))).rstrip()
      for line in table)
