"""Holds a computation's kernels against the simulated GPU."""

from collections.abc import Sequence
import contextlib
import dataclasses
import weakref

import jax
from jax.extend import core

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import refusals
from jax_smem_util._src.jax_bridge import disguise
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.kernels import backends
from jax_smem_util._src.kernels import discovery
from jax_smem_util._src.kernels import findings
from jax_smem_util._src.kernels import sizing
from jax_smem_util._src.kernels.kinds import base
from jax_smem_util._src.results import caveats
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import trackers

Failures = dict[BaseException, results.Finding]  # By what the GPU would raise.
_COMPILER_TROUBLES = (refusals.NoVerdictError, errors.MissingCompilerError)
# A function that is called in a loop is searched and compiled only once.
_calls: weakref.WeakKeyDictionary[
    core.ClosedJaxpr, dict[str, list[base.Call]]] = weakref.WeakKeyDictionary()
_findings: weakref.WeakKeyDictionary[
    base.Call, dict[object, list[results.Finding]]
] = weakref.WeakKeyDictionary()


def on_cpu() -> bool:
  return not disguise.real_device().is_gpu


def calls_in(
    jaxpr: core.ClosedJaxpr, device: devices.Device
) -> list[base.Call]:
  """Returns the calls that `device` would compile for a computation."""
  known = _calls.setdefault(jaxpr, {})
  if device.platform not in known:
    calls = list(discovery.in_jaxpr(jaxpr, device.platform))
    if calls:
      calls = list(discovery.in_jaxpr(jaxprs.live_part(jaxpr), device.platform))
    known[device.platform] = [
        call for call in calls if not (call.is_for_tpu or call.is_callback)]
  return known[device.platform]


def findings_of(
    call: base.Call, device: devices.Device
) -> list[results.Finding]:
  known, key = _findings.setdefault(call, {}), (device, sizing.caps())
  if key not in known:
    known[key] = [findings.of_kernel(call, choices, device, capped=True)
                  for choices in sizing.compile_call(call, device)]
  return known[key]


def check(calls: Sequence[base.Call], gpu: poses.Pose) -> list[base.Call]:
  """Raises what the GPU would raise. Returns the calls that it would launch."""
  __tracebackhide__ = True
  tracker, launched = runs.current().tracker, []
  failures: Failures = {}
  for call in calls:
    if call.asks_to_be_interpreted and not on_cpu():
      continue  # With a GPU at hand it is meant: any GPU would interpret.
    try:
      has_kernels, its_failures = _check_call(call, gpu.device, tracker)
    except Exception as error:  # Whoever catches it, this run must know.
      if isinstance(error, _COMPILER_TROUBLES):
        tracker.result.no_verdict = str(error)
      else:
        tracker.note_gap(
            results.GapKind.FOREIGN_CODE, str(error), kernel=_label(call))
      raise
    failures |= its_failures
    if has_kernels:
      launched.append(call)
  if launched or failures:
    tracker.values.note_launch()
  if launched and gpu.has_read_a_guess:
    guess = caveats.guessed_cores(gpu.device.kind, gpu.core_count)
    tracker.result.add(results.Result(guesses=[guess]))
    _warn_if_no_summary(guess)
  if failures:  # Only now, so that every kernel has been listed.
    # An overflow comes last, so that skipping one never hides another fault.
    first = min(failures, key=lambda error: failures[error].is_overflow)
    tracker.refusals[first] = failures[first]
    raise first
  return launched


def _check_call(
    call: base.Call, device: devices.Device, tracker: trackers.Tracker
) -> tuple[bool, Failures]:
  """Notes a call's kernels. Returns whether it has any, and their failures."""
  failures: Failures
  try:
    found = _as_triton_if_need_be(call, device)
    failures = {_gpus_error(finding): finding for finding in found
                if finding.cause}
  except refusals.NoVerdictError:
    raise
  except refusals.KernelError as error:  # Its cause is JAX's own complaint.
    found = [dataclasses.replace(
        findings.of_call(call, device), cause="compiler", why=error.why)]
    failures = {error.__cause__ or error: found[0]}

  for finding in found:
    if finding.unsized:
      tracker.note_gap(
          results.GapKind.FOREIGN_CODE, finding.unsized, kernel=finding.label)
      _warn_if_no_summary(finding.unsized)
      continue
    if call.asks_to_be_interpreted and finding.is_refused:
      # The real GPU would interpret it too, and so the test would pass.
      tracker.note_gap(
          results.GapKind.INTERPRETED, finding.refusal, kernel=finding.label)
      return False, {}
    tracker.note_finding(finding)
    for note in finding.remarks:
      _warn_if_no_summary(note)
    if finding.unassembled:
      _warn_if_no_summary(caveats.unassembled(finding.unassembled))
  return bool(found), failures


def _as_triton_if_need_be(
    call: base.Call, device: devices.Device
) -> list[results.Finding]:
  """Sizes a call, as Triton's if it is interpreted and only Triton takes it.

  A wrapper may leave its `CompilerParams` out when it interprets, and JAX's
  default back end is then only a guess.
  """
  if other := call.for_the_other_back_end():
    for candidate in (call, other):
      with contextlib.suppress(refusals.KernelError, errors.MissingPluginError):
        found = findings_of(candidate, device)
        if not any(finding.cause for finding in found):
          return found
  return findings_of(call, device)


def _label(call: base.Call) -> str:
  return results.label(call.name, call.source)


def _gpus_error(finding: results.Finding) -> Exception:
  if finding.is_overflow:
    return backends.BACKENDS[finding.target].overflow_error(finding)
  error = jax.errors.JaxRuntimeError(finding.reason)
  error.__cause__ = finding.as_error()
  return error


def _warn_if_no_summary(note: str) -> None:
  if not runs.current().settings.gpu:
    caveats.warn_once(note)
