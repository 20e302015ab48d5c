"""Finds XLA's GPU plugins, and runs each in a worker process."""

import atexit
import contextlib
import functools
import importlib.util
import os
import pathlib
import pickle
import re
import runpy
import subprocess
import sys
import tempfile
import threading
from typing import Any

import jaxlib.version

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import rocm
from jax_smem_util._src.core import devices

# Older ROCm plugins, and this one CUDA plugin, crash on an overflow.
_OLDEST = {"cuda": (0, 8, 0), "rocm": (0, 10, 2)}
_CRASHES = (0, 9, 2)
_PACKAGES = {"cuda": "jax-cuda13-plugin", "rocm": "jax-rocm7-pjrt"}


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
    self.process: Any = subprocess.Popen(
        [sys.executable, "-P", script, platform, plugin], env=environment,
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
    self.is_ready = False

  def ask(self, *request: str) -> str:
    self.is_ready = self.is_ready or self.receive() == "ready"
    self._log.truncate(0)
    pickle.dump(request, self.process.stdin)
    self.process.stdin.flush()
    return self.receive()

  def receive(self) -> str:
    return pickle.load(self.process.stdout)

  def log(self) -> str:
    self._log.seek(0)
    return self._log.read(2000).decode(errors="replace").strip()

  def stop(self) -> None:
    # Leaving closes the pipes, which fails if a request is still unsent.
    with contextlib.suppress(OSError), self._log, self.process:
      self.process.kill()


class Compiler:
  """One platform's plugin. Thread-safe; its worker starts on first use."""

  def __init__(self, platform: str, plugin: pathlib.Path, version: str):
    self._platform, self._plugin = platform, plugin
    # Everything on the compiler's side that a figure depends on.
    self.identity = (plugin.parent.name, version, plugin.stat().st_size,
                     os.environ.get("XLA_FLAGS"))
    self._lock = threading.RLock()
    self._worker: _Worker | None = None
    atexit.register(self._stop)
    os.register_at_fork(after_in_child=self._disown)

  def start(self) -> _Worker:
    """Starts the worker without waiting, so that it loads while JAX lowers."""
    with self._lock:
      if not self._worker or self._worker.process.poll() is not None:
        self._stop()
        self._worker = _Worker(self._platform, self._plugin)
      return self._worker

  def compile(self, target_config: str, module: str) -> tuple[str, str]:
    """Returns the compiler's error ("" for none) and what it printed."""
    with self._lock:
      worker = self.start()
      try:
        return worker.ask(target_config, module), worker.log()
      except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        status, log = worker.process.wait(), worker.log()
        if worker.is_ready:
          raise errors.KernelError(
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


_lock = threading.Lock()


def get(device: devices.Device) -> Compiler:
  """Returns the compiler for `device`, or raises MissingCompilerError."""
  if not (device.arch and device.smem_limit):
    raise errors.MissingCompilerError(
        f"There is no compiler for {device.kind}, which is not a GPU of known"
        " architecture and limit. Name one, as in 'L4' or 'sm_89'.")
  with _lock:
    return _find(device.platform)


def is_installed(device: devices.Device) -> bool:
  try:
    return bool(get(device))
  except errors.MissingCompilerError:
    return False


@functools.cache
def _find(platform: str) -> Compiler:
  wanted = jaxlib.version.__version__
  advice = (f"Install the [{platform}] extra of jax_smem_util, or"
            f" {_PACKAGES[platform]} at jaxlib's version.")
  if _release(wanted) < _OLDEST[platform]:
    oldest = ".".join(map(str, _OLDEST[platform]))
    raise errors.MissingCompilerError(
        f"Measuring for {platform} needs JAX {oldest} or later, not {wanted}."
        f" {advice}")
  if _release(wanted) == _CRASHES:
    raise errors.MissingCompilerError(
        f"The compiler of JAX {wanted} crashes on an overflow instead of"
        " reporting it. Install another release of JAX.")
  spec = importlib.util.find_spec("jax_plugins")
  found = []
  for folder in spec and spec.submodule_search_locations or ():
    for plugin in sorted(pathlib.Path(folder).glob(f"xla_{platform}*/*.so")):
      version = runpy.run_path(f"{plugin.parent}/version.py")["__version__"]
      if _release(version) == _release(wanted):
        return Compiler(platform, plugin, version)
      found.append(f"{plugin.parent.name} {version}")
  others = f" (found only {', '.join(found)})" if found else ""
  raise errors.MissingCompilerError(
      f"XLA's {platform} compiler for jaxlib {wanted} is not installed{others}."
      f" {advice}")
