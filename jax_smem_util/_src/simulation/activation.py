"""Starts a simulation, for a thread or for a whole run. It imports no JAX."""

import atexit
from collections.abc import Iterator
import contextlib
import os
import sys
import types

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import patching
from jax_smem_util._src.common import settings as settings_lib
from jax_smem_util._src.core import devices
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.jax_bridge import users_caches
from jax_smem_util._src.results import record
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
  if runs.current().settings.check_only:
    purpose = poses.Purpose.CHECK_ONLY
  with (users_caches.kept_apart(), interception.patches,
        disguise.pose(device, purpose, all_threads)):
    yield


_process = contextlib.ExitStack()


def start(run: runs.Run) -> None:
  """Simulates a device in the whole process, in place of any before it.

  That waits for JAX to be imported, so that a test can first set its variables.
  """
  settings = run.settings

  def begin(jax: types.ModuleType) -> None:
    assert settings.device
    if settings.device_count:
      _set_device_count(jax, settings.device_count)
    _process.enter_context(simulating(settings.device, all_threads=True))

  _process.close()
  atexit.register(_process.close)  # While Python is still whole.
  if settings.report:
    record.append(settings.report)
  if settings.device:
    from jax_smem_util._src.simulation import children

    _process.enter_context(devices.assume(settings.device, all_threads=True))
    _process.enter_context(children.patches)
    _process.callback(patching.when_imported("jax", begin))
  if run.gives_placeholders:
    from jax_smem_util._src.simulation import comparisons
    from jax_smem_util._src.simulation import rewriting

    _process.enter_context(comparisons.patches)
    _process.enter_context(rewriting.patches)


def fail_when_used(error: Exception) -> None:
  """Raises `error` once JAX is imported, unless a run is started first."""
  def fail(jax: types.ModuleType) -> None:
    raise error

  _process.callback(patching.when_imported("jax", fail))


def _set_device_count(jax: types.ModuleType, count: int) -> None:
  """CPU devices stand for the GPUs, even beside a real one."""
  try:
    jax.config.update("jax_num_cpu_devices", count)
  except RuntimeError:
    raise errors.InputError(
        f"JAX has already started, so it cannot be given {count} devices. Set"
        f" JAX_NUM_CPU_DEVICES={count} instead.") from None
  jax.config.update("jax_platforms", "cpu")


def check_device_count(settings: settings_lib.Settings) -> None:
  """Raises if the suite's own code has overruled the device count."""
  if settings.device_count and (jax := sys.modules.get("jax")):
    count = jax.config.jax_num_cpu_devices
    if count != settings.device_count:
      raise errors.InputError(
          f"A device count of {settings.device_count} was asked for, but the"
          f" suite sets jax_num_cpu_devices to {count}. Ask for that many, or"
          " take the setting out of the suite.")


@contextlib.contextmanager
def running(
    settings: settings_lib.Settings, is_script: bool = False
) -> Iterator[runs.Run]:
  """Starts a run, for a runner."""
  from unittest import mock  # Late: it is slow to import.

  # For the processes that tests start.
  variables = {devices.DEVICE_VARIABLE: settings.device_name,
               settings_lib.REPORT_VARIABLE: str(settings.report or "")}
  run = runs.Run(settings, bool(settings.gpu), is_script)
  try:
    with mock.patch.dict(os.environ, variables), runs.entered(run):
      start(run)
      yield run
  finally:
    start(runs.current())
