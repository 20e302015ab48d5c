"""Reads the kernel and the arguments that `fit` is given."""

import ast
from collections.abc import Iterable, Mapping
import dataclasses
import inspect
import pkgutil
import re
from typing import Any

from jax_smem_util._src import errors
from jax_smem_util._src.core import estimates

KNOWN = ("dot", "matmul", "attention_forward", "attention_backward",
         "paged_attention")


@dataclasses.dataclass(frozen=True)
class Array:
  """An array's type, and its shape: sizes, or names of integer arguments."""

  dtype: Any
  sizes: tuple[int | str, ...]

  def given(self, numbers: Mapping[str, Any]) -> object:
    import jax

    shape = [numbers[size] if isinstance(size, str) else size
             for size in self.sizes]
    return jax.ShapeDtypeStruct(tuple(shape), self.dtype)


def parse(words: list[str]) -> tuple[list[Any], dict[str, Any]]:
  args, kwargs = [], {}
  for word in words:
    name, is_keyword, text = word.partition("=")
    if is_keyword:
      kwargs[name] = _parse_value(text)
    else:
      args.append(_parse_value(word))
  return args, kwargs


def names_in_shapes(values: Iterable[object]) -> set[str]:
  return {size for value in values if isinstance(value, Array)
          for size in value.sizes if isinstance(size, str)}


def _parse_array(dtype: str, shape: str) -> Array:
  sizes: list[int | str] = []
  for size in re.sub(r"(?<=\d)\s*x\s*(?=\d)|,", " ", shape).split():
    if size.isidentifier():
      sizes.append(size)
    elif size.isdecimal() and int(size) > 0:
      sizes.append(int(size))
    else:
      raise errors.InputError(
          f"{dtype}[{shape}]: a shape is positive sizes or names,"
          " as in f16[128,64] or f16[seq,64].")
  return Array(bool if dtype == "bool" else _dtype(dtype), tuple(sizes))


def _dtype(name: Any) -> Any:
  with errors.reading_input():
    return estimates.as_dtype(name)


def _parse_value(text: str) -> Any:
  """Reads "float16[128,64]" as an array, and "64" or "true" as themselves."""
  if match := re.fullmatch(r"(\w+)\[(.*)\]", text):
    return _parse_array(match[1], match[2])
  if re.fullmatch(r"[a-zA-Z]+\d+\s*[\[({<:][\d,x\s]*[\])}>]?", text):
    raise errors.InputError(
        f"{text}: write an array with square brackets, as in 'f16[128,64]'.")
  try:
    is_constant = text.lower() in ("true", "false", "none")
    return ast.literal_eval(text.capitalize() if is_constant else text)
  except (ValueError, SyntaxError):
    return text


def has_64_bits(values: Iterable[object]) -> bool:
  """Whether an array or a type among `values` needs jax_enable_x64."""
  names = (str(getattr(value, "dtype", value)).lower() for value in values)
  return any(re.fullmatch("(float|fp?|u?int)64|double", n) for n in names)


def check_known(kernel: str, args: list[Any], kwargs: dict[str, Any]) -> None:
  params = dict(inspect.signature(getattr(estimates, kernel)).parameters)
  del params["device"]
  required = [name for name, p in params.items() if p.default is p.empty]
  unknown = [*map(str, args), *(kwargs.keys() - params.keys())]
  missing = [name for name in required if name not in kwargs]
  if unknown or missing:
    problem = (f"does not take {', '.join(unknown)}" if unknown
               else f"needs {', '.join(missing)}")
    raise errors.InputError(
        f"{kernel} {problem}. Its arguments, each given as NAME=VALUE, are"
        f" {', '.join(params)}.")
  kwargs["dtype"] = _dtype(kwargs["dtype"])
  for name, value in kwargs.items():
    if params[name].default is False and value not in (True, False):
      raise errors.InputError(f"{name} must be true or false, got {value!r}.")


def load(name: str) -> Any:
  if ":" not in name:
    raise errors.InputError(
        f"Unknown kernel {name!r}. Give module:function, or one of"
        f" {', '.join(KNOWN)}.")
  try:
    return pkgutil.resolve_name(name)
  except Exception as error:  # The module may raise anything.
    raise errors.InputError(
        f"Cannot import {name}: {type(error).__name__}: {error}") from None
