"""The parts of Mosaic GPU that have no public name."""

from collections.abc import Callable, Iterator
import io
import sys
import types
from typing import Any

from jax._src import lib
from jaxlib.mlir import ir

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import patching
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.jax_bridge import poses

_DUMP_NAME = "mosaic_gpu.dump_basename"


def cap() -> int | None:
  """Returns the lower limit that JAX's tests may set for Mosaic GPU."""
  core = sys.modules.get(internals.MOSAIC_CORE)
  if core is None or not hasattr(core, "artificial_shared_memory_limit"):
    return None
  try:
    return core._SMEM_SIZE_BOUND
  except AttributeError as error:
    raise errors.unsupported_jax(error) from error


def parse(data: bytes, context: ir.Context) -> ir.Module:
  """Reads the module that a Mosaic GPU custom call carries."""
  lib.mosaic_gpu_dialect.register_dialect(context)
  context.allow_unregistered_dialects = True  # Serializing renames them.
  try:
    return ir.Module.parse(data, context)
  except ir.MLIRError:  # JAX 0.11.2 exports in a spelling that it cannot read.
    return ir.Module.parse(data.replace(b"#gpu<dim ", b"#gpu.dim<"), context)


def without_dump_name(data: bytes, context: ir.Context) -> bytes:
  """Returns a serialized module, without the name that its dumps would get."""
  if _DUMP_NAME.encode() not in data:
    return data
  module, written = parse(data, context), io.BytesIO()
  module.operation.attributes[_DUMP_NAME] = ir.UnitAttr.get(context)
  module.operation.write_bytecode(written)
  return written.getvalue()


def uses_multicast(module: ir.Module) -> bool:
  return "mosaic_gpu.multimem_used" in module.operation.attributes


def kernel_name(module: ir.Module) -> str:
  for op in module.body:
    if "sym_name" in op.attributes:
      symbol = op.attributes["sym_name"].value
      if symbol.endswith("_mosaic_gpu"):
        return symbol.removesuffix("_mosaic_gpu")
  return "kernel"


def answering_ptx_version(version: Callable[[], int]) -> patching.Patches:
  """Returns a context in which a posing JAX lowers for that version of PTX."""
  def make(module: types.ModuleType) -> Iterator[patching.Patch]:
    real = getattr(module, "mgpu_lib", None)

    def answer() -> int:
      if poses.current():
        return version()
      return real._mosaic_gpu_ext._get_ptxas_isa_version() if real else 0

    extension = types.SimpleNamespace(_get_ptxas_isa_version=answer)
    yield patching.Patch(
        module, "mgpu_lib", types.SimpleNamespace(_mosaic_gpu_ext=extension))

  def wait() -> list[patching.Patch]:
    context.on_import(internals.MOSAIC_ARRAYS, make)
    return []

  context = patching.Patches(wait)
  return context


def patches(
    core: types.ModuleType, build: Callable[..., Any],
    start_profiler: Callable[..., Any],
) -> Iterator[patching.Patch]:
  """Wraps the building of a lower-level kernel, and the start of CUPTI."""
  internals.check_module(internals.MOSAIC_CORE)
  yield patching.wrap(core, "_kernel_to_module", build)
  # Only the CUDA plugin brings these.
  extension = getattr(getattr(lib, "mosaic_gpu", None), "_mosaic_gpu_ext", None)
  if hasattr(extension, "_cupti_init"):
    yield patching.wrap(extension, "_cupti_init", start_profiler)
