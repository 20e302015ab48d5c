"""Reads jaxprs, whose form differs from one release of JAX to the next."""

from collections.abc import Iterator, Mapping, Sequence
import contextlib
import re
import types
from typing import Any

import jax
from jax._src import core
from jax._src import effects
from jax._src import source_info_util
from jax._src.interpreters import partial_eval as private_partial_eval
from jax.extend import core as extend_core
from jax.extend import source_info_util as public_source_info
from jax.interpreters import partial_eval

from jax_smem_util._src.common import frames

Traceback = Any  # jaxlib's, which has no public name.


def in_params(params: Mapping[str, Any]) -> list[extend_core.Jaxpr]:
  """Returns the jaxprs among an equation's parameters."""
  return list(core.jaxprs_in_params(params))


def equations(params: Mapping[str, Any]) -> Iterator[extend_core.JaxprEqn]:
  """Yields every equation of the jaxprs in `params`, at any depth."""
  for jaxpr in in_params(params):
    for eqn in jaxpr.eqns:
      yield eqn
      yield from equations(eqn.params)


def of_traced(traced: jax.stages.Traced) -> extend_core.ClosedJaxpr:
  # High-level primitives, such as the new remat, hide what is inside them.
  if getattr(traced.jaxpr, "is_high", False):
    return traced.lojax.jaxpr
  return traced.jaxpr


def expanded(jaxpr: extend_core.Jaxpr) -> extend_core.Jaxpr:
  """Returns an inner jaxpr with its high-level primitives expanded.

  A linear solve has such a jaxpr. If JAX cannot expand it, it stays as it is.
  """
  if getattr(jaxpr, "is_high", False):
    with contextlib.suppress(Exception):  # They are then named as not checked.
      return private_partial_eval.lower_jaxpr2(jaxpr)
  return jaxpr


def live_part(closed: extend_core.ClosedJaxpr) -> extend_core.Jaxpr:
  """Drops the equations whose results go unused, as JAX does."""
  jaxpr = getattr(closed, "jaxpr", closed)
  live, *_ = partial_eval.dce_jaxpr_consts(jaxpr, [True] * len(jaxpr.outvars))
  return live


def is_ref(aval: jax.core.AbstractValue) -> bool:
  return isinstance(aval, jax.ref.AbstractRef)


def untiled(aval: Any, transforms: Sequence[Any]) -> Any:
  """Returns a buffer's type as it was written. Some releases keep it tiled."""
  if any("Untiling" in type(transform).__name__ for transform in transforms):
    for transform in transforms:
      aval = transform.transform_type(aval)
  return aval


def touches_refs(closed: extend_core.ClosedJaxpr) -> bool:
  return any(isinstance(effect, effects.JaxprInputEffect)
             for effect in closed.effects)


def shows_values(closed: extend_core.ClosedJaxpr) -> bool:
  """Whether it hands values to Python as it runs: to print them, say."""
  kinds = {type(effect).__name__ for effect in closed.effects}
  return any(re.search("Debug|IO|Error", kind) for kind in kinds)


def traceback_here() -> Traceback:
  return public_source_info.current().traceback


def users_line(tracebacks: Sequence[Traceback]) -> str:
  """Returns the user's nearest "path:line", in `tracebacks` or our own."""
  for traceback in (*tracebacks, traceback_here()):
    for frame in source_info_util.user_frames(traceback):
      if not frames.is_launching_file(frame.file_name):
        return f"{frame.file_name}:{frame.start_line}"
  return ""


def functions_in(traceback: Traceback) -> list[types.CodeType]:
  """Lists the functions in `traceback`, the innermost first."""
  return traceback.raw_frames()[0] if traceback else []
