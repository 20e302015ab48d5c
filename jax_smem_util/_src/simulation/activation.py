"""Makes Pallas kernels, not just `get_device`, behave as on another GPU."""

import contextlib
import logging
import threading
from typing import Any

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import wrapping

logger = logging.getLogger(__name__)


def why_unchecked(device: devices.Device) -> str | None:
  """Says why kernels cannot be checked for `device`, if they cannot."""
  try:
    if device.is_gpu:
      with errors.supported_jax():
        from jax_smem_util._src.compilers import xla
        from jax_smem_util._src.simulation import interception  # noqa: F401
      xla.get(device)
  except errors.MissingCompilerError as error:
    return str(error)
  return None


_process_device: devices.Device | None = None
_told: set[str] = set()
_lock = threading.Lock()


def _interception(device: devices.Device) -> Any:
  """Patches JAX. Returns the module that did, or None if it could not."""
  with _lock:
    if (cause := why_unchecked(device)) and cause not in _told:
      _told.add(cause)
      logger.warning(
          "Simulating %s with kernels unchecked: one that overflows will not"
          " fail. %s", device.kind, cause)
    with contextlib.suppress(errors.MissingCompilerError):
      with errors.supported_jax():
        from jax_smem_util._src.simulation import interception
      return interception
  return None


def start() -> None:
  """Holds every thread's kernels against the device in JAX_SMEM_DEVICE."""
  global _process_device
  device = devices.process_device()
  if device != _process_device:
    _process_device = device
    if interception := _interception(device or devices.get_device("cpu")):
      interception.simulate_in_all_threads(device)


class _Contexts(threading.local):

  def __init__(self) -> None:
    self.entered: list[contextlib.ExitStack] = []


class KernelSimulation(devices.Simulation):
  """The context that `simulate_device` returns."""

  _contexts = _Contexts()

  def __enter__(self) -> devices.Device:
    with contextlib.ExitStack() as stack:
      device = super().__enter__()
      stack.push(super().__exit__)
      if interception := _interception(device):
        stack.enter_context(interception.simulated(device))
      self._contexts.entered.append(stack.pop_all())
    return device

  def __exit__(self, *exc_info: Any) -> None:
    self._contexts.entered.pop().close()


@wrapping.needs_parentheses
def simulate_device(device: devices.DeviceLike) -> KernelSimulation:
  """A context manager and decorator: this thread's device becomes `device`.

  `get_device` answers with it, and each Pallas kernel is compiled for it. One
  over its limit raises what the real device would raise. One that fits runs on
  the real GPU if there is one, else interpreted.
  """
  return KernelSimulation(device)
