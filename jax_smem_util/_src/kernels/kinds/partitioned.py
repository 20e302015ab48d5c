"""`custom_partitioning`, which on several GPUs runs another function.

Only XLA knows each GPU's share of the operands. So it is asked to compile the
computation, with zeros for its kernels, and tells that function's shapes.
"""

import collections
from collections.abc import Sequence
import functools
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import mlir
import jax.numpy as jnp
from jaxlib.mlir import ir

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.jax_bridge import disguise
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.jax_bridge import primitives
from jax_smem_util._src.kernels.kinds import base

# A function that each GPU runs, and the mesh whose axes it may name.
Share = tuple[core.ClosedJaxpr, lowering.Mesh]
# By the jaxpr of the function as it was written, for the whole arrays.
Shares = dict[core.ClosedJaxpr, list[Share]]


class PartitionedCall(base.Call):
  """A call that XLA splits among GPUs.

  Once each GPU's share is known, the calls in that share take its place.
  """

  is_kernel = False

  @classmethod
  def claims(cls, primitive: core.Primitive, params: dict[str, Any]) -> bool:
    return primitive.name == "custom_partitioning"

  @property
  def name(self) -> str:
    return "in custom_partitioning"

  @property
  def may_be_split(self) -> bool:
    for aval in self.avals:
      mesh = aval.sharding.mesh
      if len(mesh.manual_axes) < len(mesh.axis_names):
        return True
    return self.mesh.empty and jax.device_count() > 1

  def lower(self, device: devices.Device) -> ir.Module:
    raise errors.UnsizableError(
        "XLA did not say what each GPU's share is. For that, the mesh needs"
        " devices, and the rest of the computation must compile here.")


def find_shares(traced: jax.stages.Traced, device: devices.Device) -> Shares:
  """Returns each GPU's share of every partitioned call that XLA comes to."""
  shares: Shares = collections.defaultdict(list)
  rules: dict[core.Primitive, lowering.Rule] = {}
  for eqn in jaxprs.equations({"jaxpr": jaxprs.of_traced(traced)}):
    if PartitionedCall.claims(eqn.primitive, eqn.params):
      jaxs_rule = lowering.default_rule(eqn.primitive)
      rules[eqn.primitive] = functools.partial(
          _lower, jaxs_rule, shares, device)
    elif not primitives.is_plain(eqn.primitive, eqn.params):
      rules[eqn.primitive] = lowering.zeros
  try:
    with disguise.pose(device, poses.Purpose.TRACE):
      lowering.compile_with(traced, rules)
  except Exception:  # Whatever the cause, those calls stay, as not checked.
    return {}
  return shares


def _lower(
    jaxs_rule: lowering.Rule, shares: Shares, device: devices.Device,
    ctx: mlir.LoweringRuleContext, /, *args: Any, **params: Any,
) -> Sequence[ir.Value]:
  whole = params["call"]

  def partition(*args: Any) -> tuple[Any, ...]:
    with disguise.pose(device, poses.Purpose.TRACE):  # XLA has its own threads.
      mesh, function, *shardings = params["partition"](*args)
    return mesh, functools.partial(note, function, mesh), *shardings

  def note(function: Any, mesh: lowering.Mesh, *args: Any) -> Any:
    with disguise.pose(device, poses.Purpose.TRACE):
      traced = jax.jit(function).trace(*args)
    shares[whole].append((jaxprs.of_traced(traced), mesh))
    return jax.tree.map(
        lambda out: jnp.zeros(out.shape, out.dtype), traced.out_info)

  results = jaxs_rule(ctx, *args, **params | {"partition": partition})
  if not any("SPMDPartitioning" in str(result.owner) for result in results):
    shares[whole].append((whole, lowering.NO_MESH))  # It is on one device.
  return results
