"""Lowering rules for what the simulated GPU runs and this machine cannot."""

from collections.abc import Callable
import dataclasses
import functools
import re
import traceback
from typing import Any

import jax
from jax._src.interpreters import mlir
import jax.numpy as jnp

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import finding
from jax_smem_util._src.compilers import lowering
from jax_smem_util._src.compilers import mosaic
from jax_smem_util._src.compilers import posing
from jax_smem_util._src.compilers import xla
from jax_smem_util._src.core import devices
from jax_smem_util._src.simulation import checking
from jax_smem_util._src.simulation import ledger
from jax_smem_util._src.simulation import placeholders

Rule = Callable[..., Any]


def rule_for(
    ctx: Any, rules: dict[str, Rule], default: Rule | None,
    params: dict[str, Any], pose: posing.Pose, is_checked: bool,
) -> Rule | None:
  """Returns the rule for an equation, or None if JAX's own will do."""
  __tracebackhide__ = True
  platforms = tuple(ctx.platforms or ctx.module_context.platforms)
  device, primitive, name = pose.device, ctx.primitive, ctx.primitive.name
  if name in finding.KERNELS:
    real = posing.real_device()
    call = finding.Call(primitive, ctx.avals_in, params,
                        jax.sharding.get_abstract_mesh(), ())
    if platforms != (real.platform,) or checking.is_for_tpu(call):
      return None
    if not is_checked:  # It came by a way that `interception` does not know.
      checking.check([call], device, not real.is_gpu)
    return _kernel_rule(call, rules.get(real.platform, default), pose, real)
  if name == "call_exported":
    return _exported_rule(default, params["exported"], platforms, pose)
  if platforms != ("cpu",):
    return None
  if name == "dot_general" and isinstance(
      params["precision"], jax.lax.DotAlgorithm | jax.lax.DotAlgorithmPreset):
    return mlir.lower_fun(_dot, multiple_results=False)
  if not (rules or default) and (
      primitive in mlir._platform_specific_lowerings[device.platform]):
    hint = " (cuDNN)" if "attention" in name or "cudnn" in name else ""
    ledger.cannot_run(device, f"{name}{hint} needs a real GPU")
  return None


def _kernel_rule(
    call: finding.Call, jaxs: Any, pose: posing.Pose, real: devices.Device
) -> Rule | None:
  __tracebackhide__ = True
  if call.params.get("interpret"):
    return None
  if pose.purpose == "check":
    return _zeros
  if real.is_gpu and _can_run(call, real, pose.device):
    return functools.partial(_as_itself, jaxs)
  return functools.partial(_interpreted, call, jaxs, pose.device)


def _exported_rule(
    jaxs: Any, exported: Any, platforms: tuple[str, ...], pose: posing.Pose
) -> Rule | None:
  """For a function that was exported for the simulated GPU alone."""
  if exported.platforms != (pose.device.platform,) or (
      platforms in (exported.platforms, ("tpu",)) or platforms[1:]):
    return None
  calls = re.findall(r"custom_call @(\S+?)\(", exported.mlir_module())
  if not any(map(finding.KERNEL_TARGETS.search, calls)):
    for_here = dataclasses.replace(exported, platforms=platforms)
    return lambda *args, exported: jaxs(*args, exported=for_here)
  if pose.purpose != "check":
    ledger.cannot_run(pose.device, f"the kernels of {exported.fun_name} fit,"
                      " but once exported they need a real GPU")
  return _zeros


def _can_run(
    call: finding.Call, real: devices.Device, simulated: devices.Device
) -> bool:
  """What fits a small GPU can overflow a large one, which buffers more."""
  if real.arch == simulated.arch or not xla.is_installed(real):
    return True
  try:
    return all(f.bytes <= f.limit for f in checking.figures(call, real))
  except errors.NoVerdictError:
    raise
  except errors.KernelError:
    return False


def _as_itself(rule: Rule, *args: Any, **params: Any) -> Any:
  with posing.pose(None, "run"):
    return rule(*args, **params)


def _interpreted(
    call: finding.Call, rule: Rule, device: devices.Device, /, *args: Any,
    **params: Any,
) -> Any:
  __tracebackhide__ = True
  lacks = _what_the_interpreter_lacks(call)
  if not lacks:
    try:
      return rule(*args, **params | {"interpret": True})
    except Exception as error:
      if not (lacks := _missing_feature(error, xla.is_installed(device))):
        raise
  state = f"fits {device.kind}" if xla.is_installed(device) else "is unchecked"
  ledger.cannot_run(device, (
      f"the kernel {call.name} {state}, but cannot be interpreted here"
      f" ({lacks})"))


def _missing_feature(error: Exception, has_compiled: bool) -> str | None:
  """Names what the interpreter lacks, unless `error` is the kernel's own."""
  *_, (frame, _) = traceback.walk_tb(error.__traceback__)
  text, function = str(error).partition("\n")[0][:200], frame.f_code.co_name
  if isinstance(error, NotImplementedError):
    return text or f"{function} is not implemented for it"
  # These two it reports less plainly.
  if has_compiled and text.startswith("Found an unbound axis name"):
    return "it has no named axes"
  if "atomic" in function and "not enough values to unpack" in text:
    return "it has no atomics on a whole reference"
  return None


def _what_the_interpreter_lacks(call: finding.Call) -> str | None:
  """Names a feature on which the interpreter would fail obscurely, or err."""
  if not call.is_pallas:
    return "only Pallas has an interpreter"
  params = call.params
  if (params.get("mesh") or params.get("meshes")) and (
      params["input_output_aliases"] and jax.__version_info__ < (0, 11, 2)):
    return "before JAX 0.11.2, its writes would be lost"
  if mosaic.is_used_by(call):
    for kind in (type(var.aval) for eqn in finding.equations(params)
                 for var in eqn.invars):
      if "mosaic_gpu" in kind.__module__:
        return f"it lacks Mosaic GPU's {kind.__name__}"
  return None


def _zeros(ctx: Any, *operands: Any, **params: Any) -> Any:
  placeholders.note_untraceable()
  return lowering.zeros(ctx)


def _dot(lhs: Any, rhs: Any, *, precision: Any, **params: Any) -> Any:
  """XLA's CPU back end refuses most of the GPU's dot algorithms."""
  out_type = params["preferred_element_type"] or jnp.result_type(lhs, rhs)
  wide = jnp.float64 if jnp.float64 in (lhs.dtype, rhs.dtype) else jnp.float32
  name = getattr(precision, "name", "")
  rounded = {"F16": jnp.float16, "BF16": jnp.bfloat16}.get(name.split("_")[0])
  if rounded and not re.search(r"_X\d", name):
    lhs, rhs = lhs.astype(rounded), rhs.astype(rounded)
  if jnp.issubdtype(out_type, jnp.integer):
    wide = out_type
  params |= {"precision": None, "preferred_element_type": jnp.dtype(wide)}
  return jax.lax.dot_general_p.bind(
      lhs.astype(wide), rhs.astype(wide), **params).astype(out_type)
