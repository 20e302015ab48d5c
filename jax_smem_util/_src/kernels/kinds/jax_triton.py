"""A kernel of jax-triton's, which is never imported here."""

import contextlib
import copy
import dataclasses
import json
import re
import sys
from typing import Any

from jax.extend import core
from jaxlib.mlir import ir

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import patching
from jax_smem_util._src.common import processes
from jax_smem_util._src.core import devices
from jax_smem_util._src.jax_bridge import drivers
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.kernels.kinds import base

_LIBRARY = "jax_triton.triton_lib"


class JaxTritonCall(base.Call):

  @classmethod
  def claims(cls, primitive: core.Primitive, params: dict[str, Any]) -> bool:
    # Other libraries have copies of it, with the same name.
    library = sys.modules.get(_LIBRARY)
    return primitive is getattr(library, "triton_kernel_call_p", None)

  @property
  def name(self) -> str:
    return self.params.get("name") or self._function.__name__

  @property
  def source(self) -> str:
    code = self._function.__code__
    return f"{code.co_filename}:{code.co_firstlineno}"

  def details(self) -> list[str]:
    settings = dict(self.params.get("metaparams", ()))
    options = self.params.get("backend_options", {})
    if "num_stages" in options:
      settings["num_stages"] = options["num_stages"]
    return [f"{name}={value}" for name, value in settings.items()
            if isinstance(value, int)]

  def lower(self, device: devices.Device) -> ir.Module:
    params = self.params | {"fn": _untouched(self.params["fn"])}
    call = dataclasses.replace(self, params=params)
    # Triton's compiler prints its reason, and raises only that it has failed.
    with processes.holding_back_stderr() as printed:
      try:
        return base.Call.lower(call, device)
      except lowering.LoweringError as error:
        reasons = re.findall(r"(?m)^.*?\berror: (.*)", printed())
        error.args = ("\n".join([*dict.fromkeys(reasons), str(error)]),)
        raise

  def lowering_context(
      self, device: devices.Device
  ) -> contextlib.AbstractContextManager[object]:
    library = sys.modules[_LIBRARY]
    if library.triton_kernel_call_lib is None or not hasattr(
        library.triton_kernel_call_lib, "TritonKernel"):
      raise errors.MissingCompilerError(
          "jax-triton lowers kernels with a library from JAX's CUDA plugin,"
          " even for AMD. Install the [cuda] extra of jax_smem_util.")
    if device.platform == "cuda":
      return contextlib.nullcontext()
    if not hasattr(library, "make_hip_target"):
      if drivers.has_amd_gpu():
        return contextlib.nullcontext()
      raise errors.MissingCompilerError(
          "This jax-triton compiles for AMD only on such a GPU. Install 0.4.1.")
    return _amd_patches

  @property
  def _function(self) -> Any:
    function = self.params["fn"]
    while hasattr(function, "fn"):  # Past autotune, heuristics and jit.
      function = function.fn
    return function


def _untouched(kernel: Any) -> Any:
  """Copies a kernel, since jax-triton keeps results and pruners on it."""
  kernel = copy.copy(kernel)
  if hasattr(kernel.fn, "fn"):
    kernel.fn = _untouched(kernel.fn)
  else:
    kernel._jT_kernel_cache = {}
  return kernel


class _Metadata(dict[str, Any]):
  """Supplies the options that Triton looks for here and jax-triton omits."""

  def __init__(self, options: Any):
    self._options, self.omitted = vars(options), ""

  def __missing__(self, name: str) -> Any:
    self.omitted = name
    return self._options[name]


def _compile_for_amd(real: Any, code: Any, backend: Any, options: Any) -> Any:
  """Stops at LLVM's code, which is assembled in a process of its own."""
  if not poses.is_lowering():  # Another thread, beside a real GPU.
    return real(code, backend, options)
  metadata, notes = _Metadata(options), []
  for stage in (backend.make_ttir, backend.make_ttgir, backend.make_llir):
    code = stage(code, metadata, options)
  if metadata.omitted:
    notes.append(
        f"jax-triton {sys.modules['jax_triton'].__version__} cannot itself"
        f" compile for AMD with Triton {sys.modules['triton'].__version__}: it"
        f" raises KeyError({metadata.omitted!r}). The figures are Triton's, and"
        " a real GPU needs other versions.")
  request = json.dumps(
      {"code": code, "options": vars(options), "notes": notes}, default=str)
  return sys.modules[_LIBRARY].CompilationResult(
      request, "kernel", metadata["shared"], "", "")


_amd_patches = patching.Patches(lambda: [patching.wrap(
    sys.modules[_LIBRARY], "compile_ttir_to_hsaco_inplace", _compile_for_amd)])
