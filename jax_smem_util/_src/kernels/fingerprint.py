"""A digest of a traced kernel that is the same in every process.

A printed jaxpr will not do: it leaves out index maps and parameters, and rounds
constants. Lowered code would, but lowering costs more than tracing.
"""

from collections.abc import Mapping, Sequence
import dataclasses
import enum
import hashlib
from typing import Any
import weakref

import jax
from jax.extend import core
from jax.extend import linear_util
from jaxlib.mlir import ir
import numpy as np

from jax_smem_util._src.jax_bridge import jaxprs


def fingerprint(value: object) -> str | None:
  """Returns a digest of `value`, or None if it cannot be told from others."""
  try:
    return _digest(_describe(value))
  except (TypeError, AttributeError, RecursionError):
    return None


def _digest(text: str) -> str:
  return _describe(text.encode(errors="backslashreplace"))


def _describe(value: Any) -> str:
  if value is None or isinstance(value, (str, int, float, enum.Enum, type)):
    return repr(value)
  if isinstance(value, bytes):
    return hashlib.sha256(value).hexdigest()
  if isinstance(value, jaxprs.DebugInfo):
    return "names"
  if isinstance(value, (tuple, list)):
    return f"({','.join(map(_describe, value))})"
  if isinstance(value, jax.core.ShapedArray):
    dtype = _describe(value.dtype)
    return f"{dtype}{value.shape}{value.weak_type}{value.memory_space}"
  if isinstance(value, np.dtype):
    return value.type.__name__
  if isinstance(value, core.Jaxpr):
    return _describe_jaxpr(value) + _describe(getattr(value, "consts", ()))
  if type(value).__name__ == "ClosedJaxpr":  # Newer releases have only Jaxpr.
    return _describe((value.jaxpr, value.consts))
  if isinstance(value, linear_util.WrappedFun):
    return "rule"  # For derivatives, which are taken before lowering.
  if isinstance(value, jax.sharding.Mesh) and not value.empty:
    return f"{value.shape_tuple}{value.device_ids.tolist()}"
  if isinstance(value, jax.sharding.Mesh | jax.sharding.AbstractMesh):
    return repr(value.shape_tuple)
  if isinstance(value, Mapping):
    return _describe(list(value.items()))
  if isinstance(value, (set, frozenset)):
    return str(sorted(map(_describe, value)))
  if isinstance(value, jax.tree_util.PyTreeDef):
    return _describe((value.node_data(), value.children()))
  if isinstance(value, jax.core.Tracer):  # Its value arrives as an operand.
    return _describe(value.aval)
  return _describe_object(value)


def _describe_object(value: Any) -> str:
  if hasattr(value, "__array__"):
    array = np.asarray(value)
    return f"{array.dtype}{array.shape}{_describe(array.tobytes())}"
  if isinstance(value, ir.Module):
    return _digest(str(value))
  if hasattr(value, "cache_key"):  # Triton's digest of a function's sources.
    return value.cache_key
  name = type(value).__qualname__
  if dataclasses.is_dataclass(value):
    return name + _describe(
        [getattr(value, field.name) for field in dataclasses.fields(value)])
  if isinstance(value, jax.core.AbstractValue):  # A ref, with its layout.
    slots = [slot for cls in type(value).__mro__
             for slot in getattr(cls, "__slots__", ()) if "__" not in slot]
    fields = [getattr(value, slot) for slot in slots]
    return name + _describe((fields, getattr(value, "__dict__", None)))
  text = repr(value)
  if callable(value) or " at 0x" in text:
    raise TypeError(f"What a {name} holds cannot be read.")
  return name + text


_jaxprs: weakref.WeakKeyDictionary[core.Jaxpr, str] = (
    weakref.WeakKeyDictionary())


def _describe_jaxpr(jaxpr: core.Jaxpr) -> str:
  if known := _jaxprs.get(jaxpr):
    return known
  numbers: dict[core.Var, int] = {}

  def atom(var: core.Var | core.Literal) -> str:
    if isinstance(var, core.Literal):
      return _describe((var.val, var.aval))
    if var in numbers:
      return f"%{numbers[var]}"
    numbers[var] = len(numbers)
    return _describe(var.aval)

  def atoms(*groups: Sequence[core.Var | core.Literal]) -> str:
    return ";".join(",".join(map(atom, group)) for group in groups)

  lines = [atoms(jaxpr.constvars, jaxpr.invars)]
  for eqn in jaxpr.eqns:
    lines.append(f"{eqn.primitive.name} {atoms(eqn.invars, eqn.outvars)}"
                 f" {_describe(sorted(eqn.params.items()))}")
  lines.append(atoms(jaxpr.outvars))
  _jaxprs[jaxpr] = _digest("\n".join(lines))
  return _jaxprs[jaxpr]
