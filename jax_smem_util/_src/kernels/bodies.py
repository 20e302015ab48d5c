"""Finds the function that the user wrote for a Pallas kernel, and names it."""

from collections.abc import Iterable, Sequence
import dataclasses
import inspect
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


def find(jaxpr: core.Jaxpr, tracebacks: Sequence[jaxprs.Traceback]) -> Body:
  """`plgpu.kernel` hides the user's function in a wrapper, and then a scope."""
  scopes = [eqn for eqn in jaxpr.eqns if eqn.primitive.name == "run_scoped"]
  if scopes and rejections.PLUMBING.search(jaxpr.debug_info.func_src_info):
    jaxpr = scopes[0].params["jaxpr"]
  name, _, source = jaxpr.debug_info.func_src_info.partition(" at ")
  shared = _shared_start(_stacks(jaxpr.eqns, source))
  if not shared:
    return Body(source, [name])
  function = rejections.without_wrappers(shared)[0]

  # A launcher's function takes anything, or does nothing itself. It calls back
  # into the file of the code that asked for the launch.
  askers = {each.co_filename for each in _callers(tracebacks)}
  askers.discard(shared[0].co_filename)
  inside = shared
  if shared[0].co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
    stacks = _stacks(jaxprs.equations({"jaxpr": jaxpr}), source)
    inside = list(itertools.chain(*stacks))
  function = next(
      (each for each in inside if each.co_filename in askers), function)
  return Body(_source_of(function), function.co_qualname.split(".")[::-1])


def telling_name(
    given: str, body: Body, tracebacks: Sequence[jaxprs.Traceback]
) -> str:
  """Returns `given`, or if that is generic, the nearest name that is not."""
  names = [given, *body.names]
  names += [caller.co_name for caller in _callers(tracebacks)
            if body.source.startswith(f"{caller.co_filename}:")]
  return next(itertools.filterfalse(results.is_generic, names), given)


def _callers(tracebacks: Sequence[jaxprs.Traceback]) -> list[types.CodeType]:
  callers = [each for traceback in tracebacks
             for each in jaxprs.functions_in(traceback)]
  # Outside a jit, a traceback of JAX's may end before the kernel's caller.
  return callers + [each.f_code for each in patching.callers(skipping=__name__)]


def _source_of(function: types.CodeType) -> str:
  return f"{function.co_filename}:{function.co_firstlineno}"


def _stacks(
    eqns: Iterable[core.JaxprEqn], source: str
) -> list[list[types.CodeType]]:
  """Lists each equation's functions, from the one at `source` inwards."""
  stacks = []
  for eqn in eqns:
    stack = jaxprs.functions_in(eqn.source_info.traceback)[::-1]
    stack = rejections.users_functions(stack)
    sources = list(map(_source_of, stack))
    if source in sources:
      stacks.append(stack[sources.index(source):])
  return stacks


def _shared_start(stacks: list[list[types.CodeType]]) -> list[types.CodeType]:
  shared = []
  for functions in zip(*stacks):
    if len(set(functions)) > 1:
      break
    shared.append(functions[0])
  return shared
