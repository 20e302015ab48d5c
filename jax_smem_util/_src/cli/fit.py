"""Show a kernel's need against each GPU's limit."""

import argparse
import dataclasses
import json

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.display import fit
from jax_smem_util._src.fitting import processes
from jax_smem_util._src.fitting import searches
from jax_smem_util._src.fitting import subjects

_DEFAULT_DEVICES = ("A100", "A10", "L4", "H100", "B200", "RTX PRO 6000",
                    "MI250", "MI300X", "MI355X", "RX 7900", "RX 9070")


def add_arguments(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  add("kernel", help=f"{', '.join(subjects.KNOWN)}, or module:function")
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
    devices.named_by_variable()  # A mistyped variable is an error now.
    gpus = list(map(devices.get_device, args.device or _DEFAULT_DEVICES))
    for gpu in gpus:
      gpu.known_limit()
  with processes.Sizer(args.kernel, args.arguments, args.estimate) as sizer:
    search = searches.Search(sizer, args.vary, is_for_json=args.json)
    rows = search.rows(gpus, is_quiet=args.estimate)
    if args.json:
      print(json.dumps([dataclasses.asdict(row) for row in rows], indent=2))
    else:
      common = search.common_row(gpus, rows)
      print(fit.describe(rows, common, is_chosen=bool(args.vary)))
  if search.has_crashed or all(row.has_erred for row in rows):
    return 2
  return int(args.check and not all(row.fits for row in rows))
