"""Lowering rules for what the simulated GPU runs and this machine cannot."""

import contextlib
import dataclasses
import enum
import functools
import re
import threading
import traceback
from typing import Any, NoReturn

import jax
from jax.interpreters import mlir
import jax.numpy as jnp

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import frames
from jax_smem_util._src.common import patching
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import refusals
from jax_smem_util._src.jax_bridge import disguise
from jax_smem_util._src.jax_bridge import hooks
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.kernels import discovery
from jax_smem_util._src.kernels.kinds import base
from jax_smem_util._src.kernels.kinds import exported
from jax_smem_util._src.kernels.kinds import foreign
from jax_smem_util._src.simulation import checking
from jax_smem_util._src.simulation import placeholders
from jax_smem_util._src.simulation import runs


class CannotInterpret(Exception):
  """A kernel fits, but this machine can only give a placeholder for it."""


class Stage(enum.Enum):
  """What is known of the computation that is being lowered."""

  UNSEEN = enum.auto()  # It came by a way that `interception` does not know.
  CHECKED = enum.auto()
  ONLY_FOR_SHARDINGS = enum.auto()  # It is checked, and will not be run.


class _Thread(threading.local):
  stage = Stage.UNSEEN


_thread = _Thread()


def at(stage: Stage) -> contextlib.AbstractContextManager[None]:
  return patching.setting(_thread, "stage", stage)


def is_only_for_shardings() -> bool:
  return _thread.stage is Stage.ONLY_FOR_SHARDINGS


def rule_for(equation: hooks.Equation) -> lowering.Rule | None:
  """Returns the rule for an equation, or None if JAX's own will do."""
  __tracebackhide__ = True
  gpu = poses.simulated()
  if not gpu:
    return None
  primitive, params = equation.ctx.primitive, equation.params
  kind = discovery.kind_of(primitive, params)
  if kind is exported.ExportedCall:
    return _exported_rule(equation, gpu)
  if kind and kind.is_kernel:
    mesh = jax.sharding.get_abstract_mesh()
    call = kind(primitive, equation.ctx.avals_in, params, mesh)
    return _kernel_rule(call, equation, gpu)
  if equation.platforms != ("cpu",):
    return None
  if primitive is jax.lax.dot_general_p and isinstance(
      params["precision"], jax.lax.DotAlgorithm | jax.lax.DotAlgorithmPreset):
    return mlir.lower_fun(_dot, multiple_results=False)
  cpus_rule = equation.jaxs_rule("cpu")
  gpus_rule = lowering.rule_only_for(primitive, gpu.device.platform)
  if kind is foreign.ForeignCall and cpus_rule and gpus_rule:
    return functools.partial(_by_either_rule, cpus_rule, gpus_rule)
  if cpus_rule or not lowering.has_rule(primitive, gpu.device.platform):
    return None
  if is_only_for_shardings():
    return lowering.zeros
  name = primitive.name
  hint = " (cuDNN)" if "attention" in name or "cudnn" in name else ""
  runs.cannot_run(f"{name}{hint} needs a real GPU")


def _by_either_rule(
    cpus_rule: lowering.Rule, gpus_rule: lowering.Rule, /, *args: Any,
    **params: Any,
) -> Any:
  """Lowers a library's primitive, whose rule for the CPU may refuse the call.

  A real GPU would never have used that rule, so its error is no verdict.
  """
  with contextlib.suppress(Exception):
    return cpus_rule(*args, **params)
  return gpus_rule(*args, **params)


def _kernel_rule(
    call: base.Call, equation: hooks.Equation, gpu: poses.Pose
) -> lowering.Rule | None:
  __tracebackhide__ = True
  real = disguise.real_device()
  if equation.platforms != (real.platform,) or call.is_for_tpu:
    return None
  if _thread.stage is Stage.UNSEEN:
    checking.check([call], gpu)
  if call.asks_to_be_interpreted:
    return None
  if gpu.is_check_only:
    return _zeros
  jaxs = equation.jaxs_rule(real.platform)
  if jaxs and real.is_gpu and _can_run(call, real, gpu.device):
    return functools.partial(_as_itself, jaxs)
  return functools.partial(_interpreted, call, jaxs, gpu.device)


def _exported_rule(
    equation: hooks.Equation, gpu: poses.Pose
) -> lowering.Rule | None:
  """Returns a rule for a function that was exported for that GPU alone."""
  function, platforms = equation.params["exported"], equation.platforms
  jaxs = equation.default
  if function.platforms != (gpu.device.platform,) or jaxs is None:
    return None
  if len(platforms) > 1 or platforms in (function.platforms, ("tpu",)):
    return None
  if not exported.has_kernels(function):
    for_here = dataclasses.replace(function, platforms=platforms)
    return lambda *args, exported: jaxs(*args, exported=for_here)
  if not gpu.is_check_only:
    _cannot_interpret(f"the kernels of {function.fun_name} fit, but once"
                      " exported they need a real GPU")
  return _zeros


def _can_run(
    call: base.Call, real: devices.Device, simulated: devices.Device
) -> bool:
  """Whether the real GPU can run a kernel that the simulated one can.

  What fits a small GPU may overflow a large one, whose compiler buffers more.
  """
  if real.arch == simulated.arch:
    return True
  try:
    found = checking.findings_of(call, real)
  except errors.MissingPluginError:
    return True
  except refusals.NoVerdictError:
    raise
  except refusals.KernelError:
    return False
  return not any(finding.cause for finding in found)


def _as_itself(rule: lowering.Rule, /, *args: Any, **params: Any) -> Any:
  with disguise.as_itself():
    return rule(*args, **params)


def _interpreted(
    call: base.Call, rule: lowering.Rule | None, device: devices.Device, /,
    *args: Any, **params: Any,
) -> Any:
  __tracebackhide__ = True
  lacks = call.what_the_interpreter_lacks()
  if rule and not lacks:
    try:
      return rule(*args, **params | {"interpret": True})
    except Exception as error:
      lacks = _missing_feature(error)
      if not lacks:
        raise
  _cannot_interpret(f"the kernel {call.name} fits {device.kind}, but cannot be"
                    f" interpreted here ({lacks})")


def _cannot_interpret(reason: str) -> NoReturn:
  __tracebackhide__ = True
  if runs.current().gives_placeholders and _thread.stage is Stage.CHECKED:
    raise CannotInterpret(reason)
  runs.cannot_run(reason)


def _missing_feature(error: Exception) -> str | None:
  """Names what the interpreter lacks, unless `error` is the kernel's own."""
  *_, (frame, _) = traceback.walk_tb(error.__traceback__)
  text, function = str(error).partition("\n")[0][:200], frame.f_code.co_name
  if isinstance(error, NotImplementedError):
    return text or f"{function} is not implemented for it"
  # These two it reports less plainly.
  if text.startswith("Found an unbound axis name"):
    return "it has no named axes"
  if "atomic" in function and "not enough values to unpack" in text:
    return "it has no atomics on a whole reference"
  return None


def _zeros(ctx: mlir.LoweringRuleContext, /, *args: Any, **params: Any) -> Any:
  # No placeholder will mark its results, unless XLA's own thread is asking.
  if _thread.stage is Stage.UNSEEN and frames.users_stack():
    placeholders.note_read()
  return lowering.zeros(ctx)


def _dot(
    lhs: jax.Array, rhs: jax.Array, *, precision: object, **params: Any
) -> jax.Array:
  """Computes a dot without its algorithm, which XLA would refuse on a CPU."""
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
