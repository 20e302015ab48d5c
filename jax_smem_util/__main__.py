"""The command line: python -m jax_smem_util COMMAND."""

import argparse
import dataclasses
import io
import json
import os
import pathlib
import re
import runpy
import sys
import textwrap
from typing import Any
import unittest

from jax_smem_util._src.cli import fit_table
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import gpus
from jax_smem_util._src.records import record
from jax_smem_util._src.records import report
from jax_smem_util._src.simulation import activation
from jax_smem_util._src.upstream import whole_core


def _devices(args: argparse.Namespace) -> int:
  table = [["arch", "bytes a block", "products"]]
  for arch, limit in gpus.LIMITS.items():
    # A NUL stands for each space that a line must not break at.
    names = [re.sub("^(NVIDIA|AMD) ", "", kind).replace(" ", "\0")
             for kind, its_arch in gpus.PRODUCTS.items() if its_arch == arch]
    for i, line in enumerate(textwrap.wrap(", ".join(names), 56) or [""]):
      head = ["", ""] if i else [arch, str(limit)]
      table.append([*head, line.replace("\0", " ")])
  print(fit_table.align(table, right=(1,)))
  return 0


def _fit(args: argparse.Namespace) -> int:
  targets = [devices.get_device(name)
             for name in args.device or fit_table.DEFAULT_DEVICES]
  rows = fit_table.rows(args.kernel, args.arguments, targets, args.estimate)
  if args.json:
    print(json.dumps([dataclasses.asdict(row) for row in rows], indent=2))
  else:
    print(fit_table.format_rows(rows))
  if all(row.error for row in rows):
    return 2
  return int(args.check and not all(row.fits for row in rows))


def _report(args: argparse.Namespace) -> int:
  summary = report.Report()
  missing = False
  for file in args.files:
    try:
      summary.read(file, pathlib.Path(file).read_bytes())
    except OSError as error:
      summary.problems.append(f"{file}: {error.strerror}")
      missing = True
  print(summary.markdown() if args.markdown else summary.text())
  for problem in summary.problems:
    print(f"warning: {problem}", file=sys.stderr)
  if args.max_lost is not None and summary.lost > args.max_lost:
    print(f"error: {summary.lost} skipped, but --max-lost={args.max_lost}",
          file=sys.stderr)
    return 1
  return 2 if missing else 0


def _prepare_run(args: argparse.Namespace) -> int:
  if not os.path.isfile(args.file):
    raise ValueError(f"{args.file} is not a file.")
  if args.device is not None:
    if cause := activation.why_unchecked(devices.get_device(args.device)):
      raise ValueError(f"--device={args.device} cannot check kernels. {cause}")
    os.environ[devices.DEVICE_VARIABLE] = args.device
  if args.report:
    os.environ[record.REPORT_VARIABLE] = args.report
  record.start()
  activation.start()
  return 0


def _run(file: str, arguments: list[str]) -> None:
  """Runs `file` as `python file` would, and records its own skips too."""
  add_skip = unittest.TestResult.addSkip

  def add_and_note_skip(self: Any, test: Any, reason: str) -> None:
    record.note_skip(sys.exception())
    add_skip(self, test, reason)

  unittest.TestResult.addSkip = add_and_note_skip  # type: ignore[method-assign]
  sys.argv = [file, *arguments]
  sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
  runpy.run_path(file, run_name="__main__")


def _upstream_patch(args: argparse.Namespace) -> int:
  patch = whole_core.make_patch(args.tree, skips_only=args.skips_only)
  sys.stdout.buffer.write(patch.encode())
  return 0


def _count(text: str) -> int:
  if not text.isdigit():
    raise argparse.ArgumentTypeError(f"{text!r} is not a count, such as 0 or 5")
  return int(text)


def _parser() -> argparse.ArgumentParser:
  parser = argparse.ArgumentParser(
      "python -m jax_smem_util",
      description="Pallas kernels against the shared memory of other GPUs.")
  commands = parser.add_subparsers(required=True, metavar="COMMAND")

  def command(name: str, function: Any, text: str) -> Any:
    subparser = commands.add_parser(name, help=text, description=text)
    subparser.set_defaults(function=function)
    return subparser.add_argument

  command("devices", _devices, "List the known GPUs and their limits.")

  add = command("fit", _fit, "Show a kernel's need against each GPU's limit.")
  add("kernel", help=f"{', '.join(fit_table.KERNELS)}, or module:function")
  add("arguments", nargs="*", metavar="[NAME=]VALUE",
      help="such as block_q=128, dtype=float16, or an array: 'float16[512,64]'")
  add("--device", action="append", help="a GPU; may be repeated")
  add("--estimate", action="store_true", help="do not use the compilers")
  add("--json", action="store_true", help="print JSON")
  add("--check", action="store_true", help="exit with 1 unless all rows fit")

  add = command("run", _prepare_run, "Run a test file as another GPU would.")
  add("--device", help="the GPU to simulate (default: JAX_SMEM_DEVICE)")
  add("--report", metavar="FILE", help="the record (default: JAX_SMEM_REPORT)")
  add("file", help="a Python file")
  add("arguments", nargs=argparse.REMAINDER, help="the file's own arguments")

  add = command("report", _report, "Sum up records of skips and shrinks.")
  add("files", nargs="+", metavar="FILE")
  add("--markdown", action="store_true", help="print Markdown")
  add("--max-lost", type=_count, metavar="N",
      help="exit with 1 if more than N tests were skipped")

  add = command("upstream-patch", _upstream_patch,
                "Print a patch that adds the core to a JAX tree.")
  add("tree", type=pathlib.Path, metavar="JAX_CHECKOUT")
  add("--skips-only", action="store_true", help="leave out the blocks")
  return parser


def main(argv: list[str] | None = None) -> int:
  parser = _parser()
  args, rest = parser.parse_known_args(argv)
  if args.function is _fit and not any(word.startswith("-") for word in rest):
    args.arguments += rest  # argparse stops collecting them at the first flag.
  elif rest:
    parser.error(f"unrecognized arguments: {' '.join(rest)}")
  try:
    status = args.function(args)
  except (ValueError, TypeError, OSError) as error:
    print(f"error: {error}", file=sys.stderr)
    return 2
  if args.function is _prepare_run:  # Its errors keep their tracebacks.
    _run(args.file, args.arguments)
  return status


if __name__ == "__main__":
  if isinstance(sys.stdout, io.TextIOWrapper):  # For an ASCII terminal.
    sys.stdout.reconfigure(errors="backslashreplace")
  sys.exit(main())
