"""Puts the rows of `fit` into words."""

import math

from jax_smem_util._src.common import text
from jax_smem_util._src.core import blocks
from jax_smem_util._src.display import buffers
from jax_smem_util._src.fitting import searches

_SHOWN = 3


def describe(
    rows: list[searches.Row], common: searches.Row | None, is_chosen: bool
) -> str:
  """Returns the text that `fit` prints.

  Args:
    rows: One for each GPU.
    common: The row for all of the GPUs together, if there is one.
    is_chosen: Whether the user named what to search, with --vary.
  """
  notes = common.notes if common else []
  table = _table(rows, common, is_chosen)
  if searched := dict.fromkeys(name for row in rows for name in row.searched):
    notes = [*notes, "The search went down from the given"
             f" {text.listed(list(searched))}, and tried nothing larger."]
  return "\n\n".join([*_paragraphs(rows), *notes, table])


def _paragraphs(rows: list[searches.Row]) -> list[str]:
  """Returns each row's error, and then its advice and its notes."""
  errors, others = [], []
  for row in rows:
    if row.has_erred:
      error = str(row.error)
      is_named = row.device in error
      errors.append((row, error if is_named else f"{row.device}: {error}"))
    things = list(map(text.plain, row.notes))
    if row.passed_over:
      things.insert(0, _passed_over(row))
    if row.need is not None and row.need > row.limit:
      things = _advice(row) + things
    others += [(row, thing) for thing in things]
  return _each_once(errors + others)


def _each_once(said: list[tuple[searches.Row, str]]) -> list[str]:
  """Joins the paragraphs that differ only in their GPU and its architecture."""
  alike: dict[str, list[tuple[searches.Row, str]]] = {}
  for row, paragraph in said:
    key = paragraph.replace(row.device, "", 1).replace(str(row.arch), "")
    alike.setdefault(key, []).append((row, paragraph))
  joined = []
  for group in alike.values():
    first, paragraph = group[0]
    gpus = text.listed([row.device for row, _ in group])
    joined.append(paragraph.replace(first.device, gpus, 1))
  return joined


def _advice(row: searches.Row) -> list[str]:
  assert row.need is not None
  what = text.plain(row.kernel)
  advice = (f"On {row.device}, {what} is {row.need - row.limit} B over"
            f"{'' if row.exact else ' [estimated]'}.")
  if row.steps:
    advice += f" One step down needs:\n{_steps(row.steps)}"
  lines = buffers.lines(row.buffers, row.need)
  if not lines:
    return [advice]
  title = f"Where the {row.need} B of {what} go:"
  return ["\n  ".join([title, *map(text.plain, lines)]), advice]


def _passed_over(row: searches.Row) -> str:
  title = f"On {row.device}, the search passed over:"
  rest = len(row.passed_over) - _SHOWN
  more = f"\n  and {rest} more" if rest > 0 else ""
  return f"{title}\n{_steps(row.passed_over[:_SHOWN])}{more}"


def _steps(steps: list[searches.Step]) -> str:
  table = []
  for step in steps:
    if step.error:
      need = "-"
      verdict = f"no figure: {text.plain(text.shortened(step.error))}"
    else:
      need, verdict = str(step.need), "fits" if step.fits else "does not fit"
    if step.spills_heavily:
      verdict += f", but spills {step.spilled_bytes} B a thread"
    if step.count > 1:
      verdict += f" (and {step.count - 1} more for that reason)"
    table.append(["", blocks.format_blocks(step.changes), need, verdict])
  return text.align(table, right=(2,))


def _table(
    rows: list[searches.Row], common: searches.Row | None, is_chosen: bool
) -> str:
  table = [["GPU", "need", "limit", "need / limit", "fits", "figure"]]
  table += map(_figures, rows)
  if common:
    rows = [*rows, common]
    verdict = ["-", ""] if common.error else _verdict(common)
    table.append([common.device, "", "", "", *verdict])

  has_search = any(row.searched or row.largest_blocks for row in rows)
  # Blocks whose spills are unknown can be many times slower than others.
  advised = [row for row in rows if row.are_spills_known]
  differ = any(row.largest_blocks != row.recommended_blocks for row in advised)
  are_all_advised = all(row.are_spills_known or not row.largest_blocks
                        for row in rows)
  if has_search and (differ or is_chosen or not are_all_advised):
    # The search only goes down, so it says nothing of larger values.
    is_given = all(row.fits for row in rows if row.largest_blocks)
    table[0].append("fits as given" if is_given else "largest that fits")
    for line, row in zip(table[1:], rows):
      line.append(_listed(row.largest_blocks, row))
  if has_search and (differ or not is_chosen and (advised or are_all_advised)):
    table[0].append("recommended blocks")
    for line, row in zip(table[1:], rows):
      is_unknown = row.largest_blocks and not row.are_spills_known
      line.append("spills unknown" if is_unknown
                  else _listed(row.recommended_blocks, row))

  # A reason follows its row's last cell, so that it widens no column.
  head, *lines = text.align(table, right=(1, 2)).split("\n")
  for i, row in enumerate(rows):
    if row.has_erred:
      cause = row.cause or str(row.error)
      lines[i] += f"  {text.plain(text.shortened(cause, 120))}"
  return "\n".join([head, *lines])


def _figures(row: searches.Row) -> list[str]:
  if row.need is None:
    why = "error" if row.has_erred else searches.NO_KERNEL
    return [row.device, "-", str(row.limit), "", "-", why]
  filled = min(10, math.ceil(10 * row.need / row.limit))
  bar = f"[{'#' * filled:.<10}] {row.need / row.limit:4.0%}"
  return [row.device, str(row.need), str(row.limit), bar, *_verdict(row)]


def _verdict(row: searches.Row) -> list[str]:
  if row.not_checked:
    return ["NO" if (row.need or 0) > row.limit else "?", "in part"]
  return ["yes" if row.fits else "NO", "exact" if row.exact else "estimated"]


def _listed(found: dict[str, int] | None, row: searches.Row) -> str:
  if found:
    return blocks.format_blocks(found)
  return "" if row.error or row.not_checked else "none"
