"""Skips the libraries' comparisons of placeholders, so large ones cost nothing.

Shapes and types are real, so they are still compared. This file imports no JAX.
"""

from collections.abc import Callable, Iterator
import functools
import inspect
import numbers
import sys
import threading
import types
from typing import Any

import numpy as np

from jax_smem_util._src.common import frames
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.jax_bridge import patching
from jax_smem_util._src.simulation import runs

Function = Callable[..., Any]

_NUMPY = ("allclose", "array_equal", "equal", "almost_equal",
          "array_almost_equal", "array_less", "array_almost_equal_nulp",
          "array_max_ulp")
# These read arrays only to hand them to NumPy's assertions.
_BUILT_ON_NUMPY = internals.COMPARISONS | {
    "chex": ("assert_trees_all_close", "assert_trees_all_equal")}


class _Thread(threading.local):
  # How many placeholders the running comparison has read, or None outside one.
  reads: int | None = None


_thread = _Thread()


def takes_the_read() -> bool:
  """Whether a comparison is reading a placeholder, and will keep its values."""
  if _thread.reads is None:
    return False
  _thread.reads += 1
  return True


def _is_made_up(value: object) -> bool:
  """Whether `value` is a placeholder, or may have been read from one."""
  if "jax" not in sys.modules:
    return False
  import jax  # Late, as these import JAX.

  from jax_smem_util._src.jax_bridge import arrays

  usage = runs.current().usage
  if isinstance(value, list | tuple) and not _is_shape(value):
    return any(map(_is_made_up, value))
  if arrays.is_placeholder(value):
    usage.met_placeholder = True
    return True
  if isinstance(value, jax.core.Tracer):
    return False
  if hasattr(value, "__array__") and hasattr(value, "shape"):
    return bool(_thread.reads) or usage.values.are_loose
  return isinstance(value, numbers.Number) and bool(_thread.reads)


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
  usage, is_strict = runs.current().usage, kwargs.get("strict")
  shapes = set(map(_shape, pair))
  dtypes = {str(value.dtype) for value in pair if hasattr(value, "dtype")}
  if len(shapes if is_strict else shapes - {()}) > 1:
    error = AssertionError(f"Shapes mismatch: {list(map(_shape, pair))}")
  elif is_strict and len(dtypes) > 1:
    error = AssertionError(f"Dtypes mismatch: {sorted(dtypes)}")
  else:
    return usage.note_passed_over()
  usage.sure_failures.append(error)
  raise error


def _compare(real: Function, *args: Any, **kwargs: Any) -> Any:
  """Runs a comparison that leaves the values to NumPy's assertions."""
  __tracebackhide__ = True
  if not _is_called_by_test_code():
    return real(*args, **kwargs)
  with patching.setting(_thread, "reads", _thread.reads or 0):
    try:
      return real(*args, **kwargs)
    except AssertionError as error:
      if _thread.reads:  # It has passed over the values, so they are not why.
        runs.current().usage.sure_failures.append(error)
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
