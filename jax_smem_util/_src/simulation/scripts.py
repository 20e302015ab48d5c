"""The verdict on a program that has no tests."""

from jax_smem_util._src.core import devices
from jax_smem_util._src.records import text
from jax_smem_util._src.simulation import runs


def verdict(
    run: runs.Run, gpu: devices.Device, file: str, status: int
) -> list[str]:
  """Returns the last lines of a run of `file`, which exited with `status`."""
  suite, lines = run.suite(gpu), []
  kernels = list(suite.users)
  refused = [each.label for each in kernels if each.cause]
  reached = f"{text.count(len(kernels), 'kernel')} that {file} reached"
  if run.outside.has_read:
    lines.append("WARNING: Nothing was computed. Discard what it printed or"
                 " saved, which comes from zeros.")
  if refused:
    lines.append(f"WOULD NOT LAUNCH on {suite.device}: {text.some(refused)}.")
  elif status:
    lines.append(f"NO VERDICT on {suite.device}: {file} failed, so any later"
                 " kernels were not reached.")
  elif not kernels:
    lines.append(f"NO VERDICT on {suite.device}: no kernel was checked.")
  elif any(suite.gaps().values()):
    lines.append(f"NO VERDICT on {suite.device}: no fault in the {reached}, but"
                 " something else was not checked, as listed.")
  else:
    what = "Instructions and device memory were"
    if not suite.unassembled:
      what = "Device memory was"
    lines.append(f"FITS {suite.device}: the {reached}. {what} not checked.")
  return list(map(text.plain, lines))
