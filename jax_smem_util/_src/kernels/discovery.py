"""Finds the kernels in a function, or in a jaxpr."""

from collections.abc import Callable, Iterator, Sequence
import logging
from typing import Any

import jax
from jax.extend import core
import numpy as np

from jax_smem_util._src.core import devices
from jax_smem_util._src.jax_bridge import disguise
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.kernels import kinds
from jax_smem_util._src.kernels.kinds import base
from jax_smem_util._src.kernels.kinds import partitioned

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

  def call(tracers: dict[int, jax.Array]) -> list[jax.Array]:
    args, kwargs = tree.unflatten(
        tracers.get(i, leaf) for i, leaf in enumerate(leaves))
    # To find a partitioned call's shares, XLA must take its result to be used.
    return list(filter(_is_traced_array, jax.tree.leaves(fn(*args, **kwargs))))

  mesh = jax.sharding.get_abstract_mesh()
  if mesh.empty:
    mesh = disguise.abstract_mesh(gpu)
  with jax.sharding.use_abstract_mesh(mesh):
    traced = jax.jit(call).trace(arrays)
  calls = list(in_jaxpr(jaxprs.of_traced(traced), gpu.device.platform))
  return with_shares(calls, lambda: traced, gpu.device)


def _is_traced_array(value: object) -> bool:
  return isinstance(value, jax.core.Tracer) and isinstance(
      value.aval, jax.core.ShapedArray)


def in_jaxpr(
    jaxpr: core.Jaxpr, platform: str, mesh: lowering.Mesh = lowering.NO_MESH,
    outer: tuple[jaxprs.Traceback, ...] = (),
) -> Iterator[base.Call]:
  """Yields all that is no plain operation, at any depth."""
  for eqn in jaxprs.expanded(jaxpr).eqns:
    tracebacks = (eqn.source_info.traceback, *outer)
    if kind := kind_of(eqn.primitive, eqn.params):
      avals = [var.aval for var in eqn.invars]
      call = kind(eqn.primitive, avals, eqn.params, mesh, tracebacks)
      if not isinstance(call, partitioned.PartitionedCall) or call.may_be_split:
        yield call
        continue
    is_mapped = eqn.primitive.name == "shard_map"
    its_mesh = eqn.params["mesh"] if is_mapped else mesh
    for inner in _taken_on(platform, eqn):
      yield from in_jaxpr(inner, platform, its_mesh, tracebacks)


def with_shares(
    calls: list[base.Call], trace: Callable[[], jax.stages.Traced],
    device: devices.Device,
) -> list[base.Call]:
  """Replaces each call that is split among GPUs with what one of them runs."""
  if not any(isinstance(call, partitioned.PartitionedCall) for call in calls):
    return calls
  shares = partitioned.find_shares(trace(), device)
  found: list[base.Call] = []
  for call in calls:
    is_split = isinstance(call, partitioned.PartitionedCall)
    if not is_split or call.params["call"] not in shares:
      found.append(call)
      continue
    for jaxpr, mesh in shares[call.params["call"]]:
      found += in_jaxpr(jaxpr, device.platform, mesh, call.tracebacks)
  return found


def _taken_on(platform: str, eqn: core.JaxprEqn) -> list[core.Jaxpr]:
  """Returns an equation's jaxprs: one branch, for `platform_dependent`."""
  inner = jaxprs.in_params(eqn.params)
  if not eqn.params.get("branches_platforms"):
    return inner
  for branch, platforms in zip(inner, eqn.params["branches_platforms"]):
    if platforms is None or platform in platforms:
      return [branch]
  return []
