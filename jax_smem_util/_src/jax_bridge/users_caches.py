"""Empties each `functools.cache` of the user's that knows which GPU it is on.

It does so as a pose starts and as it ends. This file imports no JAX.
"""

from collections.abc import Callable, Iterator
import contextlib
import functools
import gc
import inspect
import sys
import types
from typing import Any, TypeVar
import weakref

from jax_smem_util._src.common import frames

Function = TypeVar("Function", bound=Callable[..., Any])

_CACHE: Any = type(functools.cache(abs))
# A cache may have been filled before any pose, when we could hear no question.
_QUESTIONS = frozenset(
    "devices local_devices default_backend get_backend get_device device_kind"
    " device_kind_matches compute_capability core_count".split())
_have_asked: set[types.CodeType] = set()
_caches: weakref.WeakSet[Any] = weakref.WeakSet()
_other_references = 0
_keep_answers: set[types.CodeType] = set()


def keeps_answers_to_itself(function: Function) -> Function:
  """Marks a function, such as `measure`, whose callers never see its pose."""
  _keep_answers.add(function.__code__)
  return function


def note_question() -> None:
  """Hears that the running functions got an answer from a posing JAX."""
  for frame in frames.callers(skipping=__name__):
    if frame.f_code in _keep_answers:
      break
    _have_asked.add(frame.f_code)


@contextlib.contextmanager
def kept_apart() -> Iterator[None]:
  """Empties the caches that know the GPU, on entry and again on exit."""
  _clear()
  try:
    yield
  finally:
    _clear()


def _clear() -> None:
  running = {frame.f_code for frame in frames.callers(skipping=__name__)}
  for cache in _all_caches():
    function = cache.cache_info().currsize and _users_function(cache)
    if function and function.__code__ not in running and _may_ask(function):
      cache.cache_clear()


def _all_caches() -> list[Any]:
  """Lists every `functools.cache` in the process.

  A search of the heap is slow. So it is repeated only if the count of
  references to the caches' class shows that there is a new one.
  """
  global _other_references
  if sys.getrefcount(_CACHE) - len(_caches) != _other_references:
    _caches.update(other for other in gc.get_referrers(_CACHE)
                   if type(other) is _CACHE)
    _other_references = sys.getrefcount(_CACHE) - len(_caches)
  return list(_caches)


def _users_function(value: object) -> types.FunctionType | None:
  if type(value) not in (_CACHE, types.FunctionType):
    return None
  function = inspect.unwrap(value)  # type: ignore[arg-type]
  module = str(getattr(function, "__module__", ""))
  if frames.is_library(module):
    return None
  return function if inspect.isfunction(function) else None


def _may_ask(function: types.FunctionType) -> bool:
  """Whether it has asked, or names a question or a function that may ask."""
  reached = [function]
  for caller in reached:
    names = caller.__code__.co_names
    if caller.__code__ in _have_asked or _QUESTIONS.intersection(names):
      return True
    scopes = [caller.__globals__]
    for value in map(caller.__globals__.get, names):
      if type(value) is types.ModuleType:
        scopes.append(vars(value))
    for value in (scope.get(name) for scope in scopes for name in names):
      if (callee := _users_function(value)) and callee not in reached:
        reached.append(callee)
  return False
