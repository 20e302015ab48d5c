"""What this machine really has, whichever GPU JAX poses as."""

import logging
import os

from jax._src import hardware_utils
from jax._src import lib


def has_nvidia_gpu() -> bool:
  return hardware_utils.has_visible_nvidia_gpu()


def has_amd_gpu() -> bool:
  return os.path.exists("/dev/kfd")


def cuda_folder() -> str | None:
  """Returns where JAX would have XLA look for CUDA's tools."""
  return lib.cuda_path


def is_news(record: logging.LogRecord) -> bool:
  """A log filter that drops a plugin's failure, unless its GPU is present.

  Such a plugin is installed only for its compiler.
  """
  text = record.getMessage()
  if not text.startswith("Jax plugin configuration error"):
    return True
  if "xla_cuda" in text:
    return has_nvidia_gpu()
  return "xla_rocm" not in text or has_amd_gpu()
