"""What one call's kernels need: from the cache, or else from a compiler."""

from typing import Any

import jax
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir
import jaxlib.version

from jax_smem_util._src.compilers import cache
from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import finding
from jax_smem_util._src.compilers import fingerprint
from jax_smem_util._src.compilers import jax_triton
from jax_smem_util._src.compilers import lowering
from jax_smem_util._src.compilers import mosaic
from jax_smem_util._src.compilers import triton
from jax_smem_util._src.compilers import xla
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import overflows

_CACHE_FORMAT = 2  # Raise it when a change here could change a stored figure.
# Settings that change how a traced kernel is lowered.
_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision",
             "jax_pallas_use_mosaic_gpu", "jax_pallas_enable_debug_checks")
_BACKENDS: dict[str, Any] = {
    target: backend for backend in (triton, mosaic, jax_triton)
    for target in backend.CUSTOM_CALLS}


def need(call: finding.Call, device: devices.Device) -> list[lowering.Figure]:
  """Returns what each kernel that `call` launches needs on `device`.

  Raises:
    MissingCompilerError: If there is no compiler for `device` or the kernel.
    KernelError: If `device` cannot run a kernel for another cause.
  """
  key = fingerprint.fingerprint((
      _CACHE_FORMAT, jax.__version__, jaxlib.version.__version__,
      xla.get(device).identity, xla.variables(), mosaic.cap(),
      device.arch, device.smem_limit,
      [getattr(jax.config, name, None) for name in _SETTINGS],
      call.primitive.name, call.avals, call.mesh.shape_tuple, _identity(call)))
  if key and (stored := cache.load(key)) is not None:
    figures = [lowering.Figure(*figure) for figure in stored]
  else:
    try:
      figures = _compile(call, device)
    except errors.KernelError as error:
      verb = ("has no figure for" if isinstance(error, errors.NoVerdictError)
              else "cannot run")
      raise type(error)(
          f"{device.kind} {verb} the kernel {call.name}: {error}"
      ) from error.__cause__
    if key:
      cache.store(key, figures)
  # Kernels that differ only in name share an entry.
  if call.is_pallas or call.primitive.name == finding.JAX_TRITON:
    return [figure._replace(name=call.name) for figure in figures]
  return figures


def _params(call: finding.Call) -> dict[str, Any]:
  return call.params | (
      {"interpret": False, "debug": False} if call.is_pallas else {})


def _identity(call: finding.Call) -> Any:
  if call.is_pallas or call.primitive.name == finding.MOSAIC:
    return sorted(_params(call).items())
  if call.primitive.name == finding.JAX_TRITON:
    return jax_triton.identity(call)
  if call.primitive.name == "call_exported":
    exported = call.params["exported"]
    return exported.mlir_module_serialized, exported.platforms
  return object()  # Its lowering rule is unknown, so it is not cached.


def _compile(
    call: finding.Call, device: devices.Device
) -> list[lowering.Figure]:
  if call.is_pallas and not mosaic.is_used_by(call):
    xla.get(device).start()  # It loads while JAX lowers.
  try:
    module = _lower(call, device)
  except (errors.MissingCompilerError, errors.KernelError):
    raise
  except Exception as error:
    if "No PTX compilation provider" in str(error):
      raise errors.MissingCompilerError(
          f"This JAX's Mosaic GPU needs ptxas to lower {call.name}."
          " Install nvidia-cuda-nvcc.") from None
    # Mosaic GPU stops at the limit that it was told, but names the need.
    overflow = overflows.parse_smem_error(error)
    if overflow is None or overflow.requested is None:
      raise errors.KernelError(str(error)) from error
    used = {eqn.primitive.name for eqn in finding.equations(call.params)}
    return [mosaic.figure(call.name, overflow.requested, used, device)]

  figures, custom_calls = [], _custom_calls(module)
  for op in custom_calls:
    target = op.attributes["call_target_name"].value
    if target in _BACKENDS:
      figures.append(_BACKENDS[target].need(op, device))
    elif finding.KERNEL_TARGETS.search(target):
      raise errors.MissingCompilerError(
          f"The kernel {call.name} is launched through {target}, which"
          " jax_smem_util cannot measure.")
  if call.primitive.name in finding.KERNELS and not figures:
    if custom_calls:
      raise errors.unsupported_jax(f"it launches {call.name} in an unknown way")
    # A kernel with no output and no effect is never launched.
    return [lowering.Figure(call.name, 0, device.known_limit(), "")]
  return figures


def _lower(call: finding.Call, device: devices.Device) -> Any:
  primitive = call.primitive
  if primitive.name == finding.JAX_TRITON:
    return jax_triton.lower(call, device)
  if primitive.name == "call_exported":
    return _exported_module(call.params["exported"], device)
  if primitive.name not in finding.KERNELS and not (
      primitive in mlir._lowerings
      or primitive in mlir._platform_specific_lowerings[device.platform]):
    return None  # Nothing for a GPU, so no kernel either.
  return lowering.lower(primitive, call.avals, _params(call), call.mesh, device)


def _exported_module(exported: Any, device: devices.Device) -> Any:
  with mlir.make_ir_context() as context:
    context.allow_unregistered_dialects = True
    module = ir.Module.parse(exported.mlir_module())
  if any(finding.KERNEL_TARGETS.search(op.attributes["call_target_name"].value)
         for op in _custom_calls(module)):
    said = f"{exported.fun_name} was exported for {list(exported.platforms)}"
    if device.platform not in exported.platforms:
      raise errors.KernelError(said)
    if {"cuda", "rocm"} <= set(exported.platforms):
      raise errors.MissingCompilerError(
          f"{said}, whose kernels cannot be told apart. Export it for one.")
  return module


def _custom_calls(module: Any) -> list[Any]:
  ops = lowering.operations(module) if module else ()
  return [op for op in ops if op.name == "stablehlo.custom_call"]
