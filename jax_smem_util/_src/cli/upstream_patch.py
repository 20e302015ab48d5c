"""Write patches that add the decorators to a JAX tree."""

import argparse
import pathlib
import sys

from jax_smem_util._src.frozen import whole_core
from jax_smem_util._src.upstream import series


def add_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument("tree", type=pathlib.Path, metavar="JAX_CHECKOUT")
  add = parser.add_mutually_exclusive_group().add_argument
  add("--series", type=pathlib.Path, metavar="FOLDER",
      help="write small, numbered patches for `git am` to this folder; without"
      " it, one patch with the whole core is printed")
  add("--skips-only", action="store_true",
      help="leave the blocks and estimates out of that one patch")


def run(args: argparse.Namespace) -> int:
  if not args.series:
    patch = whole_core.make_patch(args.tree, skips_only=args.skips_only)
    sys.stdout.buffer.write(patch.encode())
    return 0
  patches, notes = series.make_series(args.tree)
  args.series.mkdir(parents=True, exist_ok=True)
  for name, patch in patches.items():
    (args.series / name).write_bytes(patch.encode())
    print(args.series / name)
  for note in notes:
    print(f"warning: {note}", file=sys.stderr)
  return 0
