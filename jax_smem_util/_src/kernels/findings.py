"""Judges a kernel's launch for a GPU, and records the outcome as a Finding."""

import dataclasses

from jax_smem_util._src.core import devices
from jax_smem_util._src.kernels import backends
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels import sizing
from jax_smem_util._src.kernels.kinds import base
from jax_smem_util._src.results import results


def of_call(call: base.Call, device: devices.Device) -> results.Finding:
  """Returns what is known of a call's kernel before it is compiled."""
  limit = device.known_limit()
  source = operands = details = ""
  with base.describing():
    source, operands = call.source, call.operands
    details = ", ".join(call.details())
  return results.Finding(device.kind, call.name, source, None, limit, limit,
                         operands=operands, details=details)


def of_kernel(
    call: base.Call, choices: sizing.Choices, device: devices.Device, *,
    capped: bool = False,
) -> results.Finding:
  """Returns what becomes of one kernel on `device`.

  Args:
    call: The call that launches it.
    choices: Its launch, or all those that its autotuner chooses among.
    device: The GPU.
    capped: Whether JAX's artificial limit for tests counts too.
  """
  spec = launches.spec_of(device)
  launch = launches.deciding(choices, spec)
  known = of_call(call, device)
  # The cache gives kernels that differ only in name one entry, and one name.
  if launch.source or not (call.is_kernel or launch.unsized):
    known = dataclasses.replace(
        known, kernel=launch.name, source=launch.source or known.source)
  if launch.unsized and not launches.judge(launch, spec):
    return dataclasses.replace(known, unsized=(
        f"jax_smem_util cannot measure the kernel {known.label}."
        f" {launch.unsized}"))
  limit = _limit(launch, spec.smem) if capped else spec.smem
  if (launch.bytes or 0) > limit:
    spec = dataclasses.replace(spec, smem=limit)
  name = known.kernel
  doubts = [f"{name} {doubt}." for doubt in launches.doubts(launch, spec)]
  backend = backends.BACKENDS.get(launch.target)
  is_exact = not backend or backend.is_exact_on(device)
  if not is_exact:
    doubts.append(f"the need of {name} is not exact. Real GPUs"
                  " of this kind have overflowed where it seemed to fit.")
  settings = [f"{option}={value}" for option, value in launch.options.items()]
  tuned = [choice for choice in choices if choice.configuration]
  finding = dataclasses.replace(
      known,
      bytes=launch.bytes,
      limit=limit,
      details=", ".join(filter(None, [known.details, *settings])),
      configurations=len(tuned),
      lost=tuple(choice.configuration for choice in tuned
                 if launches.overflows(choice, spec)),
      spilled_bytes=launch.spilled_bytes,
      notes=launch.notes,
      doubts=tuple(doubts),
      is_exact=is_exact,
      buffers=call.buffers,
      target=launch.target)

  refusal = launches.judge(launch, spec)
  if refusal is None:
    return dataclasses.replace(finding, unassembled=launch.unassembled)
  why = refusal.reason
  if launch.configuration:
    why = f"in the configuration {launch.configuration}, {why}"
  if refusal.is_overflow:
    why = launch.overflow_words or why
  return dataclasses.replace(finding, cause=refusal.cause, why=why,
                             lacks_a_feature=refusal.is_for_a_missing_feature)


def _limit(launch: launches.Launch, device_limit: int) -> int:
  cap = backends.BACKENDS[launch.target].cap() if launch.target else None
  return device_limit if cap is None else min(cap, device_limit)
