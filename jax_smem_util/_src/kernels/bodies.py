"""Finds the function that the user wrote for a Pallas kernel, and names it."""

from collections.abc import Iterable, Sequence
import dataclasses
import inspect
import itertools
import types

from jax.extend import core

from jax_smem_util._src.common import frames
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.kernels import rejections
from jax_smem_util._src.results import results


@dataclasses.dataclass(frozen=True)
class Body:
  """A function, by its "path:line", and its name and those that enclose it."""

  source: str
  names: list[str]


def find(jaxpr: core.Jaxpr, tracebacks: Sequence[jaxprs.Traceback]) -> Body:
  """Returns the function that the user wrote for a kernel.

  `plgpu.kernel` hides it in a wrapper and a scope. A launcher may hide it in
  one more wrapper, which calls back into the code that asked for the launch.
  """
  scopes = [eqn for eqn in jaxpr.eqns if eqn.primitive.name == "run_scoped"]
  if scopes and frames.is_launching_file(jaxpr.debug_info.func_src_info):
    jaxpr = scopes[0].params["jaxpr"]
  name, _, source = jaxpr.debug_info.func_src_info.partition(" at ")
  shared = _shared_start(_stacks(jaxpr.eqns, source))
  if not shared:
    return Body(source, [name])
  outermost, inside, callers = shared[0], shared, _callers(tracebacks)
  if outermost.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
    stacks = _stacks(jaxprs.equations({"jaxpr": jaxpr}), source, is_inner=True)
    # JAX 0.8 gives some equations the traceback of the kernel's own call.
    stacks = [stack for stack in stacks if stack and stack[0] not in callers]
    inside = list(dict.fromkeys(itertools.chain(*stacks)))
  askers = [code for code in inside if _is_an_askers(code, outermost, callers)]
  # Under vmap, a launcher may call itself with one more wrapper of its own.
  while askers[1:] and _is_a_wrapper_beside(askers[0], outermost):
    askers.pop(0)
  function = (askers or rejections.without_wrappers(shared))[0]
  return Body(_source_of(function), function.co_qualname.split(".")[::-1])


def _is_a_wrapper_beside(
    function: types.CodeType, outermost: types.CodeType
) -> bool:
  """Whether `function` takes `**kwargs`, and is in the file of `outermost`."""
  return (function.co_filename == outermost.co_filename
          and bool(function.co_flags & inspect.CO_VARKEYWORDS))


def _is_an_askers(
    function: types.CodeType, outermost: types.CodeType,
    callers: list[types.CodeType],
) -> bool:
  """Whether `function` belongs to the code that asked for the launch.

  Then `outermost`, which the launcher gave to Pallas, is only its wrapper.
  """
  callers = [caller for caller in callers
             if caller.co_filename == function.co_filename]
  if function.co_filename != outermost.co_filename:
    return bool(callers)
  wrappers_own = function.co_qualname.startswith(
      outermost.co_qualname.rpartition(".")[0])
  if "wrap" not in outermost.co_name or wrappers_own:
    return False
  return function.co_name.isidentifier() and any(
      function.co_qualname.startswith(f"{caller.co_qualname}.<locals>.")
      for caller in callers)


def specific_name(
    given: str, body: Body, tracebacks: Sequence[jaxprs.Traceback]
) -> str:
  """Returns `given`, or if that is generic, the nearest name that is not."""
  names = [given, *body.names]
  names += [caller.co_name for caller in _callers(tracebacks)
            if body.source.startswith(f"{caller.co_filename}:")]
  return next(itertools.filterfalse(results.is_generic, names), given)


def _callers(tracebacks: Sequence[jaxprs.Traceback]) -> list[types.CodeType]:
  callers = [function for traceback in tracebacks
             for function in jaxprs.functions_in(traceback)]
  # Outside a jit, a traceback of JAX's may end before the kernel's caller.
  return callers + [frame.f_code for frame in frames.callers(skipping=__name__)]


def _source_of(function: types.CodeType) -> str:
  return f"{function.co_filename}:{function.co_firstlineno}"


def _stacks(
    eqns: Iterable[core.JaxprEqn], source: str, is_inner: bool = False
) -> list[list[types.CodeType]]:
  """Lists each equation's functions, from the one at `source` inwards.

  The traceback of an equation in an inner jaxpr may start inside that function.
  """
  stacks = []
  for eqn in eqns:
    stack = jaxprs.functions_in(eqn.source_info.traceback)[::-1]
    stack = rejections.users_functions(stack)
    sources = list(map(_source_of, stack))
    if source in sources:
      stacks.append(stack[sources.index(source):])
    elif is_inner:
      stacks.append(stack)
  return stacks


def _shared_start(stacks: list[list[types.CodeType]]) -> list[types.CodeType]:
  shared = []
  for functions in zip(*stacks):
    if len(set(functions)) > 1:
      break
    shared.append(functions[0])
  return shared
