"""Compares `measure` with the profiler's figure for each real launch.

Needs a Hopper GPU and jax-triton. Run from the repository's root, with
PYTHONPATH=tests. Exits with 1 on any difference.
"""

import argparse
from collections.abc import Iterator
import functools
import itertools
import pathlib
import random
import re
import sys
import tempfile

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.experimental.pallas.ops.gpu import attention_mgpu
from jax.experimental.pallas.ops.gpu import layer_norm
from jax.experimental.pallas.ops.gpu import rms_norm
from jax.experimental.pallas.ops.gpu import softmax
import jax.numpy as jnp
import programs
import sweep
import triton_programs

import jax_smem_util as jsu
from jax_smem_util._src.fitting import known_kernels

Array = jax.ShapeDtypeStruct


def pipeline(rows: int, steps: int) -> known_kernels.Program:
  def pipeline_kernel(x_ref, out_ref):
    def step(_, x_smem, out_smem):
      out_smem[...] = x_smem[...] + 1

    spec = pl.BlockSpec((rows, 128), lambda i: (i, 0))
    plgpu.emit_pipeline(step, grid=(8,), in_specs=[spec], out_specs=[spec],
                        max_concurrent_steps=steps)(x_ref, out_ref)

  x = Array((8 * rows, 128), jnp.float32)
  return programs.mosaic_call(pipeline_kernel, x), (x,)


def in_pallas() -> Iterator[tuple[str, known_kernels.Program]]:
  rng = random.Random(0)
  for kernel in sweep.SPACES:
    for _ in range(30):
      case, hidden = sweep.draw(kernel, rng)
      yield "triton", known_kernels.PROGRAMS[kernel](**case, **hidden)
  for size in (64, 128):
    for function in (jnp.exp, jnp.transpose, jnp.sum, lambda x: x.max(0),
                     lambda x: jnp.cumsum(x, 0), lambda x: x - x.mean(1)):
      yield "triton", programs.mapped(function, (size, size))
  for width in (256, 4096):
    x, w = Array((2, 16, width), jnp.float32), Array((width,), jnp.float32)
    yield "triton", (softmax.softmax, (x,))
    for norm in (layer_norm.layer_norm, rms_norm.rms_norm):
      yield "triton", (jax.grad(lambda *a, f=norm: f(*a).sum(), (0, 1)),
                       (x, w, w))
  for rows in (1, 7, 64, 200, 256):
    yield "mosaic", programs.mosaic_scratch(rows)
    yield "mosaic", programs.mosaic_copy(rows)
  for size in (64, 128, 256):
    yield "mosaic", programs.mosaic_wgmma(size)
    for steps in (1, 2, 4):
      yield "mosaic", pipeline(size // 8, steps)
  for head_dim in (64, 128):
    for block_kv in (64, 128):
      config = attention_mgpu.TuningConfig(
          block_q=64, block_kv=block_kv, max_concurrent_steps=2)
      x = Array((1, 1024, 2, head_dim), jnp.float16)
      yield "mosaic", (
          functools.partial(attention_mgpu.attention, config=config), (x, x, x))


def exported(program: known_kernels.Program) -> known_kernels.Program:
  fn, args = program
  checks = map(jax.export.DisabledSafetyCheck.custom_call, (
      "__gpu$xla.gpu.triton", "mosaic_gpu_v2", "triton_kernel_call_ffi"))
  return jax.export.export(
      jax.jit(fn), disabled_checks=list(checks))(*args).call, args


def beyond_pallas() -> Iterator[tuple[str, known_kernels.Program]]:
  for size, block, stages, dtype in itertools.product(
      (64, 128), (32, 256), (1, 3), ("float16", "float32")):
    yield "jax-triton", triton_programs.matmul(
        size=size, dtype=dtype, BLOCK_K=block, num_stages=stages)
  for warps, block in itertools.product((2, 8), (16, 64, 128)):
    yield "jax-triton", triton_programs.matmul(BLOCK_K=block, num_warps=warps)
  for block in (32, 64):
    yield "heuristic", triton_programs.with_heuristic(lambda _, b=block: b)
  for blocks in ((32, 64), (16, 128, 256), (256, 512)):
    yield "autotuned", triton_programs.autotuned(*blocks)
  for size in (512, 2048, 8192, 32768, 65536):
    yield "gluon", triton_programs.staging(size)
  for rows in (1, 8, 64, 200, 452, 512):
    yield "mosaic-low-level", programs.mosaic_low_level(rows)
  for block in (32, 64, 128, 256):
    yield "exported", exported(programs.matmul(block))
    if block < 256:  # jaxlib words an overflow otherwise the second time.
      yield "exported", exported(triton_programs.matmul(BLOCK_K=block))
    yield "exported-mosaic", exported(programs.mosaic_copy(block))


def launches(fn, args) -> list[tuple[str, tuple[int, int]]]:
  """Runs `fn`; returns each launch's name, and static and dynamic bytes."""
  arrays = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), args)
  compiled = jax.jit(fn).lower(*arrays).compile(
      {"xla_gpu_enable_command_buffer": ""})
  with tempfile.TemporaryDirectory() as folder:
    with jax.profiler.trace(folder):
      jax.block_until_ready(compiled(*arrays))
    [file] = pathlib.Path(folder).rglob("*.xplane.pb")
    profile = jax.profiler.ProfileData.from_file(str(file))
  found = []
  for plane in profile.planes:
    for event in (e for line in plane.lines for e in line.events):
      details = str(dict(event.stats).get("kernel_details", ""))
      if m := re.search(r"static_shared:(\d+) dynamic_shared:(\d+)", details):
        found.append((event.name, (int(m[1]), int(m[2]))))
  return found


def wording(error: Exception) -> tuple[type, str]:
  """An error at launch ends with its executable's name, which ours lacks."""
  return type(error), re.split(r"\n| \[executable_name", str(error))[0]


def failure(fn, args) -> tuple[type, str] | None:
  try:
    launches(fn, args)
  except Exception as error:
    return wording(error)
  return None


def main() -> int:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("--shard", type=int, default=0)
  parser.add_argument("--shards", type=int, default=1)
  parser.add_argument("--beyond-pallas", action="store_true",
                      help="jax-triton, low-level Mosaic GPU and exports")
  args = parser.parse_args()
  chosen = list(beyond_pallas() if args.beyond_pallas else in_pallas())
  letters = lambda name: re.sub(r"[\W_]", "", name)
  wrong = 0
  for backend, (fn, arrays) in chosen[args.shard::args.shards]:
    measured = jsu.measure(fn, *arrays)
    try:
      real = launches(fn, arrays)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
      if not (overflow := jsu.parse_smem_error(error)):
        raise
      sizes = [kernel.bytes for kernel in measured.kernels]
      with jsu.simulate_device(jax.devices()[0]):
        words = failure(fn, arrays)
      same = (not measured.fits and overflow.requested in (*sizes, None)
              and words == wording(error))
      print("equal" if same else "DIFFERENT", backend, "overflow", sizes,
            "" if same else (error, words), flush=True)
      wrong += not same
      continue
    for kernel in measured.kernels:
      sizes = [n for name, n in real if letters(kernel.name) in letters(name)]
      static = int(backend in ("mosaic", "exported-mosaic"))
      if backend == "autotuned":  # It tries each configuration that fits.
        sizes = sorted(sizes)[-1:]
      same = set(sizes) == {(static, kernel.bytes)}
      print("equal" if same else "DIFFERENT", backend, kernel.name,
            kernel.bytes, sizes or real, flush=True)
      wrong += not same
  return int(wrong > 0)


if __name__ == "__main__":
  sys.exit(main())
