"""One kernel's need on one device: from a cache, or else from its compiler."""

import jax
import jaxlib.version

from jax_smem_util._src.compilers import cache
from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import fingerprint
from jax_smem_util._src.compilers import mosaic
from jax_smem_util._src.compilers import tracing
from jax_smem_util._src.compilers import triton
from jax_smem_util._src.compilers import xla
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import overflows

_CACHE_FORMAT = 1  # Raise it when a change here could change a stored figure.
# Settings that change how a traced kernel is lowered.
_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision",
             "jax_pallas_use_mosaic_gpu", "jax_pallas_enable_debug_checks")


def need(call: tracing.Call, device: devices.Device) -> errors.Figure:
  """Returns what the kernel needs on `device`.

  Raises:
    MissingCompilerError: If there is no compiler for `device`.
    KernelError: If `device` cannot run the kernel for another cause.
  """
  compiler = xla.get(device)
  key = fingerprint.fingerprint((
      _CACHE_FORMAT, jax.__version__, jaxlib.version.__version__,
      compiler.identity, device.arch, device.smem_limit,
      [getattr(jax.config, name, None) for name in _SETTINGS],
      call.primitive.name, call.avals, call.mesh.shape_tuple,
      sorted(call.params_for_gpu.items())))
  if key and (stored := cache.load(key)):
    return errors.Figure(*stored)
  compiler.start()
  try:
    result = _compile(call, device)
  except errors.KernelError as error:
    raise errors.KernelError(
        f"{device.kind} cannot run the kernel {call.name}: {error}"
    ) from error.__cause__
  if key:
    cache.store(key, result)
  return result


def _compile(call: tracing.Call, device: devices.Device) -> errors.Figure:
  try:
    module = tracing.lower(call, device)
  except Exception as error:
    if "No PTX compilation provider" in str(error):
      raise errors.MissingCompilerError(
          f"This JAX's Mosaic GPU needs ptxas to lower {call.name}."
          " Install nvidia-cuda-nvcc.") from None
    # Mosaic GPU stops at this machine's own limit, but names the need.
    overflow = overflows.parse_smem_error(error)
    if overflow is None or overflow.requested is None:
      raise errors.KernelError(str(error)) from error
    return mosaic.figure(overflow.requested, call.primitives_used(), device)
  targets = {op.attributes["call_target_name"].value: op
             for op in tracing.operations(module)
             if op.name == "stablehlo.custom_call"}
  for backend in (triton, mosaic):
    if backend.CUSTOM_CALL in targets:
      return backend.need(targets[backend.CUSTOM_CALL], device)
  if targets:
    raise errors.MissingCompilerError(
        f"JAX {jax.__version__} compiles kernels through {list(targets)}, which"
        " jax_smem_util cannot measure. Install another release of JAX.")
  # A kernel with no output and no effect is never launched.
  return errors.Figure(0, "")
