"""Scores a check-only run of an outside pytest suite against a real GPU.

On a machine with the GPU, this first runs the suite there twice: once under the
profiler, to write each test's launches to --truth, and once to time it. If that
file exists already, no GPU is needed. Exits with 1 if a target is missed.

This file is also the pytest plugin that logs each test.
"""

import argparse
import collections
import json
import os
import pathlib
import pickle
import re
import resource
import subprocess
import sys
import tempfile
import time
import zlib

import pytest

_KERNEL_OPS = "pallas_call|mpmd_map|mosaic_gpu|triton_kernel_call"


def pytest_collection_modifyitems(items):
  every = int(os.environ["SCORE_EVERY"])
  items[:] = [item for item in items
              if zlib.crc32(item.nodeid.encode()) % every == 0]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
  if not os.environ.get("SCORE_PROFILE"):
    return (yield)
  import jax

  options = jax.profiler.ProfileOptions()
  options.python_tracer_level = options.host_tracer_level = 0
  with tempfile.TemporaryDirectory() as folder:
    try:
      with jax.profiler.trace(folder, profiler_options=options):
        return (yield)
    finally:
      for file in pathlib.Path(folder).rglob("*.xplane.pb"):
        _log(test=item.nodeid, bytes=sorted(set(_launches(
            jax.profiler.ProfileData.from_file(str(file))))))


def _launches(profile):
  for line in (line for plane in profile.planes for line in plane.lines):
    for event in line.events:
      stats = dict(event.stats)
      details = str(stats.get("kernel_details"))
      size = re.search(r"dynamic_shared:(\d+)", details)
      if size and re.search(_KERNEL_OPS, f"{event.name} {stats.get('hlo_op')}"):
        yield int(size[1])


def pytest_runtest_logreport(report):
  is_subtest = hasattr(report, "context")
  if report.failed or not is_subtest and (
      report.when == "call" or report.skipped):
    _log(test=report.nodeid, outcome=report.outcome)
  if hasattr(report, "smem_result"):
    findings = pickle.loads(report.smem_result).findings
    _log(test=report.nodeid, bytes=[each.bytes or 0 for each in findings])


def pytest_sessionfinish():
  _log(kib=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def _log(**row):
  with open(os.environ["SCORE_LOG"], "a") as log:
    log.write(json.dumps(row) + "\n")


def read(file):
  return [json.loads(line) for line in pathlib.Path(file).open()]


def run(args, *flags, **variables):
  """Returns each test's result, the seconds, and any process's most GiB."""
  with tempfile.NamedTemporaryFile() as log:
    path = [str(pathlib.Path(__file__).resolve().parent),
            *filter(None, [os.environ.get("PYTHONPATH")])]
    start = time.perf_counter()
    out = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "suite", "--tb=no",
         f"-n{args.workers}", *flags, *args.pytest_args],
        cwd=args.folder, text=True, capture_output=True, env=os.environ | {
            "PYTHONPATH": os.pathsep.join(path), "SCORE_LOG": log.name,
            "SCORE_EVERY": str(args.every),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | variables)
    seconds, rows = time.perf_counter() - start, read(log.name)
  print((out.stdout or out.stderr).strip().split("\n")[-1], flush=True)
  tests = collections.defaultdict(lambda: {"outcome": None, "bytes": []})
  for row in rows:
    if "test" in row and not (
        "outcome" in row and tests[row["test"]]["outcome"] == "failed"):
      tests[row["test"]] |= row
  return tests, seconds, max(row.get("kib", 0) for row in rows) / 2**20


def main():
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("folder")
  parser.add_argument("--truth", type=pathlib.Path, required=True,
                      help="JSON lines with each test, outcome and bytes")
  parser.add_argument("--device", default="H100")
  parser.add_argument("--every", type=int, default=1, help="take 1 test in N")
  parser.add_argument("--workers", type=int, default=2)
  parser.add_argument("--time-gpu", action="store_true",
                      help="time the GPU even if --truth exists")
  args, pytest_args = parser.parse_known_args()
  args.pytest_args = pytest_args

  is_new = not args.truth.exists()
  if is_new:
    rows = run(args, SCORE_PROFILE="1")[0].values()
    args.truth.write_text("".join(json.dumps(row) + "\n" for row in rows))
  on_gpu = run(args)[1] if is_new or args.time_gpu else None
  with tempfile.TemporaryDirectory() as folder:
    def check():
      return run(args, f"--smem-device={args.device}", "--smem-check-only",
                 JAX_PLATFORMS="cpu", JAX_SMEM_CACHE_DIR=folder)

    got, cold, gib = check()
    found = {test: set(row["bytes"]) for test, row in got.items()}
    warm = check()[1] if on_gpu else None

  sound = [row for row in read(args.truth)
           if row["test"] in got and row["outcome"] != "failed"]
  launching = [r for r in sound if r["outcome"] == "passed" and r["bytes"]]
  ends = lambda rows, end: [r for r in rows if got[r["test"]]["outcome"] == end]
  is_met = bool(launching)
  for name, wrong, among, target in (
      ("with a launch not found", [
          r for r in launching if set(r["bytes"]) - found[r["test"]]],
       launching, 0.02),
      ("that fail only here", ends(sound, "failed"), sound, 0.005),
      ("that pass unrun", ends(launching, "passed"), launching, 0)):
    print(f"tests {name}: {len(wrong)} of {len(among)}")
    for row in wrong:
      print(" ", row["test"], row["bytes"], sorted(found[row["test"]]))
    is_met &= len(wrong) <= target * len(among)
  print(f"peak memory of a process: {gib:.1f} GiB")
  if on_gpu:
    print(f"time against the GPU's {on_gpu:.0f} s: {cold / on_gpu:.2f} cold,"
          f" {warm / on_gpu:.2f} warm")
    is_met &= cold <= on_gpu and warm <= on_gpu / 2
  return int(not is_met or gib >= 4)


if __name__ == "__main__":
  sys.exit(main())
