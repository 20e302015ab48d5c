"""Hides the traceback that a GPU plugin with no GPU logs when JAX starts.

Such a plugin is installed only for its compiler, so its failure is no news.
"""

import logging
import os

from jax._src import hardware_utils


def has_amd_gpu() -> bool:
  return os.path.exists("/dev/kfd")


def is_news(record: logging.LogRecord) -> bool:
  """A log filter that drops a plugin's failure, unless its GPU is present."""
  text = record.getMessage()
  if not text.startswith("Jax plugin configuration error"):
    return True
  if "xla_cuda" in text:
    return hardware_utils.has_visible_nvidia_gpu()
  return "xla_rocm" not in text or has_amd_gpu()
