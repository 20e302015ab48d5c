"""Applies the options of a run: from variables, or from a runner's flags."""

from collections.abc import Iterator
import contextlib
import os
import sys

from jax_smem_util._src.core import devices
from jax_smem_util._src.records import kernel_list
from jax_smem_util._src.records import record
from jax_smem_util._src.simulation import activation
from jax_smem_util._src.simulation import ledger
from jax_smem_util._src.simulation import unittest_runner


def apply_variables() -> None:
  """Called on import. Unless our variables are set, nothing is started."""
  devices.simulators.append(activation.simulating)
  try:
    record.start()
  except OSError:
    if sys.argv[:1] != ["-m"]:  # The command line has its own way to say so.
      raise
  if os.environ.get(devices.DEVICE_VARIABLE):
    activation.start()
    unittest_runner.finish_at_exit()


@contextlib.contextmanager
def applied(
    prefix: str, device: str | None, report: str | None, check_only: bool,
    kernels: str | None,
) -> Iterator[None]:
  """Starts a run. `prefix` is how its flags start, for messages."""
  gpu = devices.process_device() if device is None else (
      devices.get_device(device))
  if (check_only or kernels) and not (gpu and gpu.is_gpu):
    flag = "check-only" if check_only else "kernels"
    raise ValueError(f"{prefix}{flag} needs a GPU to simulate. Name one, as in"
                     f" {prefix}device=L4.")
  if gpu and (device is not None or check_only or kernels) and (
      cause := activation.why_unchecked(gpu)):
    raise ValueError(
        f"{prefix}device={device or gpu.kind} cannot check kernels. {cause}")
  file = kernel_list.path(kernels) if gpu else None
  if file:
    kernel_list.update(file, "", {})  # A bad path is an error now, not later.

  from unittest import mock  # Late: it is slow to import.

  with contextlib.ExitStack() as stack:
    stack.callback(activation.start)  # Last, with the variables restored.
    # The variables reach xdist's workers, and processes that tests start.
    for name, value in ((devices.DEVICE_VARIABLE, device),
                        (record.REPORT_VARIABLE, report)):
      if value:
        stack.enter_context(mock.patch.dict(os.environ, {name: value}))
    ledger.run.is_summed_up = True
    run = ledger.Run(check_only, str(file) if file else None)
    stack.enter_context(mock.patch.object(ledger, "run", run))
    record.start()
    activation.start()
    yield
