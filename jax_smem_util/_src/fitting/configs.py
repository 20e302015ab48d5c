"""Builds the arguments whose fields `fit` is given, as in config.block=64."""

from collections.abc import Callable, Mapping
import dataclasses
import inspect
import re
import types
import typing
from typing import Any

from jax_smem_util._src import errors
from jax_smem_util._src.core import arguments
from jax_smem_util._src.fitting import reading


def whole(fn: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
  """Returns `kwargs` with their dotted names put inside their arguments."""
  built = {name: value for name, value in kwargs.items() if "." not in name}
  fields: dict[str, dict[str, Any]] = {}
  for path, value in kwargs.items():
    name, dot, field = path.partition(".")
    if dot:
      fields.setdefault(name, {})[field] = _loaded(value)
  for name, its_fields in fields.items():
    start = _loaded(built[name]) if name in built else _start(fn, name)
    try:
      built[name] = _with_fields(name, start, its_fields)
    except Exception as error:  # Its class may raise anything.
      raise errors.InputError(
          f"Cannot make {name} from {', '.join(its_fields)}: {error}") from None
  return built


def numbers_in(name: str, value: Any) -> dict[str, Any]:
  """Returns the fields of a config, under dotted names."""
  if dataclasses.is_dataclass(value) and not isinstance(value, type):
    fields = [field.name for field in dataclasses.fields(value)]
  else:
    fields = list(getattr(value, "_fields", ()))
  return {f"{name}.{field}": getattr(value, field) for field in fields}


def _loaded(value: Any) -> Any:
  if isinstance(value, str) and re.fullmatch(r"[\w.]+:[\w.]+", value):
    return reading.load(value)
  return value


def _start(fn: Callable[..., Any], name: str) -> Any:
  """Returns an argument's default, or else the class that it is said to be."""
  parameters = inspect.signature(fn).parameters
  if name not in parameters:
    raise errors.InputError(
        f"The function has no argument {name}, only:"
        f" {', '.join(parameters)}.")
  parameter = parameters[name]
  if parameter.default not in (None, parameter.empty):
    return parameter.default
  hint = parameter.annotation
  if isinstance(hint, str):
    holder = types.SimpleNamespace(__annotations__={name: hint})
    scope = getattr(inspect.unwrap(fn), "__globals__", {})
    try:
      hint = typing.get_type_hints(holder, scope)[name]
    except NameError:
      hint = parameter.empty
  if typing.get_origin(hint) in (typing.Union, types.UnionType):
    hint = next(each for each in hint.__args__ if each is not types.NoneType)
  hint = typing.get_origin(hint) or hint
  if hint in (parameter.empty, Any) or not isinstance(hint, type):
    raise errors.InputError(
        f"{name} has no default and no annotation to build it from. Name its"
        f" class or a value to start from, as in {name}=module:Config.")
  return dict if hint is Mapping else hint


def _with_fields(name: str, start: Any, fields: dict[str, Any]) -> Any:
  if isinstance(start, type):
    return start(**fields)
  changes = {f"{name}.{field}": value for field, value in fields.items()}
  for path in changes:
    arguments.get({name: start}, path)  # It raises if there is no such field.
  return arguments.replace({name: start}, changes)[name]
