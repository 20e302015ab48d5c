"""Starts a simulation: for a thread, or from flags or variables for a process.

This file imports no JAX.
"""

import argparse
import atexit
from collections.abc import Iterator
import contextlib
import os
import sys
import types

from jax_smem_util._src import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.jax_bridge import patching
from jax_smem_util._src.records import record
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import unittest_runner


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
  _process.callback(patching.when_imported("jax", begin))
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


def positive_count(word: str) -> int:
  """A type for argparse."""
  if not word.isdecimal() or int(word) < 1:
    raise argparse.ArgumentTypeError(f"{word!r} is not a count, such as 2")
  return int(word)


def apply_variables() -> None:
  """Called on import. Unless our variables are set, nothing is started."""
  devices.simulators.append(simulating)
  outcomes.listeners.append(runs.note_outcome)
  try:
    record.start()
  except OSError:
    if sys.argv[:1] != ["-m"]:  # The command line has its own way to say so.
      raise
  if os.environ.get(devices.DEVICE_VARIABLE):
    start(runs.current())
    unittest_runner.finish_at_exit(runs.current())


def _check(run: runs.Run, prefix: str, device_name: str | None) -> None:
  needing_a_gpu = {
      "check-only": run.check_only,
      "strict": run.strict, "device-count": run.device_count}
  flags = [flag for flag, value in needing_a_gpu.items() if value]
  run.has_flags = bool(flags or device_name)
  with errors.reading_input():
    if device_name is None:
      device = devices.process_device()
    else:
      device = devices.get_device(device_name)
  if flags and not (device and device.is_gpu):
    raise errors.InputError(
        f"{prefix}{flags[0]} needs a GPU to simulate. Name one, as in"
        f" {prefix}device=L4.")


@contextlib.contextmanager
def applied(
    run: runs.Run, prefix: str, device_name: str | None, report: str | None
) -> Iterator[None]:
  """Starts a run. `prefix` is how its flags start, for messages."""
  _check(run, prefix, device_name)

  from unittest import mock  # Late: it is slow to import.

  with contextlib.ExitStack() as stack:
    # Last, with the variables restored.
    stack.callback(start, runs.current())
    # The variables reach the core, and processes that tests start.
    for name, value in ((devices.DEVICE_VARIABLE, device_name),
                        (record.REPORT_VARIABLE, report)):
      if value:
        stack.enter_context(mock.patch.dict(os.environ, {name: value}))
    stack.enter_context(runs.entered(run))
    record.start()
    start(run)
    yield
