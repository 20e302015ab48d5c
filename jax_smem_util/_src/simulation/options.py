"""Starts a run: from variables, or from a runner's flags."""

import argparse
from collections.abc import Iterator
import contextlib
import os
import sys

from jax_smem_util._src import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.records import kernel_list
from jax_smem_util._src.records import record
from jax_smem_util._src.simulation import activation
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import unittest_runner


def positive_count(word: str) -> int:
  """A type for argparse."""
  if not word.isdecimal() or int(word) < 1:
    raise argparse.ArgumentTypeError(f"{word!r} is not a count, such as 2")
  return int(word)


def apply_variables() -> None:
  """Called on import. Unless our variables are set, nothing is started."""
  devices.simulators.append(activation.simulating)
  outcomes.listeners.append(runs.note_outcome)
  try:
    record.start()
  except OSError:
    if sys.argv[:1] != ["-m"]:  # The command line has its own way to say so.
      raise
  if os.environ.get(devices.DEVICE_VARIABLE):
    activation.start(runs.current())
    unittest_runner.finish_at_exit(runs.current())


def _check(run: runs.Run, prefix: str, device_name: str | None) -> None:
  needing_a_gpu = {
      "check-only": run.check_only, "kernels": run.kernel_file,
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
  if file := kernel_list.path(run.kernel_file):
    run.kernel_file = str(file)  # A test may change directory.

  from unittest import mock  # Late: it is slow to import.

  with contextlib.ExitStack() as stack:
    # Last, with the variables restored.
    stack.callback(activation.start, runs.current())
    # The variables reach the core, and processes that tests start.
    for name, value in ((devices.DEVICE_VARIABLE, device_name),
                        (record.REPORT_VARIABLE, report)):
      if value:
        stack.enter_context(mock.patch.dict(os.environ, {name: value}))
    stack.enter_context(runs.entered(run))
    record.start()
    activation.start(run)
    yield
