"""What this machine really has, and what a posing GPU's driver would answer."""

from collections.abc import Callable, Iterator
import functools
import logging
import os
import sys
import types
from typing import Any

import jax
from jax._src import hardware_utils
from jax._src import lib
from jax._src import xla_bridge

from jax_smem_util._src.common import frames
from jax_smem_util._src.common import patching
from jax_smem_util._src.core import gpus
from jax_smem_util._src.jax_bridge import poses

# With no CUDA plugin, JAX poses with the libraries of CUDA 13.0.
_VERSIONS = {"cuda_runtime": 13000, "cublas": 130000, "cudnn": 91200,
             "cufft": 12000, "cupti": 130000, "cusolver": 12003,
             "cusparse": 12602}


def host_memory_stats() -> dict[str, int]:
  """Returns the fields that a GPU has, for an idle one of the host's size."""
  size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
  zeros = ("num_allocs", "bytes_in_use", "peak_bytes_in_use",
           "largest_alloc_size", "bytes_reserved", "peak_bytes_reserved",
           "largest_free_block_bytes", "pool_bytes", "peak_pool_bytes")
  return dict.fromkeys(zeros, 0) | {"bytes_limit": size}


def _capability(gpu: poses.Pose) -> int:
  return gpus.capability(gpu.device.arch)


def _has_multicast(gpu: poses.Pose) -> bool:
  return gpus.has_multicast(gpu.device.kind, gpu.device.arch)


def _answer(
    answer: Callable[[poses.Pose], object], real: Any, *args: Any, **kwargs: Any
) -> object:
  gpu = poses.current()
  # While JAX starts, a GPU's plugin must find out what is really there.
  if gpu and not _is_starting():
    return answer(gpu)
  return real(*args, **kwargs)


def _is_starting() -> bool:
  return xla_bridge._default_backend is None and any(
      frames.module_of(frame).startswith("jax_plugins.")
      for frame in frames.callers(skipping=__name__))


def _patches_of(
    module: object, answers: dict[str, Callable[[poses.Pose], object]]
) -> Iterator[patching.Patch]:
  for name, answer in answers.items():
    if hasattr(module, name):  # That depends on the plugins and their release.
      yield patching.wrap(module, name, functools.partial(_answer, answer))


def cuda_version() -> int:
  return _as_built("cuda_runtime")


def _as_built(library: str, gpu: poses.Pose | None = None) -> int:
  ask = getattr(lib.cuda_versions, f"{library}_build_version", None)
  return ask() if ask else _VERSIONS[library]


def _without_the_plugin(
    answers: dict[str, Callable[[poses.Pose], object]]
) -> Iterator[patching.Patch]:
  """Gives a `cuda_versions` to each module that has imported None for it."""
  def as_with_no_gpu(*args: Any) -> int:
    return 0

  stand_in = types.SimpleNamespace(**{
      name: functools.partial(_answer, answer, as_with_no_gpu)
      for name, answer in answers.items()})
  for module in list(sys.modules.values()):
    is_plain = type(module) is types.ModuleType  # A lazy one would be loaded.
    if is_plain and vars(module).get("cuda_versions", True) is None:
      yield patching.Patch(module, "cuda_versions", stand_in)


def patches() -> Iterator[patching.Patch]:
  yield from _patches_of(lib.gpu_triton, {
      "get_compute_capability": _capability,
      "get_arch_details": lambda gpu: gpu.device.arch})
  cuda: dict[str, Callable[[poses.Pose], object]] = {
      "cuda_compute_capability": _capability,
      "cuda_device_count": lambda gpu: jax.local_device_count(),
      "cuda_supports_multicast": _has_multicast}
  # With no GPU, CUDA's libraries are taken to be those that JAX was built for.
  if lib.cuda_versions is None or not has_nvidia_gpu():
    for library in _VERSIONS:
      cuda[f"{library}_get_version"] = functools.partial(_as_built, library)
    cuda["cuda_driver_get_version"] = cuda["cuda_runtime_get_version"]
  if lib.cuda_versions is None:
    yield from _without_the_plugin(cuda)
  else:
    yield from _patches_of(lib.cuda_versions, cuda)


def has_nvidia_gpu() -> bool:
  return hardware_utils.has_visible_nvidia_gpu()


def has_amd_gpu() -> bool:
  return os.path.exists("/dev/kfd")


def cuda_folder() -> str | None:
  """Returns where JAX would have XLA look for CUDA's tools."""
  return lib.cuda_path


def is_worth_logging(record: logging.LogRecord) -> bool:
  """Filters out a plugin's failure to start, unless its GPU is present.

  With no GPU, a plugin is installed only for its compiler.
  """
  text = record.getMessage()
  if not text.startswith("Jax plugin configuration error"):
    return True
  if "xla_cuda" in text:
    return has_nvidia_gpu()
  return "xla_rocm" not in text or has_amd_gpu()
