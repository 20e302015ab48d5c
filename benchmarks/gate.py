"""Shows that a check's time and memory are linear in its number of tests.

It checks a suite against its own baseline at two sizes, and prints the ratios.
Run it on an idle machine, from the repository's root.
"""

import os
import pathlib
import subprocess
import sys
import tempfile
import time

SUITE = """
import programs, pytest

launch, args = programs.staged(2)
launch = programs.jax.jit(launch)

@pytest.mark.parametrize("number", range({count}))
def test(number):
  launch(*args)
"""


def cost(count: int) -> tuple[float, float]:
  """Returns the seconds of a warm check, and its largest process's GiB."""
  command = [sys.executable, "-m", "jax_smem_util", "check", "--device=H100",
             "--baseline=baseline.json", "--jobs=1"]
  with tempfile.TemporaryDirectory() as folder:
    pathlib.Path(folder, "a_test.py").write_text(SUITE.format(count=count))
    options = {"cwd": folder, "stdout": subprocess.DEVNULL,
               "stderr": subprocess.DEVNULL,
               "env": os.environ | {"PYTHONPATH": os.path.abspath("tests")}}
    subprocess.run([*command, "--update"], check=True, **options)
    start = time.perf_counter()
    check = subprocess.Popen([*command, "--locked"], **options)
    _, status, tracker = os.wait4(check.pid, 0)
    if status:
      sys.exit("The check failed.")
    return time.perf_counter() - start, tracker.ru_maxrss / 2**20


def main() -> None:
  small, large = cost(3000), cost(12000)
  for count, (seconds, gib) in ((3000, small), (12000, large)):
    print(f"{count} tests: {seconds:.0f} s, {gib:.2f} GiB")
  print(f"4 times the tests: {large[0] / small[0]:.1f} times the time, and"
        f" {large[1] / small[1]:.1f} times the memory")


if __name__ == "__main__":
  main()
