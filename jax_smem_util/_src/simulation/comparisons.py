"""Lets a check-only test go on past a comparison of a placeholder's values.

Shapes and types are real, so they are still compared.
"""

from collections.abc import Callable, Iterator
import contextlib
import functools
import inspect
import numbers
import sys
from typing import Any
import unittest

import numpy as np

from jax_smem_util._src.compilers import patching
from jax_smem_util._src.simulation import imports
from jax_smem_util._src.simulation import ledger

_NUMPY = ("allclose", "array_equal", "equal", "almost_equal",
          "array_almost_equal", "array_less", "array_almost_equal_nulp",
          "array_max_ulp")
_UNITTEST = ("Equal", "NotEqual", "AlmostEqual", "NotAlmostEqual", "True",
             "False", "Less", "LessEqual", "Greater", "GreaterEqual",
             "SequenceEqual", "ListEqual", "CountEqual")
# These read arrays only to hand them to NumPy's assertions.
_BUILT_ON_NUMPY = {
    "jax._src.public_test_util": ("check_close",),
    "jax._src.test_util": ("JaxTestCase.assertAllClose",
                           "JaxTestCase.assertArraysAllClose",
                           "JaxTestCase.assertArraysEqual"),
    "chex": ("assert_trees_all_close", "assert_trees_all_equal"),
}


def _is_made_up(value: Any) -> bool:
  """Whether `value` is a placeholder, or may have been read from one."""
  if isinstance(value, list | tuple) and not _is_shape(value):
    return any(map(_is_made_up, value))
  if hasattr(value, "_is_placeholder") and hasattr(value, "aval"):
    ledger.current().got_placeholder = True
    return True
  return ledger.current().saw_values and (
      isinstance(value, numbers.Number) or hasattr(value, "__array__")
      and hasattr(value, "shape") and not hasattr(value, "_trace"))


def _is_shape(value: Any) -> bool:
  return isinstance(value, tuple) and all(type(n) is int for n in value)


def _shape(value: Any) -> tuple[int, ...]:
  if isinstance(value, list | tuple) and value:
    return (len(value), *_shape(value[0]))
  return np.shape(value)


def _operands(real: Any, args: Any, kwargs: Any, first: int = 0) -> list[Any]:
  """Returns the two things that a call compares, or its only one."""
  names = [name for name in inspect.signature(real).parameters if name != "msg"]
  given = dict(zip(inspect.signature(real).parameters, args)) | kwargs
  return [given[name] for name in names[first:first + 2] if name in given]


@contextlib.contextmanager
def _sealed() -> Iterator[None]:
  """For a comparison whose reads go no further, and whose failure is real."""
  usage = ledger.current()
  saw_values = usage.saw_values
  try:
    yield
  except AssertionError:
    usage.failed_for_real = True
    raise
  finally:
    usage.saw_values = saw_values


def _assert_arrays(real: Any, *args: Any, **kwargs: Any) -> Any:
  __tracebackhide__ = True
  pair = _operands(real, args, kwargs)
  if not any(map(_is_made_up, pair)):
    return real(*args, **kwargs)
  shapes, is_strict = set(map(_shape, pair)), kwargs.get("strict")
  types = {str(value.dtype) for value in pair if hasattr(value, "dtype")}
  with _sealed():
    if len(shapes if is_strict else shapes - {()}) > 1:
      raise AssertionError(f"Shapes mismatch: {list(map(_shape, pair))}")
    if is_strict and len(types) > 1:
      raise AssertionError(f"Dtypes mismatch: {sorted(types)}")


def _assert(real: Any, *args: Any, **kwargs: Any) -> Any:
  __tracebackhide__ = True
  if not ledger.current().got_placeholder and not any(
      hasattr(arg, "_is_placeholder") for arg in args):
    return real(*args, **kwargs)
  values = _operands(real, args, kwargs, first=1)
  if any(map(_is_made_up, values)):
    lengths = {len(v) for v in values if isinstance(v, list | tuple)}
    if len(lengths) < 2:
      return None
  elif any(_is_shape(v) or isinstance(v, np.dtype) for v in values):
    with _sealed():
      return real(*args, **kwargs)
  return real(*args, **kwargs)


def _are_close(real: Any, *args: Any, **kwargs: Any) -> Any:
  pair = _operands(real, args, kwargs)
  is_jaxs = sys._getframe(2).f_globals["__name__"].startswith("jax.")
  if is_jaxs or any(hasattr(value, "_trace") for value in pair) or not any(
      map(_is_made_up, pair)) or len(set(map(_shape, pair)) - {()}) > 1:
    return real(*args, **kwargs)
  ledger.current().saw_values = True  # This answer is as good as a value.
  return np.True_


def _call_sealed(real: Any, *args: Any, **kwargs: Any) -> Any:
  __tracebackhide__ = True
  with _sealed() if ledger.current().got_placeholder else (
      contextlib.nullcontext()):
    return real(*args, **kwargs)


def _patch(names: tuple[str, ...], wrapper: Callable[..., Any],
           module: Any) -> None:
  for path in names:
    *parents, name = path.split(".")
    owner = functools.reduce(getattr, parents, module)
    patches.add([patching.wrap(owner, name, wrapper)])


def _make_patches() -> Iterator[patching.Patch]:
  for name in _NUMPY:
    yield patching.wrap(np.testing, f"assert_{name}", _assert_arrays)
  for name in _UNITTEST:
    yield patching.wrap(unittest.TestCase, f"assert{name}", _assert)
  later = [(module, names, _call_sealed)
           for module, names in _BUILT_ON_NUMPY.items()]
  later += [(module, ("allclose", "array_equal"), _are_close)
            for module in ("numpy", "jax.numpy")]
  for module, names, wrapper in later:
    patches.undo.callback(imports.when_imported(
        module, functools.partial(_patch, names, wrapper)))


patches = patching.Patches(_make_patches)
