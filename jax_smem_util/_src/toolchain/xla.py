"""Has XLA compile for a GPU, in a worker process."""

import atexit
import contextlib
import dataclasses
import logging
import math
import os
import re
import signal
import sys
import tempfile
import threading
import time

import jaxlib.version

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import processes
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import gpus
from jax_smem_util._src.core import refusals
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import logs
from jax_smem_util._src.toolchain import plugins
from jax_smem_util._src.toolchain import rocm
from jax_smem_util._src.toolchain import worker as worker_script

TIMEOUT_VARIABLE = "JAX_SMEM_COMPILE_TIMEOUT"
_SLOW = 10  # Seconds after which the user is told what is being compiled.
# The variables that XLA, Triton, LLVM and Mosaic GPU read.
_VARIABLES = re.compile(
    "XLA_FLAGS|(TRITON(?!_CACHE)|DISABLE|ENABLE|ALLOW_LHS|STORE_TMEM|AMDGCN"
    "|NVPTX|LLVM|MLIR|PTXAS|JAX_TRITON"
    "|MOSAIC_GPU(?!_CUDA_ROOT|_RUNTIME|_NVSHMEM|_DUMP))_")
# Variables that would change a worker's log, or keep a compile out of it.
_WITHHELD = ("MOSAIC_GPU_DUMP", "TF_CPP_", "TF_XLA_HSACO_CACHE")
# Signs that a compile failed for want of memory or disk.
_STARVED = re.compile(
    "(?i)bad_alloc|out of memory|allocation fail|cannot allocate|no space left"
    "|non-zero error code (9|137|35072),")

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Reply:
  error: str  # "" if it compiled.
  log: str  # What it printed and logged.

  @property
  def complaint(self) -> str:
    """The error with its cause, which may be in the log alone."""
    if not self.error:
      return ""
    return f"{self.error}\n{logs.errors(self.log)}"


def variables() -> list[tuple[str, str]]:
  """Returns the environment variables that can change a verdict."""
  return sorted((name, os.environ[name])
                for name in filter(_VARIABLES.match, os.environ))


def timeout(default: int = 600) -> float:
  text = os.environ.get(TIMEOUT_VARIABLE) or str(default)
  with contextlib.suppress(ValueError):
    if 0 < float(text) < math.inf:
      return float(text)
  raise errors.InputError(
      f"{TIMEOUT_VARIABLE} must be seconds above 0, not {text!r}.")


def target_config(arch: str, spec: gpus.Spec) -> str:
  """Writes XLA's GpuTargetConfigProto. No kernel depends on what is made up."""
  if arch.startswith("gfx"):
    platform = "ROCM"
    capability = f'rocm_compute_capability {{ gcn_arch_name: "{arch}" }}'
  else:
    platform = "CUDA"
    major, minor = divmod(gpus.capability(arch), 10)
    features = "feature_extension: ACCELERATED_FEATURES" if major >= 9 else ""
    capability = (f"cuda_compute_capability {{ major: {major} minor: {minor}"
                  f" {features} }}")
  return f"""
    platform_name: "{platform}"
    device_description_str: "{arch}"
    gpu_device_info {{
      {capability}
      threads_per_warp: {spec.warp_size}
      threads_per_block_limit: {spec.threads}
      shared_memory_per_block_optin: {spec.smem}
      block_dim_limit_x: {spec.grid[0]}
      block_dim_limit_y: {spec.grid[1]}
      block_dim_limit_z: {spec.grid[2]}
      shared_memory_per_block: 49152  shared_memory_per_core: 65536
      registers_per_block_limit: 65536  registers_per_core_limit: 65536
      threads_per_core_limit: 2048
      core_count: 100  fpus_per_core: 128  device_memory_size: {2**40}
    }}"""


def _settings(plugin: plugins.XlaPlugin) -> dict[str, str]:
  """Returns the variables that a worker must be started anew to see."""
  ptxas = assembler.find() if plugin.platform == "cuda" else None
  return dict(variables()) | (ptxas.variables() if ptxas else {})


class _Worker(processes.Child):
  """A running worker.py."""

  def __init__(self, plugin: plugins.XlaPlugin):
    self.settings, self.is_ready = _settings(plugin), False
    environment = {name: value for name, value in os.environ.items()
                   if not name.startswith(_WITHHELD)}
    environment |= self.settings | processes.python_path() | {
        "CUDA_VISIBLE_DEVICES": "",  # A live GPU is none of its business.
        "HIP_VISIBLE_DEVICES": "",
        "TF_CPP_MIN_LOG_LEVEL": "0",
        "TF_CPP_VMODULE": logs.VERBOSITY[plugin.platform],
        "OPENBLAS_NUM_THREADS": "1",  # NumPy is imported but never used.
    }
    if plugin.platform == "rocm":
      environment["LD_LIBRARY_PATH"] = rocm.library_path(plugin.path)
    self._log = tempfile.TemporaryFile("w+b", buffering=0)
    super().__init__(
        [sys.executable, "-P", worker_script.__file__, plugin.platform,
         plugin.path],
        talks=True, env=environment, stdout=self._log, stderr=self._log)

  def ask(self, config: str, module: str, label: str) -> str:
    limit = timeout()
    if not self.is_ready:
      self.is_ready = self.connection.recv() == "ready"
    self._log.seek(0)  # The worker writes where we leave it.
    self._log.truncate()
    self.connection.send({"target_config": config, "module": module})
    start, wait = time.monotonic(), min(_SLOW, limit)
    while not self.connection.poll(wait):
      spent = time.monotonic() - start
      if spent >= limit:
        raise refusals.NoVerdictError(
            f"the compiler was stopped after {limit:g} s. Set"
            f" {TIMEOUT_VARIABLE} to more seconds, or try smaller blocks.")
      logger.warning("Still compiling %s, after %d s.", label, spent)
      wait = min(6 * _SLOW, limit - spent)
    return self.connection.recv()

  def log(self) -> str:
    self._log.seek(0)
    return self._log.read().replace(b"\0", b"").decode(errors="replace")

  def stop(self) -> None:
    super().stop()
    self._log.close()


class Compiler:
  """One plugin. Thread-safe; its worker starts on first use."""

  def __init__(self, plugin: plugins.XlaPlugin):
    self._plugin = plugin
    self._lock = threading.RLock()
    self._worker: _Worker | None = None
    atexit.register(self._stop)
    os.register_at_fork(after_in_child=self._disown)

  def start(self) -> _Worker:
    """Returns the worker, which is started anew if it has ended or is stale."""
    worker = self._worker
    if worker and worker.is_running:
      if worker.settings == _settings(self._plugin):
        return worker
    self._stop()
    self._worker = _Worker(self._plugin)
    return self._worker

  def compile(self, config: str, module: str, label: str) -> Reply:
    """Returns the compiler's verdict, or raises NoVerdictError."""
    with self._lock:
      worker = self.start()
      is_new = not worker.is_ready
      try:
        reply = Reply(worker.ask(config, module, label), worker.log())
      except (EOFError, ConnectionError):
        reply = self._last_words(worker)
      except BaseException:
        self._stop()  # Or the next kernel would get this one's answer.
        raise
      if logs.is_from_a_cache(reply.log) and not is_new:
        self._stop()
        return self.compile(config, module, label)
    words = f"{reply.error}\n{logs.without_records(reply.log)}"
    if reply.error and _STARVED.search(words):
      raise refusals.NoVerdictError(
          f"the compiler ran out of memory or disk\n{assembler.tidy(words)}")
    return reply

  def _last_words(self, worker: _Worker) -> Reply:
    status = worker.process.wait()
    log = assembler.tidy(logs.without_records(worker.log()))
    if not worker.is_ready and status != -signal.SIGKILL:
      raise errors.MissingCompilerError(
          f"{self._plugin.path} does not load with jaxlib"
          f" {jaxlib.version.__version__}:\n{log}") from None
    if status == -signal.SIGABRT and log:  # As it would beside a real GPU.
      return Reply(f"The compiler aborts the process.\n{log}", "")
    raise refusals.NoVerdictError(
        f"the compiler crashed with status {status}\n{log}") from None

  def _stop(self) -> None:
    if self._worker:
      self._worker.stop()
    self._worker = None

  def _disown(self) -> None:
    """Leaves the worker to the process that this one was forked from."""
    self._lock = threading.RLock()
    if self._worker:
      self._worker.disown()
    self._stop()


_compilers: dict[str | None, Compiler] = {}


def get(
    device: devices.Device, *, for_its_arch_alone: bool = False
) -> Compiler:
  """Returns a compiler for `device`, or raises MissingCompilerError."""
  plugin = plugins.get(device)
  key = device.arch if for_its_arch_alone else device.platform
  if key not in _compilers:
    _compilers.setdefault(key, Compiler(plugin))
  return _compilers[key]
