"""Scores the five estimates against the compilers, on seeded random cases.

Exits with 1 if a target is missed.
"""

import argparse
import collections
import random
import sys

import jax
import numpy as np

import jax_smem_util as jsu
from jax_smem_util._src.fitting import known_kernels

ARCHS = "sm_80 sm_89 sm_90 sm_100 sm_120 gfx90a gfx942 gfx950 gfx1201".split()
BLOCKS = (16, 32, 64, 128, 256)
HEAD_DIMS = (32, 64, 72, 128, 256)
FLOATS = ("float32", "float16", "bfloat16")
FLAGS = (False, True)
STAGES = (1, 2, 3, 4)
SPACES = {
    "dot": dict(m=BLOCKS, n=BLOCKS, k=BLOCKS, dtype=(*FLOATS, "int8"),
                trans_lhs=FLAGS, trans_rhs=FLAGS),
    "matmul": dict(block_m=BLOCKS, block_n=BLOCKS, block_k=BLOCKS,
                   dtype=(*FLOATS, "int8"), num_warps=(4, 8),
                   num_stages=STAGES),
    "attention_forward": dict(block_q=BLOCKS, block_k=BLOCKS,
                              head_dim=HEAD_DIMS, dtype=FLOATS, causal=FLAGS,
                              segment_ids=FLAGS, num_stages=STAGES),
    "attention_backward": dict(block_q_dkv=BLOCKS, block_kv_dkv=BLOCKS,
                               block_kv_dq=BLOCKS, head_dim=HEAD_DIMS,
                               dtype=FLOATS, causal=FLAGS, segment_ids=FLAGS),
    "paged_attention": dict(block_h=BLOCKS[:4], page_size=(16, 32, 64),
                            pages_per_compute_block=(1, 2, 4, 8),
                            head_dim=(32, 64, 128, 256), dtype=FLOATS),
}
# Column, its value for arrays of estimates, needs and limits, and its target.
SCORES = (
    ('says "fits" wrongly', lambda e, n, x: np.mean((e <= x) & (x < n)), 0),
    ('says "does not fit" wrongly',
     lambda e, n, x: np.mean((n <= x) & (x < e)), 0.015),
    ("below the need", lambda e, n, x: np.mean(e < n), 0.01),
    ("estimate / need, p95",
     lambda e, n, x: np.percentile(e / np.maximum(n, 1), 95), 1.25),
)


def draw(kernel: str, rng: random.Random) -> tuple[dict, dict]:
  """Returns an estimate's arguments, and those that only the kernel knows."""
  case = {name: rng.choice(values) for name, values in SPACES[kernel].items()}
  if kernel == "attention_backward":
    case["block_q_dq"] = case["block_kv_dkv"]
  if kernel in ("dot", "matmul") and case["dtype"] in FLOATS:
    return case, {"out_dtype": rng.choice(("float32", case["dtype"]))}
  return case, {}


def main() -> int:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("--cases", type=int, default=40,
                      help="for each kernel and architecture")
  parser.add_argument("--seed", default="0")
  parser.add_argument("--archs", nargs="+", default=ARCHS)
  args = parser.parse_args()

  results, refused = collections.defaultdict(list), 0
  for arch in args.archs:
    limit = jsu.get_device(arch).smem_limit
    for kernel in SPACES:
      print(arch, kernel, file=sys.stderr, flush=True)
      rng = random.Random(f"{args.seed} {arch} {kernel}")
      for _ in range(args.cases):
        case, hidden = draw(kernel, rng)
        try:
          need = known_kernels.measure(kernel, arch, **case, **hidden).bytes
        except jsu.KernelError as error:
          print(f"  refused: {case}: {error}"[:300], file=sys.stderr)
          refused += 1
          continue
        guess = getattr(jsu.estimate, kernel)(device=arch, **case)
        if guess < need:
          print(f"  too low: {case}: {guess} < {need}", file=sys.stderr)
        for group in (kernel, arch, "all"):
          results[group].append((guess, need, limit))
      jax.clear_caches()

  print(f"JAX {jax.__version__}, seed {args.seed}, {refused} cases refused by"
        " the compiler\n")
  print("| | cases |", " | ".join(name for name, _, _ in SCORES), "|")
  print("|" + " --- |" * (2 + len(SCORES)))
  for group in (*SPACES, *args.archs, "all"):
    scores = [score(*np.transpose(results[group])) for _, score, _ in SCORES]
    cells = [f"{share:.1%}" for share in scores[:-1]] + [f"{scores[-1]:.2f}"]
    print(f"| {group} | {len(results[group])} |", " | ".join(cells), "|")
  return int(any(s > target for s, (_, _, target) in zip(scores, SCORES)))


if __name__ == "__main__":
  sys.exit(main())
