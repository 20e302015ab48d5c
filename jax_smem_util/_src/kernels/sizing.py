"""One call's launches: from the cache, or else from a compiler."""

from collections.abc import Callable
import dataclasses
import json

import jax
import jaxlib.version

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import refusals
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.kernels import backends
from jax_smem_util._src.kernels import custom_calls
from jax_smem_util._src.kernels import fingerprint
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.backends import mosaic_gpu
from jax_smem_util._src.kernels.kinds import base
from jax_smem_util._src.results import results
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import cache
from jax_smem_util._src.toolchain import plugins
from jax_smem_util._src.toolchain import xla

_CACHE_FORMAT = 10  # Raise it when a change here could change a stored launch.
# Settings that change how a traced kernel is lowered.
_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision",
             "jax_pallas_use_mosaic_gpu", "jax_pallas_enable_debug_checks")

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
    settled = call.settled()
    identity = settled.identity()
    if identity is not None:
      identity = (call.primitive.name, call.avals, call.mesh, identity)
    key = _key(device, identity)
    return _cached(key, lambda: _compile(settled, device, key is not None))
  except errors.UnsizableError as error:
    return [[launches.Launch(call.name, None, unsized=str(error))]]
  except refusals.NoVerdictError as error:
    raise refusals.NoVerdictError(
        f"{device.kind} has no figure for {_label(call, call.name)}: {error}"
    ) from None
  except lowering.FaultInJaxError as error:
    raise refusals.KernelError(
        f"JAX itself fails as it lowers {_label(call, call.name)}: {error}"
    ) from error.__cause__
  except lowering.LoweringError as error:
    raise refusals.KernelError(
        f"{device.kind} cannot run {_label(call, call.name)}: {error}"
    ) from error.__cause__


def _label(call: base.Call, name: str) -> str:
  return f"the kernel {results.label(name, call.source)}"


def _key(device: devices.Device, identity: object | None) -> str | None:
  if identity is None:
    return None
  ptxas = assembler.find() if device.platform == "cuda" else None
  plugin = plugins.why_missing(device) or plugins.get(device).identity
  toolchain = (jax.__version__, jaxlib.version.__version__, plugin,
               ptxas.identity if ptxas else None, xla.variables())
  gpu = (device.arch, poses.kind_to_lower_for(device), device.smem_limit)
  settings = [getattr(jax.config, name, None) for name in _SETTINGS]
  return fingerprint.fingerprint(
      (_CACHE_FORMAT, toolchain, gpu, caps(), settings, identity))


def _cached(
    key: str | None, compile_now: Callable[[], list[Choices]]
) -> list[Choices]:
  stored = cache.load(key) if key else None
  if stored is not None:
    return [list(map(launches.Launch.from_json, each))
            for each in json.loads(stored)]
  found = compile_now()
  # The key does not cover what else of a toolkit may be missing.
  reasons = [launch.unassembled or launch.complaint
             for choices in found for launch in choices]
  if key and not any(map(assembler.is_about_the_toolchain, reasons)):
    cache.store(key, json.dumps(found, default=dataclasses.asdict).encode())
    cache.compiled.add(key)
  return found


def _compile(
    call: base.Call, device: devices.Device, is_cached: bool
) -> list[Choices]:
  unlowered = call.unlowered()
  if launches.judge(unlowered, launches.spec_of(device)):
    return [[unlowered]]
  try:
    with mosaic_gpu.our_ptxas:
      module = call.lower(device)
  except lowering.LoweringError as error:
    return [[_from_error(error, call, device)]]
  lowered = custom_calls.within(module)
  found = []
  for custom_call in lowered:
    if custom_call.target in backends.BACKENDS:
      found += _read(custom_call, device, is_cached)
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
    custom_call: custom_calls.CustomCall, device: devices.Device,
    is_cached: bool,
) -> list[Choices]:
  """A call that has no key of its own is known by its lowered code."""
  target = custom_call.target
  key = None if is_cached else _key(device, custom_call.alone())

  def compile_now() -> list[Choices]:
    choices = backends.BACKENDS[target].read(custom_call, device)
    if custom_call.is_dropped:  # As for an empty batch, whose grid is no fault.
      choices = [dataclasses.replace(each, grid=(1, 1, 1)) for each in choices]
    return [[dataclasses.replace(each, target=target) for each in choices]]

  return _cached(key, compile_now)


def _from_error(
    error: lowering.LoweringError, call: base.Call, device: devices.Device
) -> launches.Launch:
  """Returns the launch that a back end gave up on for its size, or raises."""
  used = {eqn.primitive.name for eqn in jaxprs.equations(call.params)}
  for target, backend in backends.BACKENDS.items():
    if launch := backend.read_error(error, used):
      return dataclasses.replace(launch, target=target)
  raise error
