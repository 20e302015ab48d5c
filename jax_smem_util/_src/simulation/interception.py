"""Holds each Pallas kernel against a simulated device as JAX lowers it.

Importing this module patches JAX.
"""

import contextlib
import functools
import importlib
from typing import Any

import jax
from jax._src.interpreters import mlir

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import kernels
from jax_smem_util._src.compilers import plugin_logs
from jax_smem_util._src.compilers import tracing
from jax_smem_util._src.compilers import xla
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.core import overflows

# Part of every key in JAX's caches, so that nothing lowered for one device is
# reused for another, or outside the simulation. Calling it gives a context.
simulated = jax.make_user_context(None)


def simulate_in_all_threads(device: devices.Device | None) -> None:
  simulated._obj.set_global(device)


def _lower(
    primitive: Any, rule: Any, ctx: Any, *operands: Any, **params: Any
) -> Any:
  __tracebackhide__ = True
  device = simulated.value
  platforms = ctx.platforms or ctx.module_context.platforms
  on_cpu = "cpu" in platforms
  if (device is None or not device.is_gpu or tracing.is_measuring()
      or "tpu" in platforms or _is_for_tpu(params)
      # With a GPU at hand, `interpret=True` is meant: any GPU would interpret.
      or (params["interpret"] and not on_cpu)):
    return rule(ctx, *operands, **params)

  call = tracing.Call(
      primitive, ctx.avals_in, params, jax.sharding.get_abstract_mesh())
  if is_checked := xla.is_installed(device):
    _check(call, device)
  if params["interpret"] or (not on_cpu and _real_gpu_can_run(call, device)):
    return rule(ctx, *operands, **params)
  try:
    if _interpreter_drops_writes(params):
      raise NotImplementedError("before JAX 0.11.2, its writes would be lost")
    return rule(ctx, *operands, **params | {"interpret": True})
  except Exception as error:
    # Only if a compiler accepted the kernel is any failure the interpreter's.
    if not is_checked and not isinstance(error, NotImplementedError):
      raise
    state = f"fits {device.kind}" if is_checked else "is unchecked"
    cause = str(error).partition("\n")[0][:200]
    outcomes.skip(outcomes.Outcome(device, (
        f"the kernel {call.name} {state}, but cannot be interpreted here"
        f" ({type(error).__name__}: {cause})")))


def _is_for_tpu(params: dict[str, Any]) -> bool:
  return "pallas.mosaic." in " ".join(
      str(type(params.get(name)))
      for name in ("interpret", "compiler_params", "mesh"))


def _interpreter_drops_writes(params: dict[str, Any]) -> bool:
  """Whether this is a core_map that writes in place, on a JAX that errs."""
  has_mesh = params.get("mesh") or params.get("meshes")
  return bool(has_mesh and params["input_output_aliases"]
              and jax.__version_info__ < (0, 11, 2))


def _check(call: tracing.Call, device: devices.Device) -> None:
  """Raises what `device` would raise for the kernel."""
  __tracebackhide__ = True
  try:
    figure = kernels.need(call, device)
  except errors.KernelError as error:
    if error.__cause__:  # JAX's own complaint, from lowering.
      raise error.__cause__ from None
    raise jax.errors.JaxRuntimeError(str(error)) from None
  if figure.bytes > device.known_limit():
    overflow = overflows.parse_smem_error(figure.overflow_message)
    is_mosaic = overflow and overflow.mosaic_gpu
    raise (ValueError if is_mosaic else jax.errors.JaxRuntimeError)(
        figure.overflow_message)


def _real_gpu_can_run(call: tracing.Call, device: devices.Device) -> bool:
  """What fits a small GPU can overflow a large one, which buffers more."""
  real = devices.get_device(jax.devices()[0])
  if real == device or not xla.is_installed(real):
    return True
  try:
    return kernels.need(call, real).bytes <= real.known_limit()
  except errors.KernelError:
    return False


def _patch() -> None:
  plugin_logs.stay_quiet()
  importlib.import_module("jax.experimental.pallas")  # Registers the rules.
  with contextlib.suppress(ModuleNotFoundError):  # Some releases load it late.
    importlib.import_module("jax._src.pallas.mpmd")
  # A core_map becomes a pallas_call before it is lowered.
  for primitive, entry in list(mlir._lowerings.items()):
    if primitive.name in ("pallas_call", "mpmd_map"):
      rule = functools.partial(_lower, primitive, entry.rule)
      mlir.register_lowering(primitive, rule, inline=entry.inline)


_patch()
