"""Reads the words that `fit` is given, each as its parameter says to."""

import ast
from collections.abc import Callable, Iterator, Mapping
import dataclasses
import enum
import functools
import inspect
import pkgutil
import re
import sys
import types
import typing
from typing import Any

import numpy as np

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import estimates
from jax_smem_util._src.core import wrapping

_TRUTHS = {"true": True, "yes": True, "on": True, "1": True,
           "false": False, "no": False, "off": False, "0": False}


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


@dataclasses.dataclass(frozen=True)
class Slot:
  """What is known of a parameter, or of a config's field.

  Attributes:
    name: As it is typed.
    kinds: The members of its annotation, and its default's type.
    default: None if it has none.
  """

  name: str
  kinds: tuple[Any, ...] = ()
  default: Any = None

  @classmethod
  def of(cls, owner: Callable[..., Any], name: str) -> "Slot":
    """Returns the parameter of `owner` that the last part of `name` names."""
    try:
      parameter = wrapping.signature(owner).parameters[name.rpartition(".")[2]]
    except (KeyError, ValueError):  # A built-in class has no signature.
      return cls(name)
    default = parameter.default
    slot = cls(name, tuple(_members(parameter.annotation, _scope_of(owner))))
    return slot if default is parameter.empty else slot.holding(default)

  def holding(self, value: Any) -> "Slot":
    is_listed = isinstance(value, str | int) and value in self.choices.values()
    kinds = self.kinds if is_listed else (*self.kinds, type(value))
    return Slot(self.name, kinds, value)

  def inside(self, field: str) -> "Slot":
    name, start = f"{self.name}.{field}", self.start
    if start is None or isinstance(start, type):
      return Slot.of(start, name) if start else Slot(name)
    is_a_dict = isinstance(start, Mapping)
    value = start.get(field) if is_a_dict else getattr(start, field, None)
    return Slot.of(type(start), name).holding(value)

  @property
  def start(self) -> Any:
    """The value or the class that a config is built from, or None."""
    if self.default is not None:
      return self.default
    kinds = [typing.get_origin(kind) or kind for kind in self.kinds]
    classes = [kind for kind in kinds
               if isinstance(kind, type) and kind is not types.NoneType]
    return next((dict if kind is Mapping else kind for kind in classes), None)

  @property
  def choices(self) -> dict[str, Any]:
    """The words that stand for its enum's members, literals or truths."""
    found = dict(_TRUTHS) if bool in self.kinds else {}
    for kind in self.kinds:
      if typing.get_origin(kind) is typing.Literal:
        found |= {str(value): value for value in typing.get_args(kind)}
      elif isinstance(kind, enum.EnumType):
        members: Mapping[str, Any] = kind.__members__
        found |= members
        found |= {str(member.value): member for member in members.values()}
    return found


def _scope_of(owner: Any) -> dict[str, Any]:
  while isinstance(owner := inspect.unwrap(owner), functools.partial):
    owner = owner.func
  return vars(sys.modules.get(owner.__module__, types))


def _members(annotation: Any, scope: dict[str, Any]) -> Iterator[Any]:
  if annotation is inspect.Parameter.empty:
    return
  holder = types.SimpleNamespace(__annotations__={"it": annotation})
  try:
    hint = typing.get_type_hints(holder, scope)["it"]
  except (NameError, AttributeError, TypeError, SyntaxError):
    return  # As for a name that is imported only for type checkers.
  hint = getattr(hint, "__value__", hint)  # Of a `type` statement.
  if typing.get_origin(hint) in (typing.Union, types.UnionType):
    yield from typing.get_args(hint)
  elif hint is not Any:
    yield hint


def read_call(
    fn: Callable[..., Any], words: list[str]
) -> tuple[list[Any], dict[str, Any]]:
  """Returns the arguments. A field of a config keeps its dotted name."""
  with errors.reading_input():  # It may be no function.
    parameters = wrapping.signature(fn).parameters
  by_position = [name for name, parameter in parameters.items()
                 if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
  positional: list[str] = []
  keywords: dict[str, str] = {}
  given = []
  for word in words:
    if match := re.fullmatch(r"([\w.]+)=(.*)", word, re.DOTALL):
      keywords[match[1]] = match[2]
      given.append(match[1])
    else:
      positional.append(word)
  given += by_position[:len(positional)]
  for name in given:
    if given.count(name) > 1:
      raise errors.InputError(f"{name} is given twice. Give it once.")

  names = [*by_position, *["an argument"] * len(positional)]
  args = [read(word, Slot.of(fn, name))
          for name, word in zip(names, positional)]
  kwargs: dict[str, Any] = {}
  for path in sorted(keywords, key=lambda path: path.count(".")):
    name, *fields = path.split(".")
    slot = Slot.of(fn, name)
    for field in fields:
      if slot.name in kwargs:
        slot = slot.holding(kwargs[slot.name])
      slot = slot.inside(field)
    kwargs[path] = read(keywords[path], slot)

  # Numbers that are given by position are searched by name, like the others.
  while 0 < len(args) <= len(by_position) and type(args[-1]) is int:
    parameter = parameters[by_position[len(args) - 1]]
    if parameter.kind is parameter.POSITIONAL_ONLY:
      break
    kwargs[parameter.name] = args.pop()
  return args, kwargs


def read(word: str, slot: Slot) -> Any:
  """Returns what `word` means in `slot`, or raises an InputError."""
  if match := re.fullmatch(r"(\w+)\[(.*)\]", word):
    return _array(match[1], match[2])
  if re.fullmatch(r"[a-zA-Z]+\d+\s*[\[({<:][\d,x\s]*[\])}>]?", word):
    raise errors.InputError(
        f"{word}: write an array with square brackets, as in 'f16[128,64]'.")
  if re.fullmatch(r"[\w.]+:[\w.]+", word):
    return load(word)
  choices, bare = slot.choices, word.strip("'\"")
  for spelling in (bare, bare.lower(), bare.upper(), bare.rpartition(".")[2]):
    if spelling in choices:
      return choices[spelling]

  try:
    is_constant = word.lower() in ("true", "false", "none")
    value = ast.literal_eval(word.capitalize() if is_constant else word)
  except (ValueError, SyntaxError):
    return _read_text(word, slot)
  is_taken = not choices or value is None or type(value) in slot.kinds
  return value if is_taken else _read_text(word, slot)


def _read_text(word: str, slot: Slot) -> Any:
  is_a_scalar_type = hasattr(slot.default, "dtype") and callable(slot.default)
  is_unknown = set(slot.kinds) <= {types.NoneType}
  takes_a_type = (
      is_a_scalar_type or np.dtype in slot.kinds
      or isinstance(slot.default, np.dtype) or "dtype" in slot.name.lower()
      or (is_unknown and re.fullmatch(r"(b?f(loat)?|u?int|[ius])\d\w*", word)))
  if takes_a_type and not slot.choices:
    dtype = read_dtype(word.rpartition(".")[2])  # As in jnp.float16.
    if is_a_scalar_type:
      import jax.numpy as jnp

      return getattr(jnp, dtype.name)
    return dtype.name if isinstance(slot.default, str) else dtype
  if str in slot.kinds:
    return word
  raise errors.InputError(f"Cannot read {word!r}: {slot.name} {_takes(slot)}.")


def _takes(slot: Slot) -> str:
  if bool in slot.kinds:
    return "must be true or false"
  if slot.choices:
    return f"must be one of {', '.join(slot.choices)}"
  forms = "a number, a Python literal such as \"'text'\", or module:Name"
  names = [getattr(kind, "__name__", str(kind)) for kind in slot.kinds
           if kind is not types.NoneType]
  if not names:
    return f"has no annotation or default to go by. Write {forms}"
  return f"takes {' or '.join(dict.fromkeys(names))}. Write {forms}"


def _array(dtype: str, shape: str) -> Array:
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
  is_bool = dtype in ("bool", "pred")
  return Array(bool if is_bool else read_dtype(dtype), tuple(sizes))


def read_dtype(name: Any) -> Any:
  with errors.reading_input():
    return estimates.as_dtype(name)


def load(name: str) -> Any:
  try:
    return pkgutil.resolve_name(name)
  except Exception as error:  # The module may raise anything.
    raise errors.InputError(
        f"Cannot import {name}: {type(error).__name__}: {error}") from None
