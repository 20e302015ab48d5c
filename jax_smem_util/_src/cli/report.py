"""Sum up records of skips and shrinks."""

import argparse
import sys

from jax_smem_util._src import errors
from jax_smem_util._src.records import report
from jax_smem_util._src.records import text


def _count(word: str) -> int:
  if not word.isdecimal():
    raise argparse.ArgumentTypeError(f"{word!r} is not a count, such as 0 or 5")
  return int(word)


def add_arguments(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  add("files", nargs="+", metavar="FILE",
      help="a record, or a folder or archive that holds some")
  add("--markdown", action="store_true", help="print Markdown")
  add("--max-lost", type=_count, metavar="N",
      help="exit with 1 if more than N tests were skipped")


def run(args: argparse.Namespace) -> int:
  summary = report.Report()
  for file in args.files:
    summary.read_path(file)
  print(summary.markdown() if args.markdown else summary.text())
  empty = [f"{name}: the file is empty" for name in summary.empty_files
           if name in args.files]
  for problem in empty + summary.problems:
    print(f"warning: {text.plain(problem)}", file=sys.stderr)
  if args.max_lost is not None and summary.lost > args.max_lost:
    print(f"error: {summary.lost} skipped, but --max-lost={args.max_lost}",
          file=sys.stderr)
    return 1
  if args.max_lost is not None and summary.problems:
    raise errors.InputError(
        "--max-lost cannot pass on input that was not all read.")
  return 2 if summary.has_unread_path else 0
