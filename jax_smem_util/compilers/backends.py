"""Starts JAX without the tracebacks of GPU plugins that have no GPU to use.

Such a plugin is installed only for its compiler, so its failure is no news.
"""

import logging
import os
import threading

import jax
from jax._src import hardware_utils
from jax._src import xla_bridge


class IdlePluginFilter(logging.Filter):
  """Drops a plugin's failure to start, unless its hardware is present."""

  def filter(self, record: logging.LogRecord) -> bool:
    text = record.getMessage()
    if not text.startswith("Jax plugin configuration error"):
      return True
    if "xla_cuda" in text:
      return hardware_utils.has_visible_nvidia_gpu()
    return "xla_rocm" not in text or os.path.exists("/dev/kfd")


def stay_quiet() -> None:
  """Keeps JAX quiet whenever it does start."""
  xla_bridge.logger.addFilter(IdlePluginFilter())


_lock = threading.Lock()


def start_quietly() -> None:
  """Starts JAX's back ends now, as tracing would."""
  with _lock:
    if not xla_bridge.backends_are_initialized():
      xla_bridge.logger.addFilter(quiet := IdlePluginFilter())
      try:
        jax.devices()
      finally:
        xla_bridge.logger.removeFilter(quiet)
