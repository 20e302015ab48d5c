"""A Pallas kernel, for whichever back end."""

import dataclasses
import functools
import sys
from typing import Any

import jax
from jax.extend import core
from jaxlib.mlir import ir

from jax_smem_util._src.core import devices
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.kernels import bodies
from jax_smem_util._src.kernels import buffers
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.backends import mosaic_gpu
from jax_smem_util._src.kernels.kinds import base
from jax_smem_util._src.results import results


class PallasCall(base.Call):

  @classmethod
  def claims(cls, primitive: core.Primitive, params: dict[str, Any]) -> bool:
    is_named = primitive.name in ("pallas_call", "mpmd_map", "core_map")
    return is_named and "interpret" in params

  @functools.cached_property
  def name(self) -> str:
    given = self.params.get("name") or self._jaxpr.debug_info.func_name
    if not self._is_mosaic_gpu:
      return given
    return bodies.specific_name(given, self._body, self.tracebacks)

  @property
  def source(self) -> str:
    return self._body.source or super().source

  @functools.cached_property
  def buffers(self) -> tuple[results.Buffer, ...]:
    with base.describing():
      return tuple(buffers.of_kernel(self._jaxpr))
    return ()

  def details(self) -> list[str]:
    mappings = getattr(self.params.get("grid_mapping"), "block_mappings", ())
    # `block_aval` would fail on a block that has transforms.
    shapes = [[size.block_size for size in mapping.block_shape
               if hasattr(size, "block_size")] for mapping in mappings]
    blocks = [f"[{','.join(map(str, shape))}]" for shape in shapes]
    return [f"blocks {' '.join(blocks)}"] if blocks else []

  def unlowered(self) -> launches.Launch:
    if not self._is_mosaic_gpu:
      return super().unlowered()
    return launches.Launch(self.name, None, built_for=mosaic_gpu.BUILT_FOR,
                           built_by=mosaic_gpu.NAME)

  def lower(self, device: devices.Device) -> ir.Module:
    return lowering.lower(
        self.primitive, self.avals, self._for_a_gpu, self.mesh, device,
        has_interpreters_effects=True)

  @property
  def is_for_tpu(self) -> bool:
    options = [self.params["interpret"], *self._back_end_options]
    return any("pallas.mosaic." in type(option).__module__
               for option in options)

  @property
  def asks_to_be_interpreted(self) -> bool:
    return bool(self.params["interpret"])

  def for_the_other_back_end(self) -> base.Call | None:
    if any(self._back_end_options) or self.params.get("backend"):
      return None
    triton = sys.modules.get(internals.TRITON_CORE)
    if not (triton and self.asks_to_be_interpreted):
      return None
    params = self.params | {"compiler_params": triton.CompilerParams()}
    return dataclasses.replace(self, params=params)

  @property
  def must_be_interpreted(self) -> bool:
    # Mosaic GPU's own interpreter is asked for by tests of what it reports.
    return not isinstance(self.params["interpret"], bool | None)

  @property
  def prints(self) -> bool:
    return bool(self.params.get("debug"))

  def what_needs_a_gpu(self) -> str | None:
    if getattr(self.params.get("compiler_params"), "profile_space", 0):
      return "Mosaic GPU's profiler"
    return base.mosaic_dump_variable() if self._is_mosaic_gpu else None

  def what_the_interpreter_lacks(self) -> str | None:
    params = self.params
    has_mesh = params.get("mesh") or params.get("meshes")
    if has_mesh and params.get("input_output_aliases"):
      if jax.__version_info__ < (0, 11, 2):
        return "before JAX 0.11.2, its writes would be lost"
    for eqn in jaxprs.equations(params) if self._is_mosaic_gpu else ():
      for var in eqn.invars:
        if "mosaic_gpu" in type(var.aval).__module__:
          return f"it lacks Mosaic GPU's {type(var.aval).__name__}"
    return None

  @property
  def _for_a_gpu(self) -> dict[str, Any]:
    return self.params | {"interpret": False, "debug": False}

  @property
  def _back_end_options(self) -> list[object]:
    """The parameters whose types show which of Pallas's back ends is meant."""
    return [self.params.get("compiler_params"), self.params.get("mesh"),
            *self.params.get("meshes", ())]

  @property
  def _is_mosaic_gpu(self) -> bool:
    return any("mosaic_gpu" in type(option).__module__
               for option in self._back_end_options)

  @property
  def _jaxpr(self) -> core.Jaxpr:
    return self.params.get("jaxpr") or self.params["jaxprs"][0]

  @functools.cached_property
  def _body(self) -> bodies.Body:
    with base.describing():
      return bodies.find(self._jaxpr, self.tracebacks)
    return bodies.Body("", [])
