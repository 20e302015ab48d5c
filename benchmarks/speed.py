"""Times the library against baselines in the same run, and prints the ratios.

Needs the [cuda] extra and a JAX with Triton attention. One row needs jax-triton
too. Run it on an idle machine, from the repository's root.
"""

from collections.abc import Callable
import gc
import importlib.util
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import unittest

import jax
from jax.experimental import topologies
import numpy as np

import jax_smem_util as jsu
from jax_smem_util._src.fitting import known_kernels
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.toolchain import xla

CASE = dict(block_q=128, block_k=64, head_dim=128, dtype="float16")
IMPORTS = """
import time
start = time.perf_counter()
import jax, absl.testing.absltest
middle = time.perf_counter()
import jax_smem_util
print((time.perf_counter() - middle) / (middle - start))
"""


def python(*args: str, **variables: str) -> str:
  return subprocess.run(
      [sys.executable, *args], env=os.environ | variables, check=True,
      capture_output=True, text=True).stdout


def seconds(function: Callable[[], object]) -> float:
  start = time.perf_counter()
  function()
  return time.perf_counter() - start


def each(function: Callable[[], object]) -> float:
  return min(timeit.repeat(function, number=2000, repeat=15)) / 2000


def compile_in_process(fn: Callable, args: tuple) -> None:
  """One compile of the whole function, with no worker and no cache."""
  jax.devices()
  config = xla.target_config("sm_89", launches.spec_of(jsu.get_device("L4")))
  gpus = topologies.get_topology_desc(
      platform="cuda", target_config=config, topology="1x1x1").devices
  on_gpu = jax.sharding.SingleDeviceSharding(gpus[0])
  l4 = jax.sharding.AbstractDevice("NVIDIA L4", None, "cuda")
  try:
    with jax.sharding.use_abstract_mesh(
        jax.sharding.AbstractMesh((), (), abstract_device=l4)):
      jax.jit(fn, out_shardings=on_gpu).lower(*args).compile()
  except jax.errors.JaxRuntimeError as error:
    if not jsu.parse_smem_error(error):
      raise


def child(name: str) -> None:
  """Prints the time of a process's first kernel, and of eight others."""
  step = {"measure": lambda fn, args: jsu.measure(fn, *args, device="L4"),
          "trace": lambda fn, args: jax.make_jaxpr(fn)(*args),
          "compile": compile_in_process}[name]
  programs = [known_kernels.attention_forward(**CASE)] + [
      known_kernels.attention_forward(q, k, 64, "float16")
      for q in (32, 64) for k in (16, 32, 64, 128)]
  gc.collect()  # Or the imports' garbage is billed to whichever step meets it.
  first, *rest = (seconds(lambda p=p: step(*p)) for p in programs)
  print(first, sum(rest))


def in_new_processes(name: str, cache: str | None = None) -> np.ndarray:
  times = []
  for _ in range(7):
    with tempfile.TemporaryDirectory() as empty:
      out = python(__file__, name, JAX_SMEM_CACHE_DIR=cache or empty)
    times.append([float(word) for word in out.split()])
  return np.median(times, axis=0)


def decorator_ratio(skip: Callable) -> float:
  def by_hand() -> None:
    kind = jax.devices()[0].device_kind
    try:
      pass
    except RuntimeError as error:
      if "RTX" in kind and "Shared memory" in str(error):
        raise unittest.SkipTest(kind) from error
      raise

  return each(skip("RTX")(lambda: None)) / each(by_hand)


def estimate_ratio() -> float:
  """The worst of the five kernels, each at its middle size."""
  ratios = []
  for kernel, sizes in {
      "dot": (64, 64, 64), "matmul": (64, 64, 64),
      "attention_forward": (64, 64, 64), "attention_backward": (64,) * 5,
      "paged_attention": (16, 4, 16, 64)}.items():
    program = known_kernels.PROGRAMS[kernel]
    case = dict(zip(program.__code__.co_varnames, (*sizes, "float16")))
    compiling = seconds(
        lambda: compile_in_process(*program(**case)))  # noqa: B023
    estimate = getattr(jsu.estimate, kernel)
    ratios.append(
        each(lambda: estimate(device="L4", **case)) / compiling)  # noqa: B023
  return max(ratios)


def suite_ratio() -> float:
  """The examples in which nothing shrinks, as an A100 and just interpreted."""
  def run(device: str) -> float:
    others = "head_dim_256 or forward2 or decode1 or dot6 or mosaic"
    others += " or jax_triton"
    return seconds(lambda: python(
        "-m", "pytest", "examples", f"-k=not ({others})",
        JAX_SMEM_DEVICE=device))

  run("A100")  # Warms the cache.
  return statistics.median(run("A100") / run("") for _ in range(3))


def memory_growth() -> tuple[float, float]:
  """This process's and the worker's memory after 1,000 kernels, against 200."""
  def megabytes(pid: int) -> int:
    with open(f"/proc/{pid}/status") as status:
      return int(re.findall(r"RssAnon:\s*(\d+)", status.read())[0]) // 1024

  sizes = []
  for i in range(1, 1001):
    def kernel(x_ref, out_ref, i=i):
      out_ref[...] = x_ref[...].T + i

    x = jax.ShapeDtypeStruct((32, 32), "float32")
    jsu.measure(known_kernels._triton_call(kernel, x), x, device="L4")
    if i in (200, 1000):
      worker = xla.get(jsu.get_device("L4")).start().process.pid
      sizes.append(np.array([megabytes(os.getpid()), megabytes(worker)]))
  print(f"MB after 200 and 1,000: {sizes}", file=sys.stderr)
  return tuple(sizes[1] / sizes[0])


def jax_triton_ratio() -> float:
  sys.path.insert(0, "tests")
  import triton_programs

  def best(step: Callable) -> float:
    programs = [triton_programs.matmul(BLOCK_K=64) for _ in range(30)]
    return min(seconds(lambda p=p: step(p[0], *p[1])) for p in programs)

  return (best(lambda fn, *args: jsu.measure(fn, *args, device="L4"))
          / best(lambda fn, *args: jax.make_jaxpr(fn)(*args)))


def main() -> None:
  def row(name: str, ratio: float) -> None:
    print(f"| {name} | {ratio:.2g} |", flush=True)

  with tempfile.TemporaryDirectory() as cache:
    os.environ["JAX_SMEM_CACHE_DIR"] = cache
    row("import / importing jax and absltest",
        statistics.median(float(python("-c", IMPORTS)) for _ in range(7)))
    for skip in (jsu.skip_if_smem_exceeded, jsu.skip_if_device_kind_matches):
      row(f"`{skip.__name__}` / a try that looks up the device",
          decorator_ratio(skip))
    row("estimate / compiling", estimate_ratio())
    cold = in_new_processes("measure") / in_new_processes("compile")
    row("a process's first measurement / compiling in process", cold[0])
    row("its next new kernels / compiling in process", cold[1])
    warm = in_new_processes("measure", cache) / in_new_processes("trace")
    row("a process's first repeat / tracing", warm[0])
    row("its next repeats / tracing", warm[1])
    if importlib.util.find_spec("jax_triton"):
      row("a cached jax-triton kernel / tracing", jax_triton_ratio())
    row("simulated suite / interpreted suite", suite_ratio())
    for name, ratio in zip(("process", "worker"), memory_growth()):
      row(f"the {name}'s memory after 1,000 kernels / after 200", ratio)


if __name__ == "__main__":
  os.environ["JAX_PLATFORMS"] = "cpu"
  jax.config.update("jax_platforms", "cpu")
  child(sys.argv[1]) if sys.argv[1:] else main()
