"""Skips the libraries' comparisons of placeholders, so large ones cost nothing.

Shapes and types are real, so they are still compared. This file imports no JAX.
"""

from collections.abc import Callable, Iterator
import dataclasses
import functools
import inspect
import numbers
import sys
import threading
import types
from typing import Any

import numpy as np

from jax_smem_util._src.common import frames
from jax_smem_util._src.common import patching
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.simulation import runs

Function = Callable[..., Any]

_NUMPY = ("allclose", "array_equal", "equal", "almost_equal",
          "array_almost_equal", "array_less", "array_almost_equal_nulp",
          "array_max_ulp")
# These read arrays only to hand them to NumPy's assertions.
_BUILT_ON_NUMPY = internals.COMPARISONS | {
    "chex": ("assert_trees_all_close", "assert_trees_all_equal")}


@dataclasses.dataclass
class _Comparison:
  """A library's comparison that is running."""

  depth: int  # How many of the user's frames led to it.
  has_read: bool = False


class _Thread(threading.local):
  comparison: _Comparison | None = None


_thread = _Thread()


def _running() -> _Comparison | None:
  """Returns the comparison, unless it has called back into the user's code."""
  comparison = _thread.comparison
  if comparison and comparison.depth == len(frames.users_stack()):
    return comparison
  return None


def takes_the_read() -> bool:
  """Whether a comparison is reading a placeholder, and will keep its values."""
  if comparison := _running():
    comparison.has_read = True
  return comparison is not None


def _is_made_up(value: object) -> bool:
  """Whether `value` is a placeholder, or may have been read from one."""
  if "jax" not in sys.modules:
    return False
  import jax  # Late, as these import JAX.

  from jax_smem_util._src.jax_bridge import arrays

  tracker = runs.current().tracker
  if isinstance(value, list | tuple) and not _is_shape(value):
    return any(map(_is_made_up, value))
  if arrays.is_placeholder(value):
    tracker.met_placeholder = True
    return True
  if isinstance(value, jax.core.Tracer):
    return False
  is_an_array = hasattr(value, "__array__") and hasattr(value, "shape")
  if (comparison := _running()) and comparison.has_read:
    return is_an_array or isinstance(value, numbers.Number)
  return is_an_array and tracker.values.are_loose


def _is_shape(value: object) -> bool:
  return isinstance(value, tuple) and all(type(n) is int for n in value)


def _shape(value: Any) -> tuple[int, ...]:
  if isinstance(value, list | tuple) and value:
    return (len(value), *_shape(value[0]))
  return np.shape(value)


@functools.cache
def _operand_names(function: Function) -> list[str]:
  return list(inspect.signature(function).parameters)[:2]


def _is_called_by_test_code() -> bool:
  return all(map(frames.is_test_code, frames.users_stack()[:1]))


def _assert_arrays(real: Function, *args: Any, **kwargs: Any) -> Any:
  __tracebackhide__ = True
  given = dict(zip(_operand_names(real), args)) | kwargs
  pair = [given[name] for name in _operand_names(real) if name in given]
  if not (any(map(_is_made_up, pair)) and _is_called_by_test_code()):
    return real(*args, **kwargs)
  tracker, is_strict = runs.current().tracker, kwargs.get("strict")
  shapes = set(map(_shape, pair))
  dtypes = {str(value.dtype) for value in pair if hasattr(value, "dtype")}
  if len(shapes if is_strict else shapes - {()}) > 1:
    error = AssertionError(f"Shapes mismatch: {list(map(_shape, pair))}")
  elif is_strict and len(dtypes) > 1:
    error = AssertionError(f"Dtypes mismatch: {sorted(dtypes)}")
  else:
    return tracker.note_passed_over()
  tracker.sure_failures.append(error)
  raise error


def _compare(real: Function, *args: Any, **kwargs: Any) -> Any:
  """Runs a comparison that leaves the values to NumPy's assertions."""
  __tracebackhide__ = True
  if not _is_called_by_test_code():
    return real(*args, **kwargs)
  comparison = _running() or _Comparison(len(frames.users_stack()))
  with patching.setting(_thread, "comparison", comparison):
    try:
      return real(*args, **kwargs)
    except AssertionError as error:
      if comparison.has_read:  # It passed over the values, so they are not why.
        runs.current().tracker.sure_failures.append(error)
      raise


def _patches_of(module: types.ModuleType) -> Iterator[patching.Patch]:
  internals.check_module(module.__name__)
  for function in _BUILT_ON_NUMPY[module.__name__]:
    *parents, name = function.split(".")
    owner = functools.reduce(getattr, parents, module)
    yield patching.wrap(owner, name, _compare)


def _make_patches() -> Iterator[patching.Patch]:
  for name in _NUMPY:
    yield patching.wrap(np.testing, f"assert_{name}", _assert_arrays)
  for module_name in _BUILT_ON_NUMPY:
    patches.on_import(module_name, _patches_of)


patches = patching.Patches(_make_patches)
