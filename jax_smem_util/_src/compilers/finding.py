"""Finds the kernels in a function, or in a jaxpr."""

from collections.abc import Callable, Iterator, Sequence
import dataclasses
import functools
import itertools
import logging
import re
import sys
from typing import Any

import jax
from jax._src import core
from jax._src import source_info_util
import numpy as np

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import lowering
from jax_smem_util._src.compilers import posing
from jax_smem_util._src.core import devices

PALLAS = ("pallas_call", "mpmd_map", "core_map")
MOSAIC = "mosaic_gpu_p"
JAX_TRITON = "triton_kernel_call"
KERNELS = (*PALLAS, MOSAIC, JAX_TRITON)
# The custom calls that launch a kernel of the user's, sizable or not.
KERNEL_TARGETS = re.compile("(?i)triton|mosaic_gpu|pallas|cute|cutlass")
_JAXS_FILES = re.compile(r"/jax/_src/|/contextlib\.py")

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
  """One application of a primitive that is a kernel, or may hold some."""

  primitive: Any
  avals: Sequence[Any]
  params: dict[str, Any]
  mesh: Any  # The abstract mesh around the call, as under shard_map.
  tracebacks: tuple[Any, ...]  # Of this call, and of the calls around it.

  @property
  def is_pallas(self) -> bool:
    return self.primitive.name in PALLAS

  @property
  def back_end_options(self) -> list[Any]:
    """The parameters whose types show which of Pallas's back ends is meant."""
    return [self.params.get("compiler_params"), self.params.get("mesh"),
            *self.params.get("meshes", ())]

  @property
  def name(self) -> str:
    if self.is_pallas:
      return self.params.get("name") or self._debug_info.func_name
    if self.primitive.name == JAX_TRITON:
      return self.params.get("name") or self._triton_function.__name__
    if self.primitive.name == MOSAIC:
      return lowering.mosaic_name(self.params["module"])
    holder = getattr(self.params.get("exported"), "fun_name", self.primitive)
    return f"in {holder}"  # Only the lowered code knows.

  @property
  def source(self) -> str:
    """The "path:line" of the kernel's definition, or else of its call."""
    if self.primitive.name == JAX_TRITON:
      code = self._triton_function.__code__
      return f"{code.co_filename}:{code.co_firstlineno}"
    if self.is_pallas and " at " in (text := self._debug_info.func_src_info):
      place = text.partition(" at ")[2]
      return _JAXS_FILES.search(place) and self._wrapped_by(place) or place
    tracebacks = (*self.tracebacks, source_info_util.current().traceback)
    return next((f"{frame.file_name}:{frame.start_line}"
                 for traceback in tracebacks
                 for frame in source_info_util.user_frames(traceback)
                 if "/jax_smem_util/_src/" not in frame.file_name), "")

  def _wrapped_by(self, wrapper: str) -> str | None:
    """Finds the user's function, which `plgpu.kernel` hides in a wrapper."""
    for eqn in equations(self.params):
      traceback = eqn.source_info.traceback
      places = (f"{code.co_filename}:{code.co_firstlineno}"
                for code in (traceback.raw_frames()[0] if traceback else ()))
      inside = itertools.takewhile(lambda place: place != wrapper, places)
      if users := [place for place in inside if not _JAXS_FILES.search(place)]:
        return users[-1]
    return None

  @property
  def _debug_info(self) -> Any:
    return (self.params.get("jaxpr") or self.params["jaxprs"][0]).debug_info

  @property
  def _triton_function(self) -> Any:
    function = self.params["fn"]
    while hasattr(function, "fn"):  # Past autotune, heuristics and jit.
      function = function.fn
    return function


def equations(params: dict[str, Any]) -> Iterator[Any]:
  """Yields every equation of the jaxprs in `params`, at any depth."""
  for jaxpr in core.jaxprs_in_params(params):
    for eqn in jaxpr.eqns:
      yield eqn
      yield from equations(eqn.params)


def in_function(
    fn: Callable[..., Any], args: Any, kwargs: Any, device: devices.Device
) -> list[Call]:
  """Traces `fn` as `device` would, and returns its calls in program order."""
  # Arrays are traced. Anything else, such as a block size, stays as it is.
  leaves, tree = jax.tree.flatten((args, kwargs))
  arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(
      leaf, (jax.Array, jax.ShapeDtypeStruct, np.ndarray))}
  for spec in arrays.values():
    if isinstance(spec, jax.ShapeDtypeStruct) and spec.dtype != (
        narrow := jax.dtypes.canonicalize_dtype(spec.dtype, True)):
      logger.warning("Measuring a %s array as %s, which is how JAX runs it"
                     " while jax_enable_x64 is off.", spec.dtype, narrow)

  def call(tracers: dict[int, Any]) -> None:
    args, kwargs = tree.unflatten(
        tracers.get(i, leaf) for i, leaf in enumerate(leaves))
    fn(*args, **kwargs)

  mesh = jax.sharding.get_abstract_mesh()
  with (devices.assume(device), posing.pose(device, "trace"),
        jax.sharding.use_abstract_mesh(
            lowering.mesh_of(device, mesh) if mesh.empty else mesh)):
    jaxpr = jaxpr_of(jax.jit(call).trace(arrays))
  return list(in_jaxpr(jaxpr, device.platform))


def jaxpr_of(traced: Any) -> Any:
  # High-level primitives, such as the new remat, hide what is inside them.
  is_high = getattr(traced.jaxpr, "is_high", False)
  return (traced.lojax if is_high else traced).jaxpr


def in_jaxpr(
    jaxpr: Any, platform: str, mesh: Any = lowering.NO_MESH,
    outer: tuple[Any, ...] = (),
) -> Iterator[Call]:
  for eqn in jaxpr.eqns:
    name, params = eqn.primitive.name, eqn.params
    inner = list(core.jaxprs_in_params(params))
    tracebacks = (eqn.source_info.traceback, *outer)
    if name in KERNELS or not inner and _may_hold_kernels(eqn):
      avals = [var.aval for var in eqn.invars]
      yield Call(eqn.primitive, avals, params, mesh, tracebacks)
      continue
    if choices := params.get("branches_platforms"):  # lax.platform_dependent.
      inner = [branch for branch, platforms in zip(inner, choices)
               if platforms is None or platform in platforms][:1]
    for sub in inner:
      # A kernel is given arrays, and its body sees them as references.
      if name != "run_state" and _refs(sub.invars) > _refs(eqn.invars) or (
          "compiler_params" in params):
        raise errors.unsupported_jax(
            f"its primitive {name} is a kernel of an unknown kind")
      its_mesh = params["mesh"] if name == "shard_map" else mesh
      yield from in_jaxpr(sub, platform, its_mesh, tracebacks)


def _refs(variables: Sequence[Any]) -> int:
  return sum(hasattr(var.aval, "inner_aval") for var in variables)


def _may_hold_kernels(eqn: Any) -> bool:
  if eqn.primitive.name == "ffi_call":
    return bool(KERNEL_TARGETS.search(eqn.params["target_name"]))
  return eqn.primitive.name == "call_exported" or not _is_plain(eqn.primitive)


_plain: set[Any] = set()


@functools.cache
def _is_plain(primitive: Any) -> bool:
  """Whether JAX defines `primitive`, outside its kernel languages."""
  if primitive not in _plain:
    for name, module in list(sys.modules.items()):
      if re.match(r"jax\.(?!.*(pallas|mosaic|triton))", name):
        _plain.update(value for value in list(vars(module).values())
                      if issubclass(type(value), core.Primitive))
  return primitive in _plain
