"""Reads and changes a test's arguments, and hands them to its estimate.

A dotted name, such as "sizes.block_q" or "blocks.0", reaches into an argument.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
import copy
import dataclasses
import functools
import math
import numbers
import re
from typing import Any

from jax_smem_util._src.core import outcomes
from jax_smem_util._src.core import wrapping

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Estimates = Callable[..., Any] | Sequence[Callable[..., Any]]


def check_size(name: str, size: Any) -> int:
  """Returns `size` as an int, if it is a positive integer."""
  if isinstance(size, bool) or not isinstance(size, (int, numbers.Integral)):
    raise TypeError(f"{name} must be a positive integer, got {size!r}.")
  if size < 1:
    raise ValueError(f"{name} must be a positive integer, got {size}.")
  return int(size)


class Parameters:
  """Reads and replaces a test's arguments by name, however they were passed."""

  def __init__(self, test: Callable[..., Any]):
    params = wrapping.signature(test).parameters.values()
    self._positional = [
        p.name for p in params if p.kind <= p.POSITIONAL_OR_KEYWORD]
    self._defaults = {
        p.name: p.default for p in params if p.default is not p.empty}
    # None if the test takes **kwargs, so that any name may turn up.
    self.names = (None if any(p.kind is p.VAR_KEYWORD for p in params)
                  else [p.name for p in params])

  def read(self, args: Args, kwargs: Kwargs) -> Kwargs:
    values = self._defaults | dict(zip(self._positional, args)) | kwargs
    values.pop("self", None)
    return values

  def replace(
      self, args: Args, kwargs: Kwargs, changes: Kwargs
  ) -> tuple[Args, Kwargs]:
    rest = dict(changes)
    head = [rest.pop(name, arg) for name, arg in zip(self._positional, args)]
    return (*head, *args[len(head):]), kwargs | rest


class Callback:
  """A user's function, which is given only the arguments that it names."""

  def __init__(self, role: str, function: Any):
    if not callable(function):
      raise TypeError(f"{role} must be a function, got {function!r}.")
    self._function = function
    name = getattr(function, "__name__", function)
    self.label = f"The {role} function {name}"
    params = wrapping.signature(function).parameters.values()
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


class BadEstimateError(ValueError):
  """An estimate's answer cannot be used, whatever the blocks."""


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
    needs, spills, device = [], [], values["device"]
    not_checked: list[str] = []
    for callback in self._callbacks:
      result = callback(values)
      size = getattr(result, "bytes", result)
      other = device if size is result else getattr(result, "device", device)
      if other.arch != device.arch or (
          len({other.core_count, device.core_count} - {None}) > 1):
        raise BadEstimateError(
            f"{callback.label} measured for {other.kind}, not {device.kind}."
            " Give it a `device` argument, and pass that on to `measure`.")
      if isinstance(size, bool) or not isinstance(size, numbers.Real):
        raise TypeError(
            f"{callback.label} must return bytes or a Measurement, got"
            f" {result!r}.")
      if not 0 <= float(size) < math.inf:
        raise BadEstimateError(f"{callback.label} returned {size} bytes.")
      needs.append((math.ceil(float(size)), getattr(result, "exact", False)))
      not_checked += getattr(result, "not_checked", ())
      for part in getattr(result, "kernels", [result]):
        if getattr(part, "spilled_bytes", None) is not None:
          spills.append(part.spilled_bytes)
    requested, exact = max(needs)
    return outcomes.Need(
        device, requested, device.smem_limit, exact,
        spilled_bytes=max(spills, default=None), not_checked=tuple(not_checked))


def leaf(path: str) -> str:
  """Returns the last name of a dotted path, with any indices that follow it.

  That is "block_q" for "sizes.block_q", and "blocks.0" for "config.blocks.0".
  """
  return re.sub(r".*\.(?=\D)", "", path)


def get(container: Any, path: str) -> Any:
  """Returns the value that a dotted path reaches inside `container`."""
  for name in path.split("."):
    fields = _fields(container, path)
    if name not in fields:
      raise ValueError(
          f"Unknown block {path!r}: {name!r} is not one of {list(fields)}.")
    container = fields[name]
  return container


def replace(
    values: Mapping[str, Any], changes: Mapping[str, Any]
) -> dict[str, Any]:
  """Returns changed copies of those `values` that `changes` reach into."""
  changed = {name: value for name, value in changes.items() if "." not in name}
  inside: dict[str, dict[str, Any]] = {}
  for path, value in changes.items():
    name, _, rest = path.partition(".")
    if rest:
      inside.setdefault(name, {})[rest] = value
  # All of a config's fields change at once, as it may check them together.
  for name, its_changes in inside.items():
    old = changed[name] if name in changed else values[name]
    changed[name] = _copy_with(old, replace(_fields(old, name), its_changes))
  return changed


def flatten(
    values: Mapping[str, Any], changes: Mapping[str, Any]
) -> dict[str, Any]:
  """Applies `changes`, and adds their containers' fields under bare names."""
  values = {**values, **replace(values, changes)}
  fields: dict[str, Any] = {}
  for path in changes:
    if container := path.removesuffix(leaf(path)).removesuffix("."):
      fields |= _fields(get(values, container), path)
  named = [path for path in changes if "." not in leaf(path)]  # No items.
  merged = fields | values | {leaf(path): changes[path] for path in named}
  leaves = [leaf(path) for path in named]
  # A name that two blocks share stands for neither.
  return {name: v for name, v in merged.items() if leaves.count(name) < 2} | {
      name: v for name, v in changes.items() if "." not in name}


def fields_of(container: Any) -> dict[str, Any] | None:
  """Returns a container's items by name, or None if it is no container."""
  if dataclasses.is_dataclass(container):
    return {field.name: getattr(container, field.name)
            for field in dataclasses.fields(container)}
  if hasattr(container, "_asdict"):
    return container._asdict()
  if isinstance(container, Mapping) or _has_pairs(container):
    return dict(container)
  if isinstance(container, (tuple, list)):
    return {str(i): item for i, item in enumerate(container)}
  return None


def _has_pairs(container: Any) -> bool:
  return isinstance(container, (tuple, list)) and all(
      isinstance(p, (tuple, list)) and len(p) == 2 and isinstance(p[0], str)
      for p in container)


def _fields(container: Any, path: str) -> dict[str, Any]:
  fields = fields_of(container)
  if fields is None:
    raise TypeError(
        f"The block {path!r} must be inside a dict, a dataclass, a tuple or a"
        f" list, not {container!r}.")
  return fields


def _copy_with(container: Any, changes: dict[str, Any]) -> Any:
  if hasattr(container, "__dataclass_fields__"):
    return dataclasses.replace(container, **changes)
  if hasattr(container, "_replace"):
    return container._replace(**changes)
  if isinstance(container, dict):
    container = copy.copy(container)
    container.update(changes)
    return container
  rebuild: Any = type(container)
  if isinstance(container, Mapping):
    return rebuild({**container, **changes})
  if _has_pairs(container):
    return rebuild(type(p)((p[0], changes.get(p[0], p[1]))) for p in container)
  return rebuild(changes.get(str(i), item) for i, item in enumerate(container))
