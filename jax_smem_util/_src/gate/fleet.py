"""Runs a suite check-only for each of several GPUs, in parallel processes."""

import collections
import contextlib
import dataclasses
import math
import os
import pathlib
import signal
import subprocess
import sys
import tempfile
import time

from jax_smem_util._src.core import devices
from jax_smem_util._src.records import results
from jax_smem_util._src.records import text

_MEMORY_PER_JOB = 3 * 2**30  # pytest's process, and its compilers' workers.
_LAST_LINES = 30
# Scouts take seconds to start, so only a run with much to compile gets them.
_COMPILES_BEFORE_SCOUTS = 5
_TESTS_WORTH_SCOUTING = 40
_MOST_SCOUTS = 5


@dataclasses.dataclass
class Job:
  """One GPU's run.

  Attributes:
    gpu: The GPU.
    name: What it is called on the command line.
    device_count: How many of it to simulate, if that was asked for.
    suite: Its results, if it reached a verdict.
    trouble: Otherwise why not.
  """

  gpu: devices.Device
  name: str
  device_count: int | None
  suite: results.Suite | None = None
  trouble: str = ""

  def flags(self) -> list[str]:
    flags = [f"--smem-device={self.name}", "--smem-check-only"]
    if self.device_count:
      flags.append(f"--smem-device-count={self.device_count}")
    return flags


class Interrupted(Exception):
  """The runs were stopped from outside. It says where each had come to."""


def default_jobs(cgroup: pathlib.Path = pathlib.Path("/sys/fs/cgroup")) -> int:
  """Returns how many runs this machine, or this container, can hold."""
  def numbers(*names: str) -> list[int]:
    """Reads a limit. One that is "max" or -1 is none."""
    try:
      words = " ".join((cgroup / name).read_text() for name in names).split()
    except OSError:
      return []
    return list(map(int, words)) if all(map(str.isdecimal, words)) else []

  memory = min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
                *numbers("memory.max"),
                *numbers("memory/memory.limit_in_bytes")])
  cores = os.cpu_count() or 1
  if hasattr(os, "sched_getaffinity"):
    cores = len(os.sched_getaffinity(0))
  quota = (numbers("cpu.max")
           or numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
  if quota:
    cores = min(cores, math.ceil(quota[0] / quota[1]))
  return max(1, min(cores, memory // _MEMORY_PER_JOB))


def _start_pytest(
    arguments: list[str], flags: list[str], folder: pathlib.Path
) -> subprocess.Popen[bytes]:
  (folder / "tmp").mkdir(parents=True)
  environment = {"PYTHONHASHSEED": "0"} | os.environ
  # A run that is killed cannot clean up, so its files go in our folder.
  environment |= {"JAX_PLATFORMS": "cpu", "TMPDIR": str(folder / "tmp")}
  environment.pop(devices.DEVICE_VARIABLE, None)
  # Our flags come last, so that none of the user's can cut the run short.
  end = arguments.index("--") if "--" in arguments else len(arguments)
  command = [
      sys.executable, "-m", "pytest", "-p", "jax_smem_util.pytest_plugin",
      *arguments[:end], *flags, "--maxfail=0", "-o",
      f"cache_dir={folder / 'cache'}", *arguments[end:]]
  with (folder / "log").open("wb") as log:
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=log,
        stderr=subprocess.STDOUT, process_group=0)


class _Process:
  """One GPU's pytest, and any scouts of its.

  A scout runs tests ahead of it only to fill the cache. Every result thus comes
  from one run, in order, and is the same however many cores there are.
  """

  def __init__(self, job: Job, arguments: list[str], folder: pathlib.Path):
    self.job, self._start = job, time.monotonic()
    self._arguments, self._folder = arguments, folder
    self._results, self._log = folder / "results.json", folder / "log"
    self._scouts: list[subprocess.Popen[bytes]] = []
    self.popen = _start_pytest(
        arguments, [*job.flags(), f"--smem-results={self._results}"], folder)

  def status(self) -> str:
    now = results.Progress.read(self._results)
    done = f"{now.ended}/{now.total or '?'}" if now.test else "starting"
    return f"{self.job.name} {done}"

  def whereabouts(self) -> str:
    test = results.Progress.read(self._results).test
    doing = f"running {test}" if test else "still starting"
    return f"{self.job.gpu.kind} was {doing}"

  def send_scouts(self, count: int) -> None:
    now = results.Progress.read(self._results)
    if self._scouts or now.compiled < _COMPILES_BEFORE_SCOUTS:
      return
    if now.total - now.ended >= _TESTS_WORTH_SCOUTING:
      for i in range(count):
        flags = [*self.job.flags(), f"--smem-scout={i}/{count}"]
        self._scouts.append(
            _start_pytest(self._arguments, flags, self._folder / f"scout{i}"))

  def stop(self) -> None:
    for popen in (self.popen, *self._scouts):
      with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(popen.pid, signal.SIGKILL)  # With all that it has started.
      popen.wait()

  def finish(self) -> str:
    """Fills in the job, and returns a line that says it has ended."""
    job, status = self.job, self.popen.returncode
    if status in (0, 1) and self._results.exists():
      job.suite = results.Suite.read(self._results)
      tests = collections.defaultdict(list)
      for test, result in job.suite.tests.items():
        tests[result.no_verdict].append(test)
      job.trouble = "\n".join(
          f"{text.some(tests[cause])}: {cause}" for cause in tests if cause)
    else:
      lines = self._log.read_text(errors="replace").splitlines()[-_LAST_LINES:]
      how = f"pytest did not finish the suite, and exited with {status}"
      if status < 0:
        how = f"pytest was killed ({signal.strsignal(-status)})"
      job.trouble = "\n".join(
          [f"{how}. {self.whereabouts()}. Its last words:", *lines])
    if job.trouble:
      job.suite = None
    ending = "no verdict" if job.trouble else "checked"
    seconds = time.monotonic() - self._start
    return f"{job.gpu.kind}: {ending} after {seconds:.0f} s"


def run(jobs: list[Job], arguments: list[str], at_once: int) -> None:
  """Runs each job, and fills in its results or its trouble."""
  running: list[_Process] = []
  with contextlib.ExitStack() as stack:
    # A signal only leaves word, so that none can cut the cleaning up short.
    signals: list[int] = []
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
      before = signal.signal(each, lambda number, _: signals.append(number))
      stack.callback(signal.signal, each, before)
    folder = stack.enter_context(
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    stack.callback(_stop, running)

    waiting = list(enumerate(jobs))
    scouts_each = min(at_once // len(jobs) - 1, _MOST_SCOUTS)
    while waiting or running:
      while waiting and len(running) < at_once:
        number, job = waiting.pop(0)
        its_folder = pathlib.Path(folder, str(number))
        running.append(_Process(job, arguments, its_folder))
      time.sleep(0.1)
      if signals:
        _show_status("")
        raise Interrupted("; ".join(each.whereabouts() for each in running))
      for process in list(running):
        process.send_scouts(scouts_each)
        if process.popen.poll() is not None:
          process.stop()
          running.remove(process)
          _show_status("")
          print(text.plain(process.finish()), file=sys.stderr, flush=True)
      _show_status("  ".join(process.status() for process in running))


def _stop(running: list[_Process]) -> None:
  for process in running:
    process.stop()


def _show_status(line: str) -> None:
  if sys.stderr.isatty():
    width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
    print(f"\r\x1b[K{text.plain(line)[:width - 1]}", end="", file=sys.stderr,
          flush=True)
