"""Show a kernel's need against each GPU's limit."""

import argparse
import dataclasses
import json
import sys

from jax_smem_util._src.cli import fit_arguments
from jax_smem_util._src.cli import fit_rows
from jax_smem_util._src.compilers import errors
from jax_smem_util._src.core import blocks
from jax_smem_util._src.core import devices
from jax_smem_util._src.records import kernel_list
from jax_smem_util._src.records import text

_DEFAULT_DEVICES = ("A100", "A10", "L4", "H100", "B200", "RTX PRO 6000",
                    "MI250", "MI300X", "MI355X", "RX 7900", "RX 9070")


def add_arguments(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  add("kernel", help=f"{', '.join(fit_arguments.KNOWN)}, or module:function")
  add("arguments", nargs="*", metavar="[NAME=]VALUE",
      help="such as block_q=128, dtype=float16, or an array: 'float16[512,64]'")
  add("--device", action="append", help="a GPU; may be repeated")
  add("--estimate", action="store_true", help="do not use the compilers")
  add("--json", action="store_true", help="print JSON")
  add("--check", action="store_true", help="exit with 1 unless all rows fit")


def run(args: argparse.Namespace) -> int:
  devices.process_device()  # A mistyped variable is an error now.
  gpus = list(map(devices.get_device, args.device or _DEFAULT_DEVICES))
  subject = fit_rows.Subject(args.kernel, args.arguments, args.estimate)
  rows = []
  for i, gpu in enumerate(gpus, 1):
    if not args.estimate:
      print(f"[{i}/{len(gpus)}] {gpu.kind}", file=sys.stderr, flush=True)
    rows.append(subject.row(gpu))
  if args.json:
    print(json.dumps([dataclasses.asdict(row) for row in rows], indent=2))
  else:
    try:
      advice = [_advice(subject, gpu, row) for gpu, row in zip(gpus, rows)
                if not row.fits and not row.error]
      table = _table(subject, gpus, rows)
    except errors.NoVerdictError as error:
      raise ValueError(str(error)) from None
    causes = dict.fromkeys(
        row.error for row in rows if row.error and not _has_no_kernel(row))
    print("\n\n".join([*causes, *advice, table]))
  if subject.has_crashed or all(
      row.error and not _has_no_kernel(row) for row in rows):
    return 2
  return int(args.check and not all(row.fits for row in rows))


def _has_no_kernel(row: fit_rows.Row) -> bool:
  return row.error == fit_rows.NO_KERNEL


def _advice(
    subject: fit_rows.Subject, gpu: devices.Device, row: fit_rows.Row
) -> str:
  kernel = subject.largest_kernel(gpu)
  what = "the kernel" if not kernel else text.plain(
      f"{kernel.name} ({kernel_list.portable(kernel.source)})")
  steps = [
      ["", step, "-", "cannot run"] if need is None else
      ["", step, str(need), "fits" if need <= row.limit else "does not fit"]
      for step, need in subject.steps(gpu)]
  title = (f"On {row.device}, {what} is {(row.need or 0) - row.limit} B over"
           f"{'' if row.exact else ' [estimated]'}.")
  if not steps:
    return title
  return f"{title} One step down needs:\n{text.align(steps, right=(2,))}"


def _table(
    subject: fit_rows.Subject, gpus: list[devices.Device],
    rows: list[fit_rows.Row],
) -> str:
  def listed(found: dict[str, int] | None) -> str:
    return blocks.format_blocks(found or {}) or "none" if subject.blocks else ""

  table = [["GPU", "need", "limit", "need / limit", "fits", "figure",
            "largest blocks that fit" if subject.blocks else ""]]
  for row in rows:
    if row.need is None:
      table.append([row.device, "-", str(row.limit), "", "-",
                    fit_rows.NO_KERNEL if _has_no_kernel(row) else "error", ""])
      continue
    filled = min(10, -(-10 * row.need // row.limit))
    table.append([
        row.device, str(row.need), str(row.limit),
        f"[{'#' * filled:.<10}] {row.need / row.limit:4.0%}",
        "yes" if row.fits else "NO", "exact" if row.exact else "estimated",
        listed(row.largest_blocks)])
  if subject.blocks and len(rows) > 1:
    if any(row.error for row in rows):
      verdict = ["-", "", "unknown, as a GPU above has no figure"]
    else:
      has_blocks = all(row.largest_blocks for row in rows)
      verdict = ["yes" if all(row.fits for row in rows) else "NO",
                 "exact" if all(row.exact for row in rows) else "estimated",
                 listed(subject.largest_blocks(gpus) if has_blocks else None)]
    table.append(["all of these", "", "", "", *verdict])
  return text.align(table, right=(1, 2))
