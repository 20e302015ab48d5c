"""Lists what a Mosaic GPU kernel keeps in shared memory, from its jaxpr."""

from collections.abc import Iterator
import math
import re
from typing import Any

import jax
from jax.extend import core
import jax.numpy as jnp

from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import users_names
from jax_smem_util._src.results import results

# What Pallas calls a pipeline's buffers, whose first axis is of stages.
_PIPELINED = re.compile(r"(in|out)_smem_refs(?:'\])?\[(\d+)\]$")


def of_kernel(jaxpr: core.Jaxpr) -> list[results.Buffer]:
  """Returns the buffers that are alive when the kernel is at its fullest."""
  return [*_arguments_of(jaxpr, {}), *_fullest_scope(jaxpr)]


def _fullest_scope(jaxpr: core.Jaxpr) -> list[results.Buffer]:
  """Returns the buffers of the fullest chain of nested scopes.

  Nested scopes add up, while scopes that follow each other share their bytes.
  """
  fullest: list[results.Buffer] = []
  for eqn in jaxpr.eqns:
    for inner in jaxprs.in_params(eqn.params):
      alive = _fullest_scope(inner)
      if eqn.primitive.name == "run_scoped":
        alive = [*_arguments_of(inner, eqn.params), *alive]
      fullest = max(fullest, alive, key=results.total_bytes)
  return fullest


def _arguments_of(
    jaxpr: core.Jaxpr, params: dict[str, Any]
) -> Iterator[results.Buffer]:
  names = jaxpr.debug_info.arg_names or ()
  if len(names) != len(jaxpr.invars):
    names = [f"buffer {i}" for i in range(len(jaxpr.invars))]
  transforms = params.get("ref_transforms") or [()] * len(names)
  for name, var, its_transforms in zip(names, jaxpr.invars, transforms):
    if _holds_data_in_smem(var.aval):
      yield _buffer(name, var, jaxprs.untiled(var.aval, its_transforms))


def _holds_data_in_smem(aval: Any) -> bool:
  if str(getattr(aval, "memory_space", None)) != "smem":
    return False
  return _is_union(aval) or not jnp.issubdtype(aval.dtype, jax.dtypes.extended)


def _is_union(aval: Any) -> bool:
  return "Union" in type(aval).__name__


def _buffer(name: str, var: core.Var, aval: Any) -> results.Buffer:
  name = re.sub(r"^\w*kwargs\['(\w+)'\]", r"\1", name)
  if _is_union(aval):
    groups = [jax.tree.leaves(group) for group in aval.refs]
    shown = " or ".join(" + ".join(map(_type, group)) for group in groups)
    return results.Buffer(
        name, shown, max(sum(map(_bytes, group)) for group in groups))
  users_name, slot = users_names.in_its_pipeline(var), _PIPELINED.search(name)
  if slot:
    name = f"pipeline {slot[1]}put {slot[2]}"
  stages = aval.shape[0] if users_name or slot else None
  return results.Buffer(users_name or name, _type(aval), _bytes(aval), stages)


def _type(ref: Any) -> str:
  return f"{jnp.dtype(ref.dtype)}[{','.join(map(str, ref.shape))}]"


def _bytes(ref: Any) -> int:
  bits = 8 * jnp.dtype(ref.dtype).itemsize
  if jnp.issubdtype(ref.dtype, jnp.floating):  # Some types are packed.
    bits = jnp.finfo(ref.dtype).bits
  elif jnp.issubdtype(ref.dtype, jnp.integer):
    bits = jnp.iinfo(ref.dtype).bits
  return math.prod(ref.shape) * bits // 8
