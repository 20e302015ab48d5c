"""List the known GPUs, with their limits and cores."""

import argparse
import re
import textwrap

from jax_smem_util._src.common import text
from jax_smem_util._src.core import gpus


def add_arguments(parser: argparse.ArgumentParser) -> None:
  pass


def run(args: argparse.Namespace) -> int:
  table = [["arch", "bytes a block", "products (cores)"]]
  for arch, spec in gpus.SPECS.items():
    names = [_describe(product) for product in gpus.PRODUCTS
             if product.arch == arch] or ["(no product that we know of)"]
    # A NUL stands for each space that a line must not break at.
    words = ", ".join(name.replace(" ", "\0") for name in names)
    for i, line in enumerate(textwrap.wrap(words, 56)):
      head = ["", ""] if i else [arch, str(spec.smem)]
      table.append([*head, line.replace("\0", " ")])
  print(text.align(table, right=(1,)))
  print("\nAn architecture's first product stands for it. For a product that is"
        "\nlisted with no cores, that one's are used, and said to be a guess.")
  return 0


def _describe(product: gpus.Product) -> str:
  name = re.sub("^(NVIDIA|AMD) ", "", product.kind)
  return f"{name} ({product.cores})" if product.cores else name
