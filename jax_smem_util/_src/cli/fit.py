"""Show a kernel's need against each GPU's limit."""

import argparse
import dataclasses
import json
import math
import re
import sys
from unittest import mock

from jax_smem_util._src import errors
from jax_smem_util._src.cli import fit_arguments
from jax_smem_util._src.cli import fit_process
from jax_smem_util._src.cli import fit_rows
from jax_smem_util._src.cli import fit_subject
from jax_smem_util._src.core import blocks
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.core import refusals
from jax_smem_util._src.kernels import measurement
from jax_smem_util._src.records import caveats
from jax_smem_util._src.records import parts
from jax_smem_util._src.records import results
from jax_smem_util._src.records import text

_SHOWN = 3
_DEFAULT_DEVICES = ("A100", "A10", "L4", "H100", "B200", "RTX PRO 6000",
                    "MI250", "MI300X", "MI355X", "RX 7900", "RX 9070")


def add_arguments(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  add("kernel", help=f"{', '.join(fit_arguments.KNOWN)}, or module:function")
  add("arguments", nargs="*", metavar="[NAME=]VALUE",
      help="such as block_q=128, config.tile_m=64, or an array: 'f16[512,64]'")
  add("--device", action="append", help="a GPU; may be repeated")
  add("--vary", action="append", default=[], metavar="NAME",
      help="search this integer argument, and not the blocks; may be repeated")
  add("--estimate", action="store_true", help="do not use the compilers")
  add("--json", action="store_true", help="print JSON")
  add("--check", action="store_true", help="exit with 1 unless all rows fit")


def parse(
    parser: argparse.ArgumentParser, words: list[str]
) -> argparse.Namespace:
  return parser.parse_intermixed_args(words)  # Flags may come between values.


def run(args: argparse.Namespace) -> int:
  with errors.reading_input():
    devices.process_device()  # A mistyped variable is an error now.
    gpus = list(map(devices.get_device, args.device or _DEFAULT_DEVICES))
    for gpu in gpus:
      gpu.known_limit()
  subject = fit_process.Sizer(args.kernel, args.arguments, args.estimate)
  search = fit_rows.Search(subject, args.vary)
  # What these would log is in the rows.
  with (subject, mock.patch.object(outcomes.logger, "disabled", True),
        mock.patch.object(caveats.logger, "disabled", True)):
    rows = []
    for i, gpu in enumerate(gpus, 1):
      if not args.estimate:
        print(f"[{i}/{len(gpus)}] {gpu.kind}", file=sys.stderr, flush=True)
      rows.append(search.row(gpu))
    _raise_if_it_is_the_arguments(search, rows)
    if args.json:
      print(json.dumps([dataclasses.asdict(row) for row in rows], indent=2))
    else:
      common = _all_of_these(search, gpus, rows)
      notes = common.notes if common else []
      has_search = any(search.varied([gpu]) for gpu in gpus)
      table = _table(rows, common, has_search, bool(args.vary))
      print(*_paragraphs(subject, gpus, rows), *notes, table, sep="\n\n")
  if search.has_crashed or all(_has_erred(row) for row in rows):
    return 2
  is_well = all(row.fits and not row.not_checked for row in rows)
  return int(args.check and not is_well)


def _raise_if_it_is_the_arguments(
    search: fit_rows.Search, rows: list[fit_rows.Row]
) -> None:
  """A function that raises on every GPU was most likely given bad ones."""
  if all(isinstance(search.refusals.get(row.device), fit_subject.FunctionError)
         for row in rows):
    raise errors.InputError(rows[0].error)


def _reason(row: fit_rows.Row) -> str:
  """Returns a row's error, without the names of its GPU and its kernel."""
  return re.sub(r"^\S+ raised |^.*? cannot run .*?: ", "", str(row.error))


def _has_erred(row: fit_rows.Row) -> bool:
  return row.error not in (None, fit_rows.NO_KERNEL)


def _paragraphs(
    subject: fit_process.Sizer, gpus: list[devices.Device],
    rows: list[fit_rows.Row],
) -> list[str]:
  """Says each thing once, for all the GPUs that it holds for."""
  errors_of: dict[str, tuple[str, list[str]]] = {}
  said: dict[str, list[str]] = {}
  for gpu, row in zip(gpus, rows):
    things = []
    if _has_erred(row):
      # The table has each GPU's own words.
      error = str(row.error).removeprefix(gpu.kind)
      error = f": {error}" if error == row.error else error
      alike = error.replace(str(gpu.arch), "")
      errors_of.setdefault(alike, (error, []))[1].append(gpu.kind)
    if row.need is not None and not row.fits:
      things += _advice(fit_rows.largest(subject.size(gpu, {})), row)
    if row.passed_over:
      things.append(_passed_over(row))
    for thing in [*things, *map(text.plain, row.notes)]:
      if thing.startswith(f"On {gpu.kind}, "):
        said.setdefault(text.without_gpu(thing, gpu.kind), []).append(gpu.kind)
      else:
        said[thing] = []
  paragraphs = [text.listed(kinds) + error
                for error, kinds in errors_of.values()]
  return paragraphs + [f"On {text.listed(kinds)}, {thing}" if kinds else thing
                       for thing, kinds in said.items()]


def _advice(kernel: measurement.Kernel, row: fit_rows.Row) -> list[str]:
  what = text.plain(results.label(kernel.name, kernel.source))
  advice = (f"On {row.device}, {what} is {kernel.bytes - row.limit} B over"
            f"{'' if row.exact else ' [estimated]'}.")
  if row.steps:
    advice += f" One step down needs:\n{_steps(row.steps)}"
  lines = parts.lines(kernel.buffers, kernel.bytes)
  if not lines:
    return [advice]
  title = f"Where the {kernel.bytes} B of {what} go:"
  return ["\n  ".join([title, *map(text.plain, lines)]), advice]


def _passed_over(row: fit_rows.Row) -> str:
  title = f"On {row.device}, the search passed over:"
  rest = len(row.passed_over) - _SHOWN
  more = f"\n  and {rest} more" if rest > 0 else ""
  return f"{title}\n{_steps(row.passed_over[:_SHOWN])}{more}"


def _steps(steps: list[fit_rows.Step]) -> str:
  table = []
  for step in steps:
    if step.error:
      need = "-"
      verdict = f"cannot run: {text.plain(text.shortened(step.error))}"
    else:
      need, verdict = str(step.need), "fits" if step.fits else "does not fit"
    if step.spills_heavily:
      verdict += f", but spills {step.spilled_bytes} B a thread"
    table.append(["", blocks.format_blocks(step.changes), need, verdict])
  return text.align(table, right=(2,))


def _all_of_these(
    search: fit_rows.Search, gpus: list[devices.Device],
    rows: list[fit_rows.Row],
) -> fit_rows.Row | None:
  """Returns a last row, with the blocks that suit every GPU that can run it."""
  able = [(gpu, row) for gpu, row in zip(gpus, rows)
          if row.largest_blocks or row.device not in search.refusals]
  if len(able) < 2 or not search.varied([gpu for gpu, _ in able]):
    return None
  title = "all of these"
  if len(able) < len(rows):
    title = f"the {len(able)} that can run it"
  gpus, rows = [gpu for gpu, _ in able], [row for _, row in able]
  common = fit_rows.Row(title, None, 0)
  common.fits = all(row.fits for row in rows)
  common.not_checked = [each for row in rows for each in row.not_checked]
  common.exact = all(row.exact or row.error for row in rows)
  if any(row.error and not row.largest_blocks for row in rows):
    common.error = "unknown, as a GPU above has no figure"
  elif all(row.largest_blocks for row in rows):
    try:
      common.largest_blocks = search.best(gpus, avoid_spills=False)
      common.recommended_blocks = search.best(gpus, avoid_spills=True)
    except refusals.NoVerdictError as error:
      raise errors.InputError(str(error)) from None
  if common.recommended_blocks:
    remarks = search.remarks(gpus, common.recommended_blocks)
    common.notes = [remark for remark in remarks
                    if not any(remark in row.notes for row in rows)]
  return common


def _table(
    rows: list[fit_rows.Row], common: fit_rows.Row | None, has_search: bool,
    is_chosen: bool,
) -> str:
  table = [["GPU", "need", "limit", "need / limit", "fits", "figure"]]
  table += map(_figures, rows)
  if common:
    rows = [*rows, common]
    verdict = ["-", ""] if common.error else _verdict(common)
    table.append([common.device, "", "", "", *verdict])

  differ = any(row.largest_blocks != row.recommended_blocks for row in rows)
  if has_search and (differ or is_chosen):
    table[0].append("largest that fits")
    for line, row in zip(table[1:], rows):
      line.append(_listed(row.largest_blocks, row))
  if has_search and (differ or not is_chosen):
    table[0].append("recommended blocks")
    for line, row in zip(table[1:], rows):
      line.append(_listed(row.recommended_blocks, row))

  # A reason follows its row's last cell, so that it widens no column.
  head, *lines = text.align(table, right=(1, 2)).split("\n")
  for i, row in enumerate(rows):
    if _has_erred(row):
      lines[i] += f"  {text.plain(text.shortened(_reason(row), 120))}"
  return "\n".join([head, *lines])


def _figures(row: fit_rows.Row) -> list[str]:
  if row.need is None:
    why = "error" if _has_erred(row) else fit_rows.NO_KERNEL
    return [row.device, "-", str(row.limit), "", "-", why]
  filled = min(10, math.ceil(10 * row.need / row.limit))
  bar = f"[{'#' * filled:.<10}] {row.need / row.limit:4.0%}"
  return [row.device, str(row.need), str(row.limit), bar, *_verdict(row)]


def _verdict(row: fit_rows.Row) -> list[str]:
  if row.not_checked:
    return ["?" if row.fits else "NO", "in part"]
  return ["yes" if row.fits else "NO", "exact" if row.exact else "estimated"]


def _listed(found: dict[str, int] | None, row: fit_rows.Row) -> str:
  if found:
    return blocks.format_blocks(found)
  return "" if row.error else "none"
