"""Runs a suite check-only for each of several GPUs, in parallel processes."""

import contextlib
import math
import os
import pathlib
import signal
import sys
import tempfile
import time

from jax_smem_util._src.common import processes
from jax_smem_util._src.common import settings as settings_lib
from jax_smem_util._src.common import text
from jax_smem_util._src.core import devices
from jax_smem_util._src.results import results
from jax_smem_util._src.runners import mailbox

_MEMORY_PER_JOB = 3 * 2**30  # pytest's process, and its compilers' workers.
_LAST_LINES = 30
_QUIET_SECONDS = 10  # Between two lines of progress in a log.
_LONG_RUN_SECONDS = 10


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
) -> processes.Child:
  (folder / "tmp").mkdir(parents=True)
  environment = {"PYTHONHASHSEED": "0"} | os.environ
  # A run that is killed cannot clean up, so its files go in our folder.
  environment |= {"JAX_PLATFORMS": "cpu", "TMPDIR": str(folder / "tmp"),
                  "PYTHONDONTWRITEBYTECODE": "1"}
  environment.pop(devices.DEVICE_VARIABLE, None)
  # Our flags come last, so that they overrule the user's.
  end = arguments.index("--") if "--" in arguments else len(arguments)
  command = [
      sys.executable, "-m", "pytest", "-p", "jax_smem_util.pytest_plugin",
      *arguments[:end], *flags, f"--smem-writable={folder}", "--maxfail=0",
      f"--basetemp={folder / 'pytest'}", *arguments[end:]]
  with (folder / "log").open("wb") as log:
    return processes.Child(command, env=environment, stdout=log, stderr=log)


class _Process:
  """One GPU's pytest."""

  def __init__(
      self, settings: settings_lib.Settings, arguments: list[str],
      folder: pathlib.Path,
  ):
    assert settings.gpu
    self.settings, self._kind = settings, settings.gpu.kind
    self._folder = folder
    flags = [*settings.as_pytest_flags(), f"--smem-mailbox={folder}"]
    self.child = _start_pytest(arguments, flags, folder)

  def _progress(self) -> mailbox.Progress:
    return mailbox.collect(self._folder, mailbox.Progress) or mailbox.Progress()

  def status(self) -> str:
    now = self._progress()
    if not now.test:
      return f"{self._kind}: starting"
    return f"{self._kind}: {now.ended}/{now.total or '?'}, running {now.test}"

  def has_much_to_compile(self) -> bool:
    """Whether xdist would speed it up. That is never so if it has xdist."""
    now = self._progress()
    return now.compiled >= 3 and now.total - now.ended >= 10

  def suite(self) -> results.Suite:
    """Returns its results, once it has ended."""
    suite = mailbox.collect(self._folder, results.Suite)
    status = self.child.process.returncode
    if suite and not suite.trouble and status in mailbox.PYTESTS_ENDS:
      return suite
    how = f"pytest did not finish the suite, and exited with {status}"
    if status < 0:
      how = f"pytest was killed ({signal.strsignal(-status)})"
    log = (self._folder / "log").read_text(errors="replace").splitlines()
    return results.Suite(self._kind, {}, trouble="\n".join(
        [f"{how}. {self.status()}. Its last words:", *log[-_LAST_LINES:]]))


def run(
    jobs: list[settings_lib.Settings], arguments: list[str], at_once: int
) -> list[results.Suite]:
  """Returns the results of each job."""
  suites = {}
  running: list[_Process] = []
  with contextlib.ExitStack() as stack:
    # A signal only leaves word, so that none can cut the cleaning up short.
    signals: list[int] = []
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
      before = signal.signal(
          stop_signal, lambda number, _: signals.append(number))
      stack.callback(signal.signal, stop_signal, before)
    folder = stack.enter_context(
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    stack.callback(_show_status, [])

    waiting, shown_at = list(enumerate(jobs)), time.monotonic()
    cores_each = at_once // len(jobs)
    tip_at = shown_at + _LONG_RUN_SECONDS if cores_each > 1 else math.inf
    while waiting or running:
      while waiting and len(running) < at_once:
        number, job = waiting.pop(0)
        its_folder = pathlib.Path(folder, str(number))
        running.append(_Process(job, arguments, its_folder))
        stack.callback(running[-1].child.stop)
      time.sleep(0.1)
      if signals:
        raise Interrupted("; ".join(process.status() for process in running))
      for process in list(running):
        if time.monotonic() > tip_at and process.has_much_to_compile():
          _show_status([])
          print(f"tip: cores are idle. With pytest-xdist, `-- -n {cores_each}`"
                " makes this faster.", file=sys.stderr)
          tip_at = math.inf
        if not process.child.is_running:
          process.child.stop()
          running.remove(process)
          suites[process.settings] = process.suite()
      if sys.stderr.isatty() or time.monotonic() > shown_at + _QUIET_SECONDS:
        _show_status([process.status() for process in running])
        shown_at = time.monotonic()
  return [suites[job] for job in jobs]


def _show_status(lines: list[str]) -> None:
  """Shows each GPU's progress. On a terminal, one line is written over."""
  lines = list(map(text.plain, lines))
  if sys.stderr.isatty():
    width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
    share = (width - 1) // max(len(lines), 1)
    sys.stderr.write("\r\x1b[K" + "".join(
        line[:share - 2].ljust(share) for line in lines))
  else:
    sys.stderr.writelines(f"{line}\n" for line in lines)
  sys.stderr.flush()
