"""Holds a computation's kernels against the simulated GPU."""

from collections.abc import Sequence
import dataclasses
import weakref

import jax
from jax.extend import core

from jax_smem_util._src import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import refusals
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.jax_bridge import posing
from jax_smem_util._src.kernels import finding
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels import sizing
from jax_smem_util._src.kernels.kinds import base
from jax_smem_util._src.records import caveats
from jax_smem_util._src.records import parts
from jax_smem_util._src.records import results
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import usages

_COMPILER_TROUBLES = (refusals.NoVerdictError, errors.MissingCompilerError)
# A function that is called in a loop is searched and compiled only once.
_calls: weakref.WeakKeyDictionary[
    core.ClosedJaxpr, dict[str, list[base.Call]]] = weakref.WeakKeyDictionary()
_compiled: weakref.WeakKeyDictionary[
    base.Call, dict[object, list[sizing.Compiled]]
] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class _Failure:
  error: BaseException  # What the GPU would raise.
  finding: results.Finding


def on_cpu() -> bool:
  return not posing.real_device().is_gpu


def calls_in(
    jaxpr: core.ClosedJaxpr, device: devices.Device
) -> list[base.Call]:
  """Returns the calls that `device` would compile for a computation."""
  known = _calls.setdefault(jaxpr, {})
  if device.platform not in known:
    calls = list(finding.in_jaxpr(jaxpr, device.platform))
    if calls:
      calls = list(finding.in_jaxpr(jaxprs.live_part(jaxpr), device.platform))
    known[device.platform] = [call for call in calls if not call.is_for_tpu]
  return known[device.platform]


def compiled(call: base.Call, device: devices.Device) -> list[sizing.Compiled]:
  known, key = _compiled.setdefault(call, {}), (device, sizing.caps())
  if key not in known:
    known[key] = sizing.compile_call(call, device)
  return known[key]


def has_a_compiler(call: base.Call, device: devices.Device) -> bool:
  try:
    compiled(call, device)
  except errors.MissingCompilerError:
    return False
  return True


def check(calls: Sequence[base.Call], gpu: poses.Pose) -> list[base.Call]:
  """Raises what the GPU would raise. Returns the calls that it would launch."""
  __tracebackhide__ = True
  usage, launched, failures = runs.current().usage, [], []
  for call in calls:
    if call.asks_to_be_interpreted and not on_cpu():
      continue  # With a GPU at hand it is meant: any GPU would interpret.
    try:
      has_kernels, its_failures = _check_call(call, gpu.device, usage)
    except errors.MissingPluginError as error:
      usage.note_unchecked(f"{call.name}, for want of a compiler", _label(call))
      usage.result.missing_plugin = str(error)
      if runs.current().insists_on(gpu.device):
        usage.result.no_verdict = str(error)
        raise
      caveats.warn_once(caveats.unchecked(str(error)))
      continue
    except errors.UnsizableError as error:
      usage.note_unchecked(str(error), _label(call))
      has_kernels, its_failures = True, []
    except Exception as error:  # Whoever catches it, this run must know.
      usage.note_unchecked(f"{call.name}: {error}", _label(call))
      if isinstance(error, _COMPILER_TROUBLES):
        usage.result.no_verdict = str(error)
      raise
    failures += its_failures
    if has_kernels:
      launched.append(call)
  if launched and gpu.has_read_a_guess:
    guess = caveats.guessed_cores(gpu.device.kind, gpu.core_count)
    usage.result.add(results.Result(guesses=[guess]))
    _warn_if_no_summary(guess)
  if failures:  # Only now, so that every kernel has been listed.
    # An overflow comes last, so that skipping one never hides another fault.
    first = min(failures, key=lambda failure: failure.finding.is_overflow)
    usage.refusals[first.error] = first.finding
    raise first.error
  return launched


def _check_call(
    call: base.Call, device: devices.Device, usage: usages.Usage
) -> tuple[bool, list[_Failure]]:
  """Notes a call's kernels. Returns whether it has any, and their failures."""
  failures = []
  try:
    kernels = compiled(call, device)
  except refusals.NoVerdictError:
    raise
  except refusals.KernelError as error:
    kernels, limit = [], device.known_limit()
    found = results.Finding(
        device.kind, call.name, call.source, None, limit, limit, "compiler",
        str(error), call.operands, _details(call, {}))
    # A cause is JAX's own complaint, from lowering.
    failures.append(_Failure(error.__cause__ or _as_jaxs(error), found))

  for kernel in kernels:
    verdict = kernel.verdict(device, capped=True)
    found = _finding(call, verdict, device)
    if verdict.refusal is None:
      usage.note_finding(found)
      for note in found.notes:
        _warn_if_no_summary(note)
      if cause := verdict.launch.unassembled:
        usage.result.add(results.Result(unassembled=[cause]))
        _warn_if_no_summary(caveats.unassembled(cause))
    elif verdict.refusal.is_overflow:
      failures.append(_Failure(kernel.overflow_error(verdict), found))
    else:
      refusal = sizing.refusal_error(call, verdict, device)
      failures.append(_Failure(_as_jaxs(refusal), found))

  for failure in failures:
    if call.asks_to_be_interpreted and failure.finding.is_refused:
      # The real GPU would interpret it too, and so the test would pass.
      usage.note_unchecked(
          f"it is interpreted, but {failure.finding.reason}", _label(call))
      return False, []
    usage.note_finding(failure.finding)
  return bool(kernels), failures


def _label(call: base.Call) -> str:
  return results.label(call.name, call.source)


def _as_jaxs(refusal: refusals.KernelError) -> Exception:
  error = jax.errors.JaxRuntimeError(str(refusal))
  error.__cause__ = refusals.KernelError("No GPU of this kind can launch it.")
  return error


def _finding(
    call: base.Call, verdict: launches.Verdict, device: devices.Device
) -> results.Finding:
  cause = reason = ""
  breakdown = []
  if verdict.refusal and verdict.refusal.is_overflow:
    breakdown = parts.lines(call.buffers, verdict.launch.bytes)
  if verdict.refusal:
    cause = verdict.refusal.cause
    reason = str(sizing.refusal_error(call, verdict, device))
  return results.Finding(
      device=device.kind,
      kernel=sizing.name_of(call, verdict),
      source=call.source,
      bytes=verdict.launch.bytes,
      device_limit=device.known_limit(),
      limit=verdict.limit,
      cause=cause,
      reason=reason,
      operands=call.operands,
      details=_details(call, verdict.launch.options),
      configurations=verdict.configurations,
      lost=verdict.lost,
      spilled_bytes=verdict.launch.spilled_bytes,
      notes=tuple(sizing.notes_of(call, verdict, device)),
      breakdown=tuple(breakdown))


def _details(call: base.Call, options: dict[str, int]) -> str:
  settings = [f"{name}={value}" for name, value in options.items()]
  return ", ".join(call.details() + settings)


def _warn_if_no_summary(note: str) -> None:
  if not runs.current().gpu:
    caveats.warn_once(note)
