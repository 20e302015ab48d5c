"""Print the series of patches that adds the decorators to a JAX tree."""

import argparse
import pathlib
import sys

from jax_smem_util._src.upstream import series


def add_arguments(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  add("tree", type=pathlib.Path, metavar="JAX_CHECKOUT")
  add("--series", type=pathlib.Path, metavar="FOLDER",
      help="write each patch to a numbered file in this folder")


def run(args: argparse.Namespace) -> int:
  patches, notes = series.make_series(args.tree)
  if args.series:
    args.series.mkdir(parents=True, exist_ok=True)
    for name, patch in patches.items():
      (args.series / name).write_bytes(patch.encode())
      print(args.series / name)
  else:
    sys.stdout.buffer.write("\n".join(patches.values()).encode())
  for note in notes:
    print(f"warning: {note}", file=sys.stderr)
  return 0
