"""Lets a test go on past a comparison of a placeholder's values.

Shapes and types are real, so they are still compared. This file imports no JAX.
"""

from collections.abc import Callable, Iterator
import contextlib
import functools
import inspect
import numbers
import sys
import types
from typing import Any
import unittest

import numpy as np

from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.jax_bridge import patching
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import assertions
from jax_smem_util._src.simulation import places
from jax_smem_util._src.simulation import runs

Function = Callable[..., Any]

_NUMPY = ("allclose", "array_equal", "equal", "almost_equal",
          "array_almost_equal", "array_less", "array_almost_equal_nulp",
          "array_max_ulp")
_UNITTEST = ("Equal", "NotEqual", "AlmostEqual", "NotAlmostEqual", "True",
             "False", "Less", "LessEqual", "Greater", "GreaterEqual",
             "SequenceEqual", "ListEqual", "CountEqual")
# These read arrays only to hand them to NumPy's assertions.
_BUILT_ON_NUMPY = internals.COMPARISONS | {
    "chex": ("assert_trees_all_close", "assert_trees_all_equal")}


def _is_placeholder(value: object) -> bool:
  # Until that file has been imported, there can be none.
  arrays = sys.modules.get("jax_smem_util._src.jax_bridge.arrays")
  return arrays is not None and arrays.is_placeholder(value)


def _is_tracer(value: object) -> bool:
  return "jax" in sys.modules and isinstance(
      value, sys.modules["jax"].core.Tracer)


def _is_made_up(value: object) -> bool:
  """Whether `value` is a placeholder, or may have been read from one."""
  usage = runs.current().usage
  if isinstance(value, list | tuple) and not _is_shape(value):
    return any(map(_is_made_up, value))
  if _is_placeholder(value):
    usage.met_placeholder = True
    return True
  if not usage.has_read or _is_tracer(value):
    return False
  if hasattr(value, "__array__") and hasattr(value, "shape"):
    return True
  # After a refusal, a plain number may be the test's count of its errors.
  return isinstance(value, numbers.Number) and not usage.refusals


def _is_shape(value: object) -> bool:
  return isinstance(value, tuple) and all(type(n) is int for n in value)


def _shape(value: Any) -> tuple[int, ...]:
  if isinstance(value, list | tuple) and value:
    return (len(value), *_shape(value[0]))
  return np.shape(value)


@functools.cache
def _parameters(function: Function) -> list[str]:
  return list(inspect.signature(function).parameters)


def _operands(
    real: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Any]:
  """Returns the two things that a call compares, or its only one."""
  given = dict(zip(_parameters(real), args)) | kwargs
  compared = [name for name in _parameters(real) if name not in ("self", "msg")]
  return [given[name] for name in compared[:2] if name in given]


@contextlib.contextmanager
def _sealed() -> Iterator[None]:
  """For a comparison whose reads go no further, and whose failure is real."""
  usage = runs.current().usage
  before = usage.has_read, usage.is_comparing
  usage.is_comparing = True
  try:
    yield
  except AssertionError as error:
    usage.sure_failures.append(error)
    raise
  finally:
    usage.has_read, usage.is_comparing = before


def _pass_over() -> None:
  usage = runs.current().usage
  usage.note_passed_over()
  if assertions.would_catch(places.users_frames()):
    usage.note_gap(results.GapKind.BRANCH)


def _assert_arrays(real: Function, *args: Any, **kwargs: Any) -> Any:
  __tracebackhide__ = True
  pair = _operands(real, args, kwargs)
  if not any(map(_is_made_up, pair)):
    return real(*args, **kwargs)
  shapes, is_strict = set(map(_shape, pair)), kwargs.get("strict")
  dtypes = {str(value.dtype) for value in pair if hasattr(value, "dtype")}
  with _sealed():
    if len(shapes if is_strict else shapes - {()}) > 1:
      raise AssertionError(f"Shapes mismatch: {list(map(_shape, pair))}")
    if is_strict and len(dtypes) > 1:
      raise AssertionError(f"Dtypes mismatch: {sorted(dtypes)}")
  _pass_over()


def _assert(real: Function, *args: Any, **kwargs: Any) -> Any:
  __tracebackhide__ = True
  values = _operands(real, args, kwargs)
  lengths = {len(value) for value in values if isinstance(value, list | tuple)}
  if len(lengths) > 1 or not any(map(_is_made_up, values)):
    return real(*args, **kwargs)
  _pass_over()


def _are_close(real: Function, *args: Any, **kwargs: Any) -> Any:
  """Only an assertion is told that arrays agree, as that steers nothing."""
  pair = _operands(real, args, kwargs)
  caller = next(patching.callers(skipping=__name__))
  is_jaxs = patching.module_of(caller).startswith("jax.")
  if is_jaxs or any(map(_is_tracer, pair)):
    return real(*args, **kwargs)
  if not any(map(_is_made_up, pair)) or len(set(map(_shape, pair)) - {()}) > 1:
    return real(*args, **kwargs)
  if not assertions.only_asserts(places.users_frames()):
    return real(*args, **kwargs)
  usage = runs.current().usage
  usage.passed_over += 1
  usage.note_read()  # This answer is as good as a value.
  return np.True_


def _call_sealed(real: Function, *args: Any, **kwargs: Any) -> Any:
  __tracebackhide__ = True
  with _sealed():
    return real(*args, **kwargs)


def _patch_on_import(
    module_name: str, functions: tuple[str, ...], wrapper: Function
) -> None:
  def make(module: types.ModuleType) -> Iterator[patching.Patch]:
    internals.check_module(module_name)
    for function in functions:
      *parents, name = function.split(".")
      owner = functools.reduce(getattr, parents, module)
      yield patching.wrap(owner, name, wrapper)

  patches.on_import(module_name, make)


def _make_patches() -> Iterator[patching.Patch]:
  for name in _NUMPY:
    yield patching.wrap(np.testing, f"assert_{name}", _assert_arrays)
  for name in _UNITTEST:
    yield patching.wrap(unittest.TestCase, f"assert{name}", _assert)
  for module, functions in _BUILT_ON_NUMPY.items():
    _patch_on_import(module, functions, _call_sealed)
  for module in ("numpy", "jax.numpy"):
    _patch_on_import(module, ("allclose", "array_equal"), _are_close)


patches = patching.Patches(_make_patches)
