"""Starts a simulation, for one thread or for the process. Imports no JAX."""

import atexit
from collections.abc import Iterator
import contextlib
import os
import sys
import types

from jax_smem_util._src import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.jax_bridge import imports
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.simulation import runs


@contextlib.contextmanager
def simulating(
    device: devices.Device, all_threads: bool = False
) -> Iterator[None]:
  """Has JAX pose as `device`, and holds each kernel against it."""
  internals.check()
  # Late, as these import JAX.
  from jax_smem_util._src.jax_bridge import disguise
  from jax_smem_util._src.jax_bridge import poses
  from jax_smem_util._src.simulation import interception

  purpose = poses.Purpose.SIMULATE
  if runs.current().check_only:
    purpose = poses.Purpose.CHECK_ONLY
  with interception.patches, disguise.pose(device, purpose, all_threads):
    yield


_process = contextlib.ExitStack()
atexit.register(_process.close)  # While Python is still whole.


def start(run: runs.Run) -> None:
  """Simulates the process's device, in place of any before it.

  That waits for JAX to be imported, so that a test can first set its variables.
  """
  def begin(jax: types.ModuleType) -> None:
    if run.device_count:
      _set_device_count(jax, run.device_count)
    if device := devices.process_device():
      _process.enter_context(simulating(device, all_threads=True))

  _process.close()
  _process.callback(imports.when_imported("jax", begin))
  if os.environ.get(devices.DEVICE_VARIABLE):
    from jax_smem_util._src.simulation import children

    _process.enter_context(children.patches)
  if run.check_only:
    from jax_smem_util._src.simulation import comparisons

    _process.enter_context(comparisons.patches)


def _set_device_count(jax: types.ModuleType, count: int) -> None:
  """CPU devices stand for the GPUs, even beside a real one."""
  try:
    jax.config.update("jax_num_cpu_devices", count)
  except RuntimeError:
    raise errors.InputError(
        f"JAX has already started, so it cannot be given {count} devices. Set"
        f" JAX_NUM_CPU_DEVICES={count} instead.") from None
  jax.config.update("jax_platforms", "cpu")


def check_device_count(run: runs.Run) -> None:
  """Raises if the suite's own code has overruled the run's device count."""
  if run.device_count and (jax := sys.modules.get("jax")):
    count = jax.config.jax_num_cpu_devices
    if count != run.device_count:
      raise errors.InputError(
          f"A device count of {run.device_count} was asked for, but the suite"
          f" sets jax_num_cpu_devices to {count}. Ask for that many, or take"
          " the setting out of the suite.")
