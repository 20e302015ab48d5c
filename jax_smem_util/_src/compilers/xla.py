"""Finds XLA's GPU plugins, and runs each in a worker process."""

import atexit
import contextlib
import importlib
import logging
import math
import multiprocessing
import os
import pathlib
import re
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time

import jaxlib.version

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import rocm
from jax_smem_util._src.core import devices

# Older ROCm plugins, and this one CUDA plugin, crash on an overflow.
_OLDEST = {"cuda": (0, 8, 0), "rocm": (0, 10, 2)}
_CRASHES = (0, 9, 2)
_NEWEST_ROCM = (0, 12, 0)  # No plugin is published for 0.12.1.

TIMEOUT_VARIABLE = "JAX_SMEM_COMPILE_TIMEOUT"
_SLOW = 10  # Seconds after which the user is told what is being compiled.
# The variables that XLA, Triton, LLVM and Mosaic GPU read.
_VARIABLES = re.compile(
    "XLA_FLAGS|(TRITON|DISABLE|ENABLE|ALLOW_LHS|STORE_TMEM|AMDGCN|NVPTX|LLVM"
    "|MLIR|PTXAS|MOSAIC_GPU(?!_CUDA_ROOT|_RUNTIME|_NVSHMEM))_")

logger = logging.getLogger(__name__)


def variables() -> list[tuple[str, str]]:
  """Returns the environment variables that can change a figure."""
  return sorted((name, os.environ[name])
                for name in filter(_VARIABLES.match, os.environ))


def _timeout() -> float:
  text = os.environ.get(TIMEOUT_VARIABLE) or "600"
  with contextlib.suppress(ValueError):
    if 0 < float(text) < math.inf:
      return float(text)
  raise ValueError(f"{TIMEOUT_VARIABLE} must be seconds above 0, not {text!r}.")


def _release(version: str) -> tuple[int, ...]:
  return tuple(map(int, re.findall(r"\d+", version)[:3]))


class _Worker:
  """A running worker.py."""

  def __init__(self, platform: str, plugin: pathlib.Path):
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "CUDA_VISIBLE_DEVICES": "",  # A live GPU is none of its business.
        "HIP_VISIBLE_DEVICES": "",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "OPENBLAS_NUM_THREADS": "1",  # NumPy is imported but never used.
    }
    if platform == "rocm":
      environment["LD_LIBRARY_PATH"] = rocm.library_path(plugin)
    script = pathlib.Path(__file__).with_name("worker.py")
    self._log = tempfile.TemporaryFile("a+b", buffering=0)
    self.socket, theirs = multiprocessing.Pipe()
    with theirs:
      self.process = subprocess.Popen(
          [sys.executable, "-P", script, platform, plugin, str(theirs.fileno()),
           str(os.getpid())], env=environment, pass_fds=[theirs.fileno()],
          stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log)
    self.variables, self.is_ready = variables(), False

  def ask(self, request: tuple[str, str], label: str) -> str:
    limit = _timeout()
    self.is_ready = self.is_ready or self.socket.recv() == "ready"
    self._log.truncate(0)
    self.socket.send(request)
    start, wait = time.monotonic(), min(_SLOW, limit)
    while not self.socket.poll(wait):
      if (spent := time.monotonic() - start) >= limit:
        raise errors.NoVerdictError(
            f"the compiler was stopped after {limit:g} s. Set"
            f" {TIMEOUT_VARIABLE} to more seconds, or try smaller blocks.")
      logger.warning("Still compiling %s, after %d s.", label, spent)
      wait = min(6 * _SLOW, limit - spent)
    return self.socket.recv()

  def log(self) -> str:
    self._log.seek(0)
    return self._log.read(2000).decode(errors="replace").strip()

  def stop(self) -> None:
    with self.socket, self._log, self.process:
      self.process.kill()


class Compiler:
  """One platform's plugin. Thread-safe; its worker starts on first use."""

  def __init__(self, platform: str, plugin: pathlib.Path, version: str):
    self._platform, self._plugin = platform, plugin
    self.identity = (plugin.parent.name, version, plugin.stat().st_size)
    self._lock = threading.RLock()
    self._worker: _Worker | None = None
    atexit.register(self._stop)
    os.register_at_fork(after_in_child=self._disown)

  def start(self) -> _Worker:
    """Starts the worker without waiting, so that it loads while JAX lowers."""
    with self._lock:
      worker = self._worker
      if not worker or worker.process.poll() is not None or (
          worker.variables != variables()):
        self._stop()
        worker = self._worker = _Worker(self._platform, self._plugin)
      return worker

  def compile(
      self, target_config: str, module: str, label: str
  ) -> tuple[str, str]:
    """Returns the compiler's error ("" for none) and what it printed."""
    with self._lock:
      worker = self.start()
      try:
        return worker.ask((target_config, module), label), worker.log()
      except (EOFError, ConnectionError):
        status, log = worker.process.wait(), worker.log()
        if worker.is_ready or status == -signal.SIGKILL:
          raise errors.NoVerdictError(
              f"the compiler crashed with status {status}\n{log}") from None
        raise errors.MissingCompilerError(
            f"{self._plugin} does not load with jaxlib"
            f" {jaxlib.version.__version__}:\n{log}") from None
      except BaseException:
        self._stop()  # Or the next kernel would get this one's answer.
        raise

  def _stop(self) -> None:
    if self._worker:
      self._worker.stop()
    self._worker = None

  def _disown(self) -> None:
    """Leaves the worker to the process that this one was forked from."""
    self._lock = threading.RLock()
    if self._worker:
      self._worker.process.returncode = 0  # So that it is not killed.
    self._stop()


_compilers: dict[str, Compiler] = {}


def get(device: devices.Device) -> Compiler:
  """Returns the compiler for `device`, or raises MissingCompilerError."""
  if not (device.arch and device.smem_limit):
    raise errors.MissingCompilerError(
        f"There is no compiler for {device.kind}, which is not a GPU of known"
        " architecture and limit. Name one, as in 'L4' or 'sm_89'.")
  if device.platform not in _compilers:
    _compilers.setdefault(device.platform, _find(device.platform))
  return _compilers[device.platform]


def is_installed(device: devices.Device) -> bool:
  try:
    return bool(get(device))
  except errors.MissingCompilerError:
    return False


def _find(platform: str) -> Compiler:
  wanted = jaxlib.version.__version__
  advice = f"Install the [{platform}] extra of jax_smem_util"
  if platform == "cuda":
    advice += ", or JAX's cuda12 or cuda13 plugin at jaxlib's version."
  elif _OLDEST["rocm"] <= _release(wanted) <= _NEWEST_ROCM:
    advice += ", or jax-rocm7-pjrt at jaxlib's version."
  else:
    advice += " with JAX 0.10.2 to 0.12.0, for which AMD publishes a plugin."
  if _release(wanted) < _OLDEST[platform]:
    oldest = ".".join(map(str, _OLDEST[platform]))
    raise errors.MissingCompilerError(
        f"Measuring for {platform} needs JAX {oldest} or later, not {wanted}."
        f" {advice}")
  if _release(wanted) == _CRASHES:
    raise errors.MissingCompilerError(
        f"The compiler of JAX {wanted} crashes on an overflow instead of"
        " reporting it. Install another release of JAX.")
  found, folders = [], []
  with contextlib.suppress(ImportError):
    folders = list(importlib.import_module("jax_plugins").__path__)
  for folder in folders:
    for plugin in sorted(pathlib.Path(folder).glob(f"xla_{platform}*/*.so")):
      version = runpy.run_path(f"{plugin.parent}/version.py")["__version__"]
      if _release(version) == _release(wanted):
        return Compiler(platform, plugin, version)
      found.append(f"{plugin.parent.name} {version}")
  others = f" (found only {', '.join(found)})" if found else ""
  raise errors.MissingCompilerError(
      f"XLA's {platform} compiler for jaxlib {wanted} is not installed{others}."
      f" {advice}")
