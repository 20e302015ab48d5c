"""Starts a simulation, for one thread or for the process. Imports no JAX."""

import atexit
from collections.abc import Iterator
import contextlib
import functools
import logging
from typing import Any

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.simulation import imports
from jax_smem_util._src.simulation import ledger

logger = logging.getLogger(__name__)


def why_unchecked(device: devices.Device) -> str | None:
  """Says why kernels cannot be checked for `device`, if they cannot."""
  try:
    if device.is_gpu:
      from jax_smem_util._src.compilers import xla

      xla.get(device)
  except errors.MissingCompilerError as error:
    return str(error)
  return None


@functools.cache  # Once for each cause.
def _warn(cause: str) -> None:
  logger.warning("Simulating with kernels unchecked: one that overflows will"
                 " not fail. %s", cause)


@contextlib.contextmanager
def simulating(
    device: devices.Device, all_threads: bool = False
) -> Iterator[None]:
  """Has JAX pose as `device`, and holds each kernel against it."""
  import jax  # noqa: F401  First, as `start` may be waiting for it.

  if cause := why_unchecked(device):
    _warn(cause)
  with contextlib.ExitStack() as stack:
    with errors.supported_jax():
      from jax_smem_util._src.compilers import posing
      from jax_smem_util._src.simulation import interception

      stack.enter_context(interception.patches)
    purpose: Any = "check" if ledger.run.check_only else "run"
    stack.enter_context(posing.pose(device, purpose, all_threads))
    yield


_process = contextlib.ExitStack()
atexit.register(_process.close)  # While Python is still whole.


def start() -> None:
  """Simulates the device in JAX_SMEM_DEVICE, in place of any before it.

  That waits for JAX to be imported, so that a test can first set its variables.
  """
  def begin(_: Any) -> None:
    if device := devices.process_device():
      _process.enter_context(simulating(device, all_threads=True))

  _process.close()
  _process.callback(imports.when_imported("jax", begin))
  if ledger.run.check_only:
    from jax_smem_util._src.simulation import comparisons

    _process.enter_context(comparisons.patches)
