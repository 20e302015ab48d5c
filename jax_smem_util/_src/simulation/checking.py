"""Holds a computation's kernels against the simulated device."""

from collections.abc import Sequence
import os
from typing import Any
import weakref

import jax
from jax._src.interpreters import partial_eval

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import finding
from jax_smem_util._src.compilers import kernels
from jax_smem_util._src.compilers import lowering
from jax_smem_util._src.compilers import mosaic
from jax_smem_util._src.compilers import xla
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import overflows
from jax_smem_util._src.records import kernel_list
from jax_smem_util._src.simulation import ledger

# A function that is called in a loop is searched and sized only once.
_calls: Any = weakref.WeakKeyDictionary()
_figures: Any = weakref.WeakKeyDictionary()


def calls_in(jaxpr: Any, device: devices.Device) -> list[finding.Call]:
  """Returns the calls that `device` would compile for a closed jaxpr."""
  known = _calls.setdefault(jaxpr, {})
  if device.platform not in known:
    calls = list(finding.in_jaxpr(jaxpr, device.platform))
    if calls:  # JAX drops those whose results go unused.
      live, *_ = partial_eval.dce_jaxpr_consts(
          getattr(jaxpr, "jaxpr", jaxpr), [True] * len(jaxpr.out_avals))
      calls = list(finding.in_jaxpr(live, device.platform))
    known[device.platform] = [call for call in calls if not is_for_tpu(call)]
  return known[device.platform]


def is_for_tpu(call: finding.Call) -> bool:
  options = [call.params.get("interpret"), *call.back_end_options]
  return any("pallas.mosaic." in type(o).__module__ for o in options)


def figures(call: finding.Call, device: devices.Device) -> list[Any]:
  known, key = _figures.setdefault(call, {}), (device, mosaic.cap())
  if key not in known:
    known[key] = kernels.need(call, device)
  return known[key]


def check(
    calls: Sequence[finding.Call], device: devices.Device, on_cpu: bool
) -> list[finding.Call]:
  """Raises what `device` would raise. Returns the calls that it checked."""
  __tracebackhide__ = True
  usage, checked, failures = ledger.current(), [], []
  for call in calls:
    is_interpreted = call.is_pallas and call.params["interpret"]
    if is_interpreted and not on_cpu:
      continue  # With a GPU at hand it is meant: any GPU would interpret.
    if not xla.is_installed(device):
      usage.unchecked.add(f"{call.name}, for want of a compiler")
      continue
    try:
      found = figures(call, device)
    except errors.NoVerdictError:
      raise
    except errors.KernelError as error:
      if is_interpreted:  # The real GPU would not have compiled it either.
        usage.unchecked.add(f"{call.name}, which only an interpreter can run")
      else:  # The cause is JAX's own complaint, from lowering.
        failures.append(
            error.__cause__ or jax.errors.JaxRuntimeError(str(error)))
      continue
    checked += [call] if found else []
    for figure in found:
      note(figure, call.source, device)
      if figure.bytes > figure.limit:
        overflow = overflows.parse_smem_error(figure.overflow_message)
        is_mosaic = overflow and overflow.mosaic_gpu
        kind = ValueError if is_mosaic else jax.errors.JaxRuntimeError
        failures.append(kind(figure.overflow_message))
  if failures:  # Only now, so that the kernel list has them all.
    raise failures[0]
  return checked


def note(figure: lowering.Figure, source: str, device: devices.Device) -> None:
  ledger.current().kernels.add((kernel_list.Kernel(
      device.kind, figure.name, kernel_list.portable(source), figure.bytes,
      device.known_limit()), figure.limit))


def what_needs_a_gpu(call: finding.Call) -> str | None:
  """Names any output of a kernel's that only really running it can give."""
  if getattr(call.params.get("compiler_params"), "profile_space", 0):
    return "Mosaic GPU's profiler"
  if call.primitive.name == finding.MOSAIC or mosaic.is_used_by(call):
    for name in ("PTX", "PTXAS", "SASS", "LLVM", "RESOURCES"):
      if os.environ.get(f"MOSAIC_GPU_DUMP_{name}"):
        return f"MOSAIC_GPU_DUMP_{name}"
  return None
