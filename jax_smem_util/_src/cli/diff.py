"""Compare two kernel lists. It is frozen: prefer `check`."""

import argparse
import math
import sys

from jax_smem_util._src import errors
from jax_smem_util._src.records import diff
from jax_smem_util._src.records import kernel_list
from jax_smem_util._src.records import reading
from jax_smem_util._src.records import text


def percent(word: str) -> float:
  try:
    if 0 <= (number := float(word.removesuffix("%"))) < math.inf:
      return number
  except ValueError:
    pass
  raise argparse.ArgumentTypeError(f"{word!r} is not a percentage, such as 10")


def add_arguments(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  for name in ("old", "new"):
    add(name, metavar=name.upper(),
        help="a kernel list, or a folder or archive that holds some")
  add("--markdown", action="store_true", help="print Markdown")
  add("--max-growth", type=percent, metavar="PERCENT",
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
  changes = diff.compare(old, new)
  print(diff.describe(changes, before | after, args.markdown))
  most = math.inf if args.max_growth is None else args.max_growth
  failures = {
      "new overflows": sum(change.kind == "new overflow" for change in changes),
      "kernels that grew past --max-growth":
          sum(change.growth > most for change in changes)}
  for what, count in failures.items():
    if count:
      print(f"error: {what}: {count}", file=sys.stderr)
  return int(any(failures.values()))
