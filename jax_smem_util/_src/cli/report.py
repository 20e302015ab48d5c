"""Sum up records of skips and shrinks."""

import argparse
import sys

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import text
from jax_smem_util._src.display import report
from jax_smem_util._src.results import reading


def _count(word: str) -> int:
  if not word.isdecimal():
    raise argparse.ArgumentTypeError(f"{word!r} is not a count, such as 0 or 5")
  return int(word)


def add_arguments(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  add("files", nargs="+", metavar="FILE",
      help="a record or a kernel list, or a folder or archive that holds some")
  add("--markdown", action="store_true", help="print Markdown")
  add("--max-lost", type=_count, metavar="N",
      help="exit with 1 if more than N tests were skipped")


def run(args: argparse.Namespace) -> int:
  read = reading.Reader()
  for file in args.files:
    read.read_path(file)
  print(report.as_markdown(read) if args.markdown else report.as_text(read))
  empty = [f"{name}: the file is empty" for name in read.empty_files
           if name in args.files]
  for problem in empty + read.problems:
    print(f"warning: {text.plain(problem)}", file=sys.stderr)
  if args.max_lost is None:
    return 2 if read.has_unread_path else 0

  lost = {(entry["device"], entry["test"]) for entry in read.outcomes
          if entry["outcome"] == "skipped"}
  if len(lost) > args.max_lost:
    print(f"error: {len(lost)} skipped, but --max-lost={args.max_lost}",
          file=sys.stderr)
    return 1
  if read.problems:
    raise errors.InputError(
        "--max-lost cannot pass on input that was not all read.")
  if not (read.outcomes or read.empty_files):
    raise errors.InputError("--max-lost needs a record, not a kernel list.")
  return 0
