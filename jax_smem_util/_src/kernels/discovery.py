"""Finds the kernels in a function, or in a jaxpr."""

from collections.abc import Callable, Iterator, Sequence
import logging
from typing import Any

import jax
from jax.extend import core
import numpy as np

from jax_smem_util._src import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.jax_bridge import disguise
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.kernels import kinds
from jax_smem_util._src.kernels.kinds import base

_ARRAYS = (jax.Array, jax.ShapeDtypeStruct, np.ndarray)

logger = logging.getLogger(__name__)


def kind_of(
    primitive: core.Primitive, params: dict[str, Any]
) -> type[base.Call] | None:
  for kind in kinds.KINDS:
    if kind.claims(primitive, params):
      return kind
  return None


def in_function(
    fn: Callable[..., object], args: Sequence[object],
    kwargs: dict[str, object], gpu: poses.Pose,
) -> list[base.Call]:
  """Traces `fn` in the pose `gpu`, and returns its calls in program order."""
  # Arrays are traced. Anything else, such as a block size, stays as it is.
  leaves, tree = jax.tree.flatten((args, kwargs))
  arrays = {i: leaf for i, leaf in enumerate(leaves)
            if isinstance(leaf, _ARRAYS)}
  for array in arrays.values():
    narrow = jax.dtypes.canonicalize_dtype(array.dtype, True)
    if isinstance(array, jax.ShapeDtypeStruct) and array.dtype != narrow:
      logger.warning("Measuring a %s array as %s, which is how JAX runs it"
                     " while jax_enable_x64 is off.", array.dtype, narrow)

  def call(tracers: dict[int, jax.Array]) -> None:
    args, kwargs = tree.unflatten(
        tracers.get(i, leaf) for i, leaf in enumerate(leaves))
    fn(*args, **kwargs)

  mesh = jax.sharding.get_abstract_mesh()
  if mesh.empty:
    mesh = disguise.abstract_mesh(gpu)
  with devices.assume(gpu.device), jax.sharding.use_abstract_mesh(mesh):
    jaxpr = jaxprs.of_traced(jax.jit(call).trace(arrays))
  return list(in_jaxpr(jaxpr, gpu.device.platform))


def in_jaxpr(
    jaxpr: core.Jaxpr, platform: str, mesh: lowering.Mesh = lowering.NO_MESH,
    outer: tuple[jaxprs.Traceback, ...] = (),
) -> Iterator[base.Call]:
  for eqn in jaxpr.eqns:
    tracebacks = (eqn.source_info.traceback, *outer)
    if kind := kind_of(eqn.primitive, eqn.params):
      avals = [var.aval for var in eqn.invars]
      yield kind(eqn.primitive, avals, eqn.params, mesh, tracebacks)
      continue
    is_mapped = eqn.primitive.name == "shard_map"
    its_mesh = eqn.params["mesh"] if is_mapped else mesh
    for inner in _taken_on(platform, eqn):
      if _is_kernel_body(inner, eqn):
        raise errors.unsupported_jax(
            f"its primitive {eqn.primitive} is a kernel of an unknown kind")
      yield from in_jaxpr(inner, platform, its_mesh, tracebacks)


def _taken_on(platform: str, eqn: core.JaxprEqn) -> list[core.Jaxpr]:
  """Returns an equation's jaxprs: one branch, for `platform_dependent`."""
  inner = jaxprs.within(eqn.params)
  if not eqn.params.get("branches_platforms"):
    return inner
  for branch, platforms in zip(inner, eqn.params["branches_platforms"]):
    if platforms is None or platform in platforms:
      return [branch]
  return []


def _is_kernel_body(jaxpr: core.Jaxpr, eqn: core.JaxprEqn) -> bool:
  """A kernel is given arrays, and its body sees them as references."""
  if "compiler_params" in eqn.params:
    return True
  gains_refs = _count_refs(jaxpr.invars) > _count_refs(eqn.invars)
  return gains_refs and eqn.primitive.name != "run_state"


def _count_refs(variables: Sequence[core.Var]) -> int:
  return sum(jaxprs.is_ref(var.aval) for var in variables)
