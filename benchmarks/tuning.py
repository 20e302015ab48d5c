"""Times the blocks that `fit_blocks` picks against the fastest that fit.

Needs a Hopper GPU, and a JAX with Pallas-Triton. Each kernel is searched down
from its largest blocks, under each limit. Exits with 1 if a target is missed.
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

Array = jax.ShapeDtypeStruct
LIMITS = (232448, 166912, 101376)  # An H100's own, an A100's and an L4's.
SIZES = (256, 128, 64, 32)


def linear(x, *weights, block_m, block_n, block_k, warps):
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
      compiler_params=pltriton.CompilerParams(warps, 3))(x, *weights)


def logsumexp(x, words, *, block_rows, block_words, warps):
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
      compiler_params=pltriton.CompilerParams(warps, 2))(x, words)


def attention(q, k, v, *, block_q, block_k, warps):
  from jax.experimental.pallas.ops.gpu import attention

  return attention.mha(q, k, v, None, causal=True, num_warps=warps,
                       block_sizes=attention.BlockSizes(block_q, block_k))


def mosaic_matmul(x, y, *, tile_m, tile_n):
  from jax.experimental.pallas.ops.gpu import hopper_matmul_mgpu as hopper

  return hopper.matmul(x, y, None, hopper.TuningConfig(tile_m, tile_n, 64, 3))


def mosaic_attention(q, k, v, *, block_q, block_kv):
  from jax.experimental.pallas.ops.gpu import attention_mgpu as hopper

  return hopper.attention(q, k, v, hopper.TuningConfig(block_q, block_kv, 2))


@dataclasses.dataclass
class Family:
  function: Callable
  arrays: list[Array]
  choices: dict[str, tuple[int, ...]]


def families() -> dict[str, Family]:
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


def need(name: str, blocks: dict[str, int]) -> int | None:
  try:
    return measure(name, blocks).bytes
  except (jsu.KernelError, ValueError):
    return None


def seconds(compiled: Callable, args: list[jax.Array]) -> float:
  times = []
  for _ in range(4):
    start = time.perf_counter()
    jax.block_until_ready([compiled(*args) for _ in range(20)])
    times.append(time.perf_counter() - start)
  return min(times)


def main() -> int:
  quieten()
  cases = [(name, dict(zip(family.choices, sizes)))
           for name, family in families().items()
           for sizes in itertools.product(*family.choices.values())]
  os.environ["JAX_PLATFORMS"] = "cpu"  # For the pool, which fills the cache.
  with concurrent.futures.ProcessPoolExecutor(
      None, multiprocessing.get_context("spawn"), quieten) as pool:
    needs = list(pool.map(need, *zip(*cases)))
  fitting = [(name, blocks, size) for (name, blocks), size in zip(cases, needs)
             if size is not None and size <= LIMITS[0]]
  lowered = [jax.jit(functools.partial(families()[name].function, **blocks))
             .lower(*families()[name].arrays) for name, blocks, _ in fitting]
  with concurrent.futures.ThreadPoolExecutor() as pool:
    programs = list(pool.map(lambda each: each.compile(), lowered))

  ratios = {False: [], True: []}
  print("| kernel | limit | largest | avoid_spills |\n" + "| --- " * 4 + "|")
  for name, family in families().items():
    args = [jax.random.normal(jax.random.key(i), each.shape, each.dtype)
            for i, each in enumerate(family.arrays)]
    timed = [(blocks, size, seconds(program, args))
             for (its_name, blocks, size), program in zip(fitting, programs)
             if its_name == name]
    for limit in LIMITS:
      times = {tuple(blocks.values()): spent
               for blocks, size, spent in timed if size <= limit}
      if not times:
        continue
      gpu = dataclasses.replace(jsu.get_device("H100"), smem_limit=limit)
      for avoid_spills, found in ratios.items():
        chosen = jsu.fit_blocks(
            {block: sizes[0] for block, sizes in family.choices.items()},
            lambda device, name=name, **blocks: measure(name, blocks),
            device=gpu, choices=family.choices, avoid_spills=avoid_spills)
        found.append(times[tuple(chosen.values())] / min(times.values()))
      print(f"| {name} | {limit} | {ratios[False][-1]:.2f} |"
            f" {ratios[True][-1]:.2f} |", flush=True)

  for avoid_spills, found in ratios.items():
    print(f"{avoid_spills=}: geometric mean"
          f" {statistics.geometric_mean(found):.2f}, worst {max(found):.2f}, of"
          f" {len(found)} searches")
  mean = statistics.geometric_mean(ratios[True])
  return int(mean > 1.2 or max(ratios[True]) > 2)


if __name__ == "__main__":
  sys.exit(main())
