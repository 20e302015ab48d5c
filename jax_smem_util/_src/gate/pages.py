"""Lays out what `check` has to say, for a terminal or for a pull request."""

import dataclasses

from jax_smem_util._src.gate import verdict
from jax_smem_util._src.records import text


@dataclasses.dataclass(frozen=True)
class Advice:
  words: str
  command: str = ""


@dataclasses.dataclass(frozen=True)
class Page:
  headline: str
  advice: list[Advice]
  sections: list[verdict.Section]
  table: list[list[str]]

  def as_text(self) -> str:
    """The worst comes last, where a terminal leaves the reader."""
    parts = []
    for section in sorted(self.sections, key=lambda section: section.fails):
      items = [text.plain(f"  {item}") for item in section.shown()]
      parts.append("\n".join([text.plain(f"{section.title}:"), *items]))
    if self.table[1:]:
      rows = [list(map(text.plain, row)) for row in self.table]
      parts.append(text.align(rows))
    lines = [self.headline]
    for advice in self.advice:
      lines.append(advice.words)
      if advice.command:
        lines.append(f"  {advice.command}")
    return "\n\n".join([*parts, "\n".join(map(text.plain, lines))])

  def as_markdown(self) -> str:
    """The worst comes first, and the whole fits in a comment on GitHub."""
    parts = [f"## {text.markdown(self.headline)}"]
    for advice in self.advice:
      parts.append(text.markdown(advice.words))
      if advice.command:  # Indented, so that nothing in it can end the block.
        parts.append(f"    {text.plain(text.shortened(advice.command, 2000))}")
    failing = [section for section in self.sections if section.fails]
    others = [section for section in self.sections if not section.fails]
    room = text.LONGEST_COMMENT - sum(map(len, parts))
    parts += _listed(failing, room * 2 // 5)
    if self.table[1:]:
      parts.append(text.within(text.markdown_table(self.table), room * 2 // 5))
    return "\n\n".join(parts + _listed(others, room // 5))


def _listed(sections: list[verdict.Section], room: int) -> list[str]:
  lines = []
  for section in sections:
    lines += ["", f"### {text.markdown(section.title)}", ""]
    lines += [f"- {text.markdown(text.shortened(item, 600))}"
              for item in section.shown()]
  return [text.within(lines[1:], room)] if lines else []
