"""Hides the traceback that a GPU plugin with no GPU logs when JAX starts.

Such a plugin is installed only for its compiler, so its failure is no news.
"""

from collections.abc import Iterator
import contextlib
import logging
import os
import threading

from jax._src import hardware_utils
from jax._src import xla_bridge

_lock = threading.Lock()


class _IdlePluginFilter(logging.Filter):
  """Drops a plugin's failure to start, unless its hardware is present."""

  def filter(self, record: logging.LogRecord) -> bool:
    text = record.getMessage()
    if not text.startswith("Jax plugin configuration error"):
      return True
    if "xla_cuda" in text:
      return hardware_utils.has_visible_nvidia_gpu()
    return "xla_rocm" not in text or os.path.exists("/dev/kfd")


def stay_quiet() -> None:
  with _lock:
    xla_bridge.logger.addFilter(_IdlePluginFilter())


@contextlib.contextmanager
def quiet() -> Iterator[None]:
  # The list is replaced, not changed, as another thread may be going over it.
  logger, ours = xla_bridge.logger, _IdlePluginFilter()
  with _lock:
    logger.filters = [*logger.filters, ours]
  try:
    yield
  finally:
    with _lock:
      logger.filters = [f for f in logger.filters if f is not ours]
