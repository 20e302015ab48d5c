"""Times `check` against really running the same tests on this machine's GPU.

The arguments go to pytest. Run it in the suite's folder.
"""

import os
import pathlib
import subprocess
import sys
import tempfile
import time

GPUS = ("H100", "B200", "RTX PRO 6000", "A100")
WORKERS = 3  # Of xdist, for each GPU of a cold check.


def seconds(*command: str, **variables: str) -> float:
  start = time.perf_counter()
  printed = subprocess.run(
      [sys.executable, "-m", *command, *sys.argv[1:]], capture_output=True,
      text=True, env=os.environ | variables).stdout
  print(" ", printed.strip().rpartition("\n")[2])
  return time.perf_counter() - start


def main() -> None:
  real = seconds("pytest", "-q", "--tb=no")
  print(f"on the GPU: {real:.0f} s", flush=True)
  for gpus in (GPUS, GPUS[:1]):
    baselines = set()
    with tempfile.TemporaryDirectory() as folder:
      for state, workers in (("cold", WORKERS), ("warm", 0)):
        file = pathlib.Path(folder, f"{state}.json")
        spent = seconds(
            "jax_smem_util", "check", *(f"--device={gpu}" for gpu in gpus),
            f"--baseline={file}", "--update", "--", f"-n{workers}",
            JAX_SMEM_CACHE_DIR=folder)
        print(f"{len(gpus)} GPUs, {state}: {spent / real:.2f}", flush=True)
        baselines.add(file.read_bytes())
    if len(baselines) > 1:
      sys.exit("A cold and a warm check wrote different baselines.")


if __name__ == "__main__":
  main()
