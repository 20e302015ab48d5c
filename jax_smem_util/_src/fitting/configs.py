"""Builds the configs that `fit` is given, and writes them as JSON."""

from collections.abc import Callable, Iterator, Mapping
import dataclasses
import enum
from typing import Any

import numpy as np

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import arguments
from jax_smem_util._src.core import wrapping
from jax_smem_util._src.fitting import reading


def whole(fn: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
  """Builds the configs that dotted names in `kwargs` describe."""
  built = {}
  for name in dict.fromkeys(path.partition(".")[0] for path in kwargs):
    fields = {path.removeprefix(f"{name}."): value
              for path, value in kwargs.items() if path.startswith(f"{name}.")}
    start = kwargs[name] if name in kwargs else _start(fn, name)
    is_a_config = dataclasses.is_dataclass(start) or hasattr(start, "_fields")
    try:
      if fields or is_a_config:
        start = _with_fields(name, start, fields)
    except Exception as error:  # Its class may raise anything.
      raise errors.InputError(
          f"Cannot make {name} from {', '.join(fields) or 'its defaults'}:"
          f" {error}") from None
    built[name] = start
  return built


def _start(fn: Callable[..., Any], name: str) -> Any:
  parameters = wrapping.signature(fn).parameters
  if name not in parameters:
    raise errors.InputError(
        f"The function has no argument {name}, only: {', '.join(parameters)}.")
  start = reading.Slot.of(fn, name).start
  if start is None:
    raise errors.InputError(
        f"{name} has no default and no annotation to build it from. Name its"
        f" class or a value to start from, as in {name}=module:Config.")
  return start


def _with_fields(name: str, start: Any, fields: dict[str, Any]) -> Any:
  if isinstance(start, type):
    start = start(
        **{field: fields[field] for field in fields if "." not in field})
    fields = {field: fields[field] for field in fields if "." in field}
  changes = {f"{name}.{field}": value for field, value in fields.items()}
  for path in changes:
    arguments.get({name: start}, path)  # It raises if there is no such field.
  return arguments.replace({name: start}, changes).get(name, start)


def numbers(values: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
  """Yields the positive integers at any depth, under dotted names."""
  for name, value in values.items():
    if type(value) is int and value > 0:
      yield name, value
    elif not isinstance(value, reading.Array):
      fields = _settable(value) or {}
      yield from numbers({f"{name}.{field}": fields[field] for field in fields})


def _settable(value: Any) -> dict[str, Any] | None:
  if isinstance(value, type):
    return None
  if dataclasses.is_dataclass(value):
    return {field.name: getattr(value, field.name)
            for field in dataclasses.fields(value) if field.init}
  if hasattr(value, "model_dump"):  # pydantic's, which only its class builds.
    return dict(value)
  return arguments.fields_of(value)


def _is_dtype(value: object) -> bool:
  import jax.numpy as jnp  # Late: the user's module may set JAX's variables.

  is_numpys = isinstance(value, type) and issubclass(value, np.generic)
  return is_numpys or isinstance(value, np.dtype | type(jnp.float32))


def as_json(values: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
  """Returns keyword arguments, and names what JSON does not hold as it is."""
  unheld: list[str] = []

  def convert(path: str, value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
      return value.value if isinstance(value, enum.Enum) else value
    if _is_dtype(value):
      return np.dtype(value).name
    if type(value) in (tuple, list):
      items = [convert(f"{path}.{i}", item) for i, item in enumerate(value)]
      return ... if ... in items else items
    if (fields := _settable(value)) is not None:
      held = {name: convert(f"{path}.{name}", fields[name]) for name in fields}
      return {name: item for name, item in held.items() if item is not ...}
    unheld.append(path)
    return ...

  found = {}
  for name, value in values.items():
    found[name] = convert(name, value)
    if found[name] is ...:
      own_name = getattr(value, "name", getattr(value, "__name__", None))
      found[name] = own_name or repr(value)
  return found, unheld
