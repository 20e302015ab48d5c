"""List the known GPUs, with their limits and cores."""

import argparse
import re
import textwrap

from jax_smem_util._src.core import gpus
from jax_smem_util._src.records import text


def add_arguments(parser: argparse.ArgumentParser) -> None:
  pass


def run(args: argparse.Namespace) -> int:
  table = [["arch", "bytes a block", "products (cores)"]]
  for arch, limit in gpus.LIMITS.items():
    names = [re.sub("^(NVIDIA|AMD) ", "", kind)
             + (f" ({gpus.CORES[kind]})" if kind in gpus.CORES else "")
             for kind, its_arch in gpus.PRODUCTS.items() if its_arch == arch]
    # A NUL stands for each space that a line must not break at.
    words = ", ".join(name.replace(" ", "\0") for name in names)
    for i, line in enumerate(textwrap.wrap(words, 56)):
      head = ["", ""] if i else [arch, str(limit)]
      table.append([*head, line.replace("\0", " ")])
  print(text.align(table, right=(1,)))
  print("\nAn architecture's first product stands for it, and lends its number"
        "\nof cores to any product that is listed without one.")
  return 0
