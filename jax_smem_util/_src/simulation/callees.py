"""Works out what a call in test code would run, without running it."""

import ast
import builtins
import collections
from collections.abc import Mapping
import contextlib
import functools
import inspect
import types
from typing import Any

from jax_smem_util._src.common import frames
from jax_smem_util._src.simulation import syntax

Names = Mapping[str, Any]
_LAZY = (types.GeneratorType, map, filter)  # They run code as they are read.
_UNKNOWN = object()
_ANY_FUNCTION = lambda: None  # It stands for one that was never defined.


def names_in(frame: types.FrameType) -> Names:
  """Returns what a frame's names mean, or would if it had run all its lines."""
  defined = _defined_in(frame)
  return defined.new_child(
      _functions_in(frame.f_code, defined) | dict(frame.f_locals))


def _defined_in(frame: types.FrameType) -> collections.ChainMap[str, Any]:
  return collections.ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins)


def _functions_in(code: types.CodeType, names: Names) -> dict[str, Any]:
  """Maps the names that `code` would give to functions that may launch."""
  found = []
  definition = syntax.definition_of(code)
  for node in ast.walk(definition) if definition else ():
    if isinstance(node, ast.FunctionDef) and node is not definition:
      found.append(node.name)
    elif isinstance(node, ast.Assign) and _can_launch(node.value, names):
      found += map(ast.unparse, node.targets)
  return dict.fromkeys(found, _ANY_FUNCTION)


def _can_launch(node: ast.expr, names: Names) -> bool:
  """Whether whoever is handed this value could launch a kernel with it."""
  value = _value_of(node, names)
  if isinstance(node, ast.Lambda) or isinstance(value, _LAZY):
    return True
  return callable(value) and not _is_harmless(value)


def code_of(call: ast.Call, names: Names) -> types.CodeType | None:
  """Returns the code that a call runs, if it is a function's or a method's."""
  function = _value_of(call.func, names)
  if not inspect.isroutine(function):
    return None
  return getattr(inspect.unwrap(function), "__code__", None)


def is_code_under_test(call: ast.Call, frame: types.FrameType) -> bool:
  """Whether a call is known to run a function of the code under test."""
  names = _defined_in(frame)
  code = code_of(call, names)
  if code is None or frames.source_of_test_code(code.co_filename):
    return False
  return not _is_harmless(_value_of(call.func, names))


def may_launch(
    call: ast.Call, names: Names, seen: tuple[types.CodeType, ...] = ()
) -> bool:
  """Whether a call that never ran could have launched a kernel.

  Args:
    call: The call.
    names: What the names in it stand for.
    seen: The helpers that it lies in, which are being looked through already.
  """
  arguments = [*call.args, *(word.value for word in call.keywords)]
  if any(_can_launch(argument, names) for argument in arguments):
    return True
  function = _value_of(call.func, names)
  if function is _UNKNOWN:  # As for the `max` of `np.abs(x).max()`.
    method = getattr(call.func, "attr", "")
    # What a helper updates may be an optimizer that lay inside an argument.
    return method not in _plain_methods() or bool(seen) and method == "update"
  if _is_harmless(function):
    return False
  # A helper can call any method of an object that it is given.
  classes = [type(_value_of(argument, names)) for argument in arguments]
  if inspect.isfunction(function) and all(map(_is_harmless, classes)):
    return _helper_may_launch(function, call, names, seen)
  return True


def _helper_may_launch(
    function: types.FunctionType, call: ast.Call, callers_names: Names,
    seen: tuple[types.CodeType, ...],
) -> bool:
  """Looks through a function of the test code. Any other may launch."""
  code = function.__code__
  if code in seen:
    return False
  definition = syntax.definition_of(code)
  if definition is None or code.co_freevars:
    return True
  outer = collections.ChainMap(function.__globals__, vars(builtins))
  defaults = [*definition.args.defaults, *definition.args.kw_defaults]
  if any(_can_launch(default, outer) for default in filter(None, defaults)):
    return True
  own = dict.fromkeys(code.co_varnames + code.co_cellvars, _UNKNOWN)
  if isinstance(call.func, ast.Attribute) and "self" in code.co_varnames[:1]:
    own["self"] = _value_of(call.func.value, callers_names)
  names = outer.new_child(own)
  names = names.new_child(_functions_in(code, names))
  return any(may_launch(node, names, (*seen, code))
             for statement in definition.body
             for node, _ in syntax.parts(statement)
             if isinstance(node, ast.Call))


@functools.cache
def _plain_methods() -> set[str]:
  import numpy as np  # Late, as it is slow to import.

  return {"block_until_ready", *dir(np.ndarray), *dir(str), *dir(list),
          *dir(dict)}


def _is_harmless(function: Any) -> bool:
  """Whether a function is a library's, which launches no kernel.

  One that a library has made from the user's code, as `jax.jit` does, is not.
  """
  name = getattr(function, "__qualname__", getattr(function, "__name__", "<"))
  owner = getattr(function, "__objclass__", type(function))
  module = getattr(function, "__module__", None) or owner.__module__
  return "<" not in str(name) and frames.launches_nothing(str(module))


def _value_of(node: ast.expr, names: Names) -> Any:
  """Looks a name, an attribute or an item up, and runs no user's code."""
  if isinstance(node, ast.Constant):
    return node.value
  if isinstance(node, ast.Name):
    return names.get(node.id, _UNKNOWN)
  if isinstance(node, ast.Attribute):
    owner = _value_of(node.value, names)
    # A module may warn of a deprecated name, and warnings may be errors.
    with contextlib.suppress(Exception):
      if inspect.ismodule(owner):
        return getattr(owner, node.attr)
      value = inspect.getattr_static(owner, node.attr)
      return _UNKNOWN if inspect.isdatadescriptor(value) else value
  elif isinstance(node, ast.Subscript):
    owner, key = _value_of(node.value, names), _value_of(node.slice, names)
    if type(owner) in (list, tuple, dict) and type(key) in (int, str):
      with contextlib.suppress(LookupError, TypeError):
        return owner[key]
  return _UNKNOWN
