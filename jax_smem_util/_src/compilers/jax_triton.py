"""A jax-triton kernel's need, which Triton writes into the lowered launch.

jax-triton is never imported here: a kernel of its making shows that it is.
"""

import collections
import contextlib
import copy
import functools
import sys
from typing import Any
import zlib

import jax
from jax._src import core
from jax._src.lib.mlir import ir

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import finding
from jax_smem_util._src.compilers import lowering
from jax_smem_util._src.compilers import patching
from jax_smem_util._src.compilers import posing
from jax_smem_util._src.core import devices

CUSTOM_CALLS = ("triton_kernel_call_ffi", "triton_kernel_call")
_LIBRARY = "jax_triton.triton_lib"


def lower(call: finding.Call, device: devices.Device) -> Any:
  """Lowers the call with Triton aimed at `device`."""
  library = sys.modules[_LIBRARY]
  if library.triton_kernel_call_lib is None:
    raise errors.MissingCompilerError(
        "jax-triton lowers kernels with a library from JAX's CUDA plugin, even"
        " for AMD. Install the [cuda] extra of jax_smem_util.")
  params, rule = call.params | {"fn": _untouched(call.params["fn"])}, None
  if device.platform == "cuda":
    params["compute_capability"] = (
        params["compute_capability"] or lowering.capability(device))
  elif hasattr(library, "make_hip_target"):  # Which would ask the driver.
    library._patch_hip_backend()
    target = library.hb.GPUTarget(
        "hip", device.arch, lowering.warp_size(device))
    rule = functools.partial(
        library.triton_kernel_call_lowering, lambda *_: target)
  else:
    raise errors.MissingCompilerError(
        "This jax-triton compiles for AMD only on such a GPU. Install 0.4.1.")
  with _amd_patches if rule else contextlib.nullcontext():
    return lowering.lower(
        call.primitive, call.avals, params, call.mesh, device, rule)


def _compile_for_amd(real: Any, ttir: Any, backend: Any, options: Any) -> Any:
  """Stops at the figure. jax-triton's own way omits metadata that it takes."""
  if not (pose := posing.current()) or pose.purpose != "lower":
    return real(ttir, backend, options)
  metadata = dict(vars(options))
  for stage in (backend.make_ttir, backend.make_ttgir, backend.make_llir):
    ttir = stage(ttir, metadata, options)
  return sys.modules[_LIBRARY].CompilationResult(
      "", "kernel", metadata["shared"], "", "")


_amd_patches = patching.Patches(lambda: [patching.wrap(
    sys.modules[_LIBRARY], "compile_ttir_to_hsaco_inplace", _compile_for_amd)])


def _untouched(kernel: Any) -> Any:
  """Copies a kernel, since jax-triton keeps results and pruners on it."""
  kernel = copy.copy(kernel)
  if hasattr(kernel.fn, "fn"):
    kernel.fn = _untouched(kernel.fn)
  else:
    kernel._jT_kernel_cache = {}
  return kernel


def identity(call: finding.Call) -> Any:
  """Returns all that the kernel's need depends on, with no Python function."""
  library, params = sys.modules[_LIBRARY], call.params
  if not hasattr(library, "_OutputPlaceholder"):
    return params  # Of another release, and so not cached.

  def value(leaf: Any) -> Any:
    if isinstance(leaf, library._OutputPlaceholder):
      out = params["out_shapes"][leaf.ordinal]
      return core.ShapedArray(out.shape, out.dtype)
    return leaf.value if isinstance(leaf, library._StaticArg) else leaf

  # Heuristics and pruners are opaque, so what counts is what they decide.
  function = library.TritonFunction(_untouched(params["fn"]))
  arguments = jax.tree.map(
      value, params["in_tree"].unflatten(call.avals), is_leaf=lambda leaf:
      isinstance(leaf, library._OutputPlaceholder | library._StaticArg))
  named = dict(zip(function.non_constexpr_param_names, arguments))
  configs = function.make_configs(
      params["backend_options"], params["metaparams"],
      named | dict(params["metaparams"]))
  versions = [sys.modules[p].__version__ for p in ("jax_triton", "triton")]
  return (versions, [config.all_kwargs() for config in configs],
          library.TritonFunction(params["fn"]).fn, arguments,
          [params[name] for name in (
              "metaparams", "backend_options", "compute_capability", "name")])


def need(op: Any, device: devices.Device) -> lowering.Figure:
  """Returns what the custom call `op` needs on `device`."""
  data = (lowering.setting(op, "opaque") if "mhlo.backend_config" in
          op.attributes else op.attributes["backend_config"])
  # Field numbers are those of TritonAnyKernelCall, in jaxlib's triton.proto.
  message = _fields(zlib.decompress(ir.StringAttr(data).value_bytes))
  launches = message[1] or [
      _fields(config)[1][0] for config in _fields(message[2][0])[2]]
  kernels = [_fields(_fields(launch)[1][0]) for launch in launches]
  built_for = sum(kernels[0][6])
  has = lowering.capability(device) if device.platform == "cuda" else 0
  if built_for // 10 != has // 10 or built_for > has:
    raise errors.KernelError(
        f"it was compiled for {f'sm_{built_for}' if built_for else 'AMD'}")

  # The autotuner launches each configuration that fits, and no other.
  sizes, limit = [sum(kernel[3]) for kernel in kernels], device.known_limit()
  size = max((size for size in sizes if size <= limit), default=min(sizes))
  return lowering.Figure(
      (message[4] or kernels[0][1])[0].decode(), size, limit,
      "FAILED_PRECONDITION: No launchable configs." if message[2] else
      f"INVALID_ARGUMENT: Shared memory requested ({size} b) exceeds device"
      f" resources ({limit} b).")


def _fields(data: bytes) -> dict[int, list[Any]]:
  """Reads a protocol buffer of integers and strings, by field number."""
  fields, at = collections.defaultdict(list), 0

  def integer() -> int:
    nonlocal at
    start = at
    while data[(at := at + 1) - 1] & 0x80:
      pass
    return sum((byte & 0x7F) << 7 * i for i, byte in enumerate(data[start:at]))

  while at < len(data):
    number, kind = divmod(integer(), 8)
    value = integer()
    fields[number].append(data[at:(at := at + value)] if kind else value)
  return fields
