"""Times the blocks that `fit` picks against the fastest that fit.

Needs a Hopper GPU, and a JAX with Pallas-Triton. Each kernel is searched down
from its largest blocks, under each limit. With `--shortlist` the stages vary
too, and the best of `fit`'s shortlist is scored. A missed target exits with 1.
"""

from collections.abc import Callable
import concurrent.futures
import dataclasses
import functools
import itertools
import logging
import multiprocessing
import os
import statistics
import sys
import time
import warnings

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as pltriton
import jax.numpy as jnp

import jax_smem_util as jsu
from jax_smem_util._src.fitting import searches

Array = jax.ShapeDtypeStruct
LIMITS = (232448, 166912, 101376)  # An H100's own, an A100's and an L4's.
SIZES = (256, 128, 64, 32)


def linear(x, *weights, block_m, block_n, block_k, warps, stages=3):
  """A product, gated by a second one if there are two weights."""
  (m, k), n = x.shape, weights[0].shape[1]

  def linear_kernel(x_ref, *refs):
    def step(i, totals):
      ks = pl.ds(i * block_k, block_k)
      x = x_ref[:, ks]
      return [total + jnp.dot(x, ref[ks, :], preferred_element_type="float32")
              for total, ref in zip(totals, refs)]

    zeros = [jnp.zeros((block_m, block_n), "float32")] * len(weights)
    value, *gates = jax.lax.fori_loop(0, k // block_k, step, zeros)
    for gate in gates:
      value *= jax.nn.sigmoid(gate)
    refs[-1][...] = value.astype(x.dtype)

  rows = pl.BlockSpec((block_m, k), lambda i, j: (i, 0))
  columns = pl.BlockSpec((k, block_n), lambda i, j: (0, j))
  return pl.pallas_call(
      linear_kernel, Array((m, n), x.dtype), grid=(m // block_m, n // block_n),
      in_specs=[rows, *[columns] * len(weights)],
      out_specs=pl.BlockSpec((block_m, block_n), lambda i, j: (i, j)),
      compiler_params=pltriton.CompilerParams(warps, stages))(x, *weights)


def logsumexp(x, words, *, block_rows, block_words, warps, stages=2):
  """The normalizer of a cross entropy, without its logits in memory."""
  (rows, depth), count = x.shape, len(words)

  def logsumexp_kernel(x_ref, words_ref, out_ref):
    x = x_ref[...]

    def step(i, state):
      most, total = state
      some = words_ref[pl.ds(i * block_words, block_words), :]
      logits = jnp.dot(x, some.T, preferred_element_type="float32")
      new = jnp.maximum(most, logits.max(1))
      added = jnp.exp(logits - new[:, None]).sum(1)
      return new, total * jnp.exp(most - new) + added

    start = jnp.full(block_rows, -1e30), jnp.zeros(block_rows)
    most, total = jax.lax.fori_loop(0, count // block_words, step, start)
    out_ref[...] = most + jnp.log(total)

  return pl.pallas_call(
      logsumexp_kernel, Array((rows,), "float32"), grid=(rows // block_rows,),
      in_specs=[pl.BlockSpec((block_rows, depth), lambda i: (i, 0)),
                pl.BlockSpec(words.shape, lambda i: (0, 0))],
      out_specs=pl.BlockSpec((block_rows,), lambda i: (i,)),
      compiler_params=pltriton.CompilerParams(warps, stages))(x, words)


def attention(q, k, v, *, block_q, block_k, warps, stages=2):
  from jax.experimental.pallas.ops.gpu import attention

  return attention.mha(q, k, v, None, causal=True, num_warps=warps,
                       num_stages=stages,
                       block_sizes=attention.BlockSizes(block_q, block_k))


def mosaic_matmul(x, y, *, tile_m, tile_n, tile_k=64, stages=3):
  from jax.experimental.pallas.ops.gpu import hopper_matmul_mgpu as hopper

  config = hopper.TuningConfig(tile_m, tile_n, tile_k, stages)
  return hopper.matmul(x, y, None, config)


def mosaic_attention(q, k, v, *, block_q, block_kv, stages=2):
  from jax.experimental.pallas.ops.gpu import attention_mgpu as hopper

  config = hopper.TuningConfig(block_q, block_kv, stages)
  return hopper.attention(q, k, v, config)


@dataclasses.dataclass
class Family:
  function: Callable
  arrays: list[Array]
  choices: dict[str, tuple[int, ...]]


def families() -> dict[str, Family]:
  return staged_families() if "--shortlist" in sys.argv else plain_families()


def staged_families() -> dict[str, Family]:
  found, four, six = {}, {"stages": (4, 3, 2)}, {"stages": (6, 5, 4, 3, 2)}
  for name, family in plain_families().items():
    if name.endswith("8 warps") or name == "Mosaic GPU attention":
      found[name] = dataclasses.replace(family, choices=family.choices | four)
  tiles = {"tile_m": SIZES[:3], "tile_n": SIZES[:3], "tile_k": SIZES[1:3]}
  for m, n, k in ((4096, 4096, 4096), (2048, 8192, 1024)):
    found[f"Mosaic GPU product, {m} x {n} x {k}"] = Family(
        mosaic_matmul, [Array((m, k), "float16"), Array((k, n), "float16")],
        tiles | six)
  return found


def plain_families() -> dict[str, Family]:
  square = Array((4096, 4096), "bfloat16")
  tiles = {"block_m": SIZES[:3], "block_n": SIZES[:3], "block_k": SIZES[1:]}
  found = {}
  for warps in (4, 8):
    def add(name, function, arrays, choices, warps=warps):
      found[f"{name}, {warps} warps"] = Family(
          functools.partial(function, warps=warps), arrays, choices)

    add("product", linear, [square] * 2, tiles)
    add("gated product", linear, [square] * 3, tiles)
    add("logsumexp", logsumexp,
        [Array((rows, 128), "bfloat16") for rows in (65536, 8192)],
        {"block_rows": SIZES, "block_words": SIZES})
    add("causal attention", attention, [Array((4, 4096, 8, 64), "float16")] * 3,
        {"block_q": SIZES, "block_k": SIZES})
  found["Mosaic GPU product"] = Family(
      mosaic_matmul, [square] * 2, {"tile_m": SIZES[:3], "tile_n": SIZES[:3]})
  found["Mosaic GPU attention"] = Family(
      mosaic_attention, [Array((4, 4096, 8, 64), "float16")] * 3,
      {"block_q": SIZES[1:3], "block_kv": SIZES[:3]})
  return found


def quieten() -> None:
  warnings.simplefilter("ignore")
  logging.disable(logging.WARNING)


def measure(name: str, blocks: dict[str, int]) -> jsu.Measurement:
  family = families()[name]
  return jsu.measure(family.function, *family.arrays, device="H100", **blocks)


def try_to_measure(name: str, blocks: dict[str, int]) -> jsu.Measurement | None:
  try:
    return measure(name, blocks)
  except (jsu.KernelError, ValueError):
    return None


def seconds(compiled: Callable, args: list[jax.Array]) -> float:
  times = []
  for _ in range(4):
    start = time.perf_counter()
    jax.block_until_ready([compiled(*args) for _ in range(20)])
    times.append(time.perf_counter() - start)
  return min(times)


@dataclasses.dataclass
class Timed:
  """One family's candidates. It answers `fit`'s search from what it holds."""

  name: str
  choices: dict[str, tuple[int, ...]]
  sizes: dict[tuple[int, ...], jsu.Measurement]  # By their values, in order.
  seconds: dict[tuple[int, ...], float]  # Of those that fit an H100.
  is_known = False

  def numbers(self, gpu: jsu.Device) -> dict[str, int]:
    return {name: sizes[0] for name, sizes in self.choices.items()}

  def arguments(self, gpu: jsu.Device, changes: dict[str, int]):
    return self.numbers(gpu) | changes, []

  def size(self, gpu: jsu.Device, changes: dict[str, int]) -> jsu.Measurement:
    values = tuple((self.numbers(gpu) | changes).values())
    if values not in self.sizes:
      raise jsu.KernelError("It is refused, or is not among the choices.")
    return dataclasses.replace(self.sizes[values], device=gpu)


def time_all() -> list[Timed]:
  cases = [(name, dict(zip(family.choices, sizes)))
           for name, family in families().items()
           for sizes in itertools.product(*family.choices.values())]
  os.environ["JAX_PLATFORMS"] = "cpu"  # For the pool alone.
  with concurrent.futures.ProcessPoolExecutor(
      None, multiprocessing.get_context("spawn"), quieten) as pool:
    sizes = list(pool.map(try_to_measure, *zip(*cases)))

  found = {name: Timed(name, family.choices, {}, {})
           for name, family in families().items()}
  with concurrent.futures.ThreadPoolExecutor() as pool:
    programs = {}
    for (name, blocks), size in zip(cases, sizes):
      values, family = tuple(blocks.values()), families()[name]
      if size:
        found[name].sizes[values] = size
      if size and size.fits:
        function = jax.jit(functools.partial(family.function, **blocks))
        programs[name, values] = pool.submit(
            function.lower(*family.arrays).compile)
  for name, family in families().items():
    args = [jax.random.normal(jax.random.key(i), array.shape, array.dtype)
            for i, array in enumerate(family.arrays)]
    found[name].seconds = {
        values: seconds(program.result(), args)
        for (its_name, values), program in programs.items() if its_name == name}
  return list(found.values())


def score(found: list[Timed]) -> dict[str, list[float]]:
  """Prints and returns the time of each choice over that of the fastest."""
  ratios = {"largest": [], "recommended": [], "shortlist": []}
  print(f"| kernel | limit | {' | '.join(ratios)} |\n" + "| --- " * 5 + "|")
  for timed, limit in itertools.product(found, LIMITS):
    gpu = dataclasses.replace(jsu.get_device("H100"), smem_limit=limit)
    [row] = searches.Search(timed, [], is_for_json=True).rows([gpu], True)
    if not row.shortlist:
      continue
    best = min(spent for values, spent in timed.seconds.items()
               if timed.sizes[values].bytes <= limit)
    largest = timed.numbers(gpu) | row.largest_blocks
    choices = [largest], [row.arguments], row.shortlist
    for kind, chosen in zip(ratios, choices):
      spent = min(timed.seconds[tuple(blocks.values())] for blocks in chosen)
      ratios[kind].append(spent / best)
    cells = " | ".join(f"{listed[-1]:.2f}" for listed in ratios.values())
    print(f"| {timed.name} | {limit} | {cells} |")
  for kind, listed in ratios.items():
    print(f"{kind}: geometric mean {statistics.geometric_mean(listed):.3f},"
          f" worst {max(listed):.2f}, of {len(listed)} searches")
  return ratios


def main() -> int:
  quieten()
  ratios = score(time_all())
  if "--shortlist" in sys.argv:
    return int(statistics.geometric_mean(ratios["shortlist"]) > 1.02)
  mean = statistics.geometric_mean(ratios["recommended"])
  return int(mean > 1.2 or max(ratios["recommended"]) > 2)


if __name__ == "__main__":
  sys.exit(main())
