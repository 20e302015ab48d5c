"""Calls `estimate=` and `valid=` functions with the values that they name."""

from collections.abc import Callable, Collection, Mapping, Sequence
import functools
import inspect
import math
import numbers
from typing import Any

from jax_smem_util import outcomes

Estimates = Callable[..., Any] | Sequence[Callable[..., Any]]


class Callback:
  """A function whose signature picks its arguments."""

  def __init__(self, role: str, function: Any):
    if not callable(function):
      raise TypeError(f"{role} must be a function, got {function!r}.")
    self._function = function
    name = getattr(function, "__name__", function)
    self.label = f"The {role} function {name}"
    params = inspect.signature(function).parameters.values()
    self._takes_all = any(p.kind is p.VAR_KEYWORD for p in params)
    self._params = {
        p.name: p for p in params
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    self._bound = (
        function.keywords if isinstance(function, functools.partial) else {})

  def check(self, names: Collection[str]) -> None:
    """Raises unless `names` cover the function's required arguments."""
    missing = [name for name, p in self._params.items()
               if p.default is p.empty and name not in names]
    if missing:
      raise TypeError(
          f"{self.label} needs {missing}, but only {sorted(names)} are known."
          " Rename an argument, or supply it with functools.partial.")

  def __call__(self, values: Mapping[str, Any]) -> Any:
    self.check(values)
    return self._function(**{
        name: value for name, value in values.items()
        if (self._takes_all or name in self._params) and name not in self._bound
    })


class Estimator:
  """One `estimate=` function, or several of which the largest counts."""

  def __init__(self, estimate: Estimates):
    functions = estimate if isinstance(estimate, (list, tuple)) else [estimate]
    if not functions:
      raise ValueError("estimate is empty. Give at least one function.")
    self._callbacks = [Callback("estimate", f) for f in functions]

  def check(self, names: Collection[str]) -> None:
    for callback in self._callbacks:
      callback.check(names)

  def __call__(self, values: Mapping[str, Any]) -> outcomes.Need:
    needs = []
    for callback in self._callbacks:
      result = callback(values)
      size = getattr(result, "bytes", result)
      if isinstance(size, bool) or not isinstance(size, numbers.Real):
        raise TypeError(
            f"{callback.label} must return bytes or a Measurement, got"
            f" {result!r}.")
      if not 0 <= float(size) < math.inf:
        raise ValueError(f"{callback.label} returned {size} bytes.")
      needs.append((math.ceil(float(size)), getattr(result, "exact", False)))
    requested, exact = max(needs)
    return outcomes.Need(requested, values["device"].smem_limit, exact)
