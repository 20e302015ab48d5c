"""Lowers one call, and has its back ends say what it launches."""

import dataclasses
import json
import sys

import jax
import jaxlib.version

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import refusals
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.kernels import backends
from jax_smem_util._src.kernels import custom_calls
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.backends import mosaic_gpu
from jax_smem_util._src.kernels.kinds import base
from jax_smem_util._src.results import results
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import cache
from jax_smem_util._src.toolchain import plugins
from jax_smem_util._src.toolchain import xla

Choices = list[launches.Launch]  # A kernel's launch, or all of its autotuner's.


def caps() -> tuple[int | None, ...]:
  return tuple(backend.cap() for backend in backends.BACKENDS.values())


def compile_call(call: base.Call, device: devices.Device) -> list[Choices]:
  """Returns each kernel that `call` launches on `device`.

  Raises:
    MissingCompilerError: If there is no compiler for `device` or the kernel.
    KernelError: If JAX refuses to lower it, with JAX's own error as the cause,
      or if a compiler gives no verdict.
  """
  internals.check()
  plugins.check_known(device)
  try:
    return _compile(call, device)
  except errors.UnsizableError as error:
    return [[launches.Launch(call.name, None, unsized=str(error))]]
  except refusals.NoVerdictError as error:
    raise refusals.NoVerdictError(
        f"{device.kind} has no figure for {_label(call, call.name)}: {error}"
    ) from None
  except lowering.FaultInJaxError as error:
    raise refusals.KernelError(
        f"JAX itself fails as it lowers {_label(call, call.name)}: {error}",
        f"JAX itself fails as it lowers it: {error}") from error.__cause__
  except lowering.LoweringError as error:
    kind = refusals.KernelError
    if refusals.tells_of_a_missing_feature(str(error)):
      kind = refusals.MissingFeatureError
    raise kind(
        f"{device.kind} cannot run {_label(call, call.name)}: {error}",
        str(error)) from error.__cause__


def _label(call: base.Call, name: str) -> str:
  return f"the kernel {results.label(name, call.source)}"


def _key(custom_call: custom_calls.CustomCall, device: devices.Device) -> str:
  """Returns all that a back end's answer depends on."""
  ptxas = assembler.find() if device.platform == "cuda" else None
  plugin = plugins.why_missing(device) or plugins.get(device).identity
  triton = getattr(sys.modules.get("triton"), "__version__", None)
  toolchain = (jax.__version__, jaxlib.version.__version__, plugin,
               ptxas.identity if ptxas else None, xla.variables(),
               triton if "triton_kernel" in custom_call.target else None)
  code = backends.BACKENDS[custom_call.target].identity(custom_call)
  return repr((toolchain, launches.spec_of(device), custom_call.is_dropped,
               custom_call.has_arrays)) + code


def _compile(call: base.Call, device: devices.Device) -> list[Choices]:
  unlowered = call.unlowered()
  if launches.judge(unlowered, launches.spec_of(device)):
    return [[unlowered]]
  if own := call.compile(device):
    return [[launch] for launch in own]
  try:
    with mosaic_gpu.our_ptxas:
      module = call.lower(device)
  except lowering.LoweringError as error:
    return [[_from_error(error, call, device)]]
  lowered = custom_calls.in_module(module)
  found = []
  for custom_call in lowered:
    if custom_call.target in backends.BACKENDS:
      found.append(_read(custom_call, device))
    elif backends.launches_a_kernel(custom_call.target):
      why = f"It is launched through {custom_call.target}."
      found.append([launches.Launch(call.name, None, unsized=why)])
  if call.is_kernel and not found:
    if lowered:
      raise errors.unsupported_jax(f"it launches {call.name} in an unknown way")
    # A kernel with no output and no effect is never launched.
    return [[launches.Launch(call.name, 0)]]
  return found


def _read(
    custom_call: custom_calls.CustomCall, device: devices.Device
) -> Choices:
  """Has its back end read a lowered call, unless the cache has the answer."""
  key, target = _key(custom_call, device), custom_call.target
  if stored := cache.load(key):
    return list(map(launches.Launch.from_json, json.loads(stored)))
  choices = [dataclasses.replace(launch, target=target)
             for launch in backends.BACKENDS[target].read(custom_call, device)]
  if custom_call.is_dropped:  # As for an empty batch, whose grid is no fault.
    choices = [dataclasses.replace(choice, grid=(1, 1, 1))
               for choice in choices]
  # The key does not cover what else of a toolkit may be missing.
  reasons = [launch.unassembled or launch.complaint for launch in choices]
  if not any(map(assembler.is_about_the_toolchain, reasons)):
    cache.store_kernel(
        key, json.dumps(choices, default=dataclasses.asdict).encode())
  return choices


def _from_error(
    error: lowering.LoweringError, call: base.Call, device: devices.Device
) -> launches.Launch:
  """Returns the launch that a back end gave up on for its size, or raises."""
  used = {eqn.primitive.name for eqn in jaxprs.equations(call.params)}
  for target, backend in backends.BACKENDS.items():
    if launch := backend.read_error(error, used):
      return dataclasses.replace(launch, target=target)
  raise error
