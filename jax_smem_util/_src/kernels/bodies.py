"""Finds the function that the user wrote for a Pallas kernel, and names it."""

from collections.abc import Sequence
import dataclasses
import itertools
import types

from jax.extend import core

from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import patching
from jax_smem_util._src.kernels import rejections
from jax_smem_util._src.results import results


@dataclasses.dataclass(frozen=True)
class Body:
  """A function, by its "path:line", and its name and those that enclose it."""

  source: str
  names: list[str]


def find(jaxpr: core.Jaxpr) -> Body:
  """`plgpu.kernel` hides the user's function in a wrapper, and then a scope."""
  scopes = [eqn for eqn in jaxpr.eqns if eqn.primitive.name == "run_scoped"]
  if scopes and rejections.PLUMBING.search(jaxpr.debug_info.func_src_info):
    jaxpr = scopes[0].params["jaxpr"]
  name, _, source = jaxpr.debug_info.func_src_info.partition(" at ")
  functions = rejections.without_wrappers(_behind_every_equation(jaxpr, source))
  if not functions:
    return Body(source, [name])
  names = functions[0].co_qualname.split(".")[::-1]
  return Body(_source_of(functions[0]), names)


def telling_name(
    given: str, body: Body, tracebacks: Sequence[jaxprs.Traceback]
) -> str:
  """Returns `given`, or if that is generic, the nearest name that is not."""
  callers = [each for traceback in tracebacks
             for each in jaxprs.functions_in(traceback)]
  # Outside a jit, a traceback of JAX's may end before the kernel's caller.
  callers += [frame.f_code for frame in patching.callers(skipping=__name__)]
  names = [given, *body.names]
  names += [caller.co_name for caller in callers
            if body.source.startswith(f"{caller.co_filename}:")]
  return next(itertools.filterfalse(results.is_generic, names), given)


def _source_of(function: types.CodeType) -> str:
  return f"{function.co_filename}:{function.co_firstlineno}"


def _behind_every_equation(
    jaxpr: core.Jaxpr, source: str
) -> list[types.CodeType]:
  """Lists the function at `source`, and those that do all of its work."""
  stacks = []
  for eqn in jaxpr.eqns:
    stack = jaxprs.functions_in(eqn.source_info.traceback)[::-1]
    stack = rejections.users_functions(stack)
    sources = list(map(_source_of, stack))
    if source in sources:
      stacks.append(stack[sources.index(source):])
  shared = []
  for functions in zip(*stacks):
    if len(set(functions)) > 1:
      break
    shared.append(functions[0])
  return shared
