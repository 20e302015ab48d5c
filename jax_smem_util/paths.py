"""Dotted names, such as "block_sizes.block_q", into a test's arguments."""

from collections.abc import Mapping
import copy
import dataclasses
from typing import Any


def root(path: str) -> str:
  return path.partition(".")[0]


def leaf(path: str) -> str:
  return path.rpartition(".")[2]


def sibling(path: str, name: str) -> str:
  return path.removesuffix(leaf(path)) + name


def get(container: Any, path: str) -> Any:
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
  changed: dict[str, Any] = {}
  for path, value in changes.items():
    name, _, rest = path.partition(".")
    if rest:
      old = changed.get(name, values[name])
      value = _copy_with(old, replace(_fields(old, path), {rest: value}))
    changed[name] = value
  return changed


def flatten(
    values: Mapping[str, Any], changes: Mapping[str, Any]
) -> dict[str, Any]:
  """Applies `changes`, and adds their containers' fields under bare names."""
  values = {**values, **replace(values, changes)}
  fields: dict[str, Any] = {}
  for path in changes:
    if container := path.rpartition(".")[0]:
      fields |= _fields(get(values, container), path)
  merged = fields | values | {leaf(path): v for path, v in changes.items()}
  leaves = [leaf(path) for path in changes]
  # A name that two blocks share stands for neither.
  return {name: v for name, v in merged.items() if leaves.count(name) < 2} | {
      name: v for name, v in changes.items() if "." not in name}


def _fields(container: Any, path: str) -> dict[str, Any]:
  if dataclasses.is_dataclass(container):
    return {field.name: getattr(container, field.name)
            for field in dataclasses.fields(container)}
  if hasattr(container, "_asdict"):
    return container._asdict()
  if isinstance(container, Mapping) or (
      isinstance(container, (tuple, list))
      and all(isinstance(p, (tuple, list)) and len(p) == 2 for p in container)):
    return dict(container)
  raise TypeError(
      f"The block {path!r} must be inside a dict, a dataclass or a tuple of"
      f" pairs, not {container!r}.")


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
  return rebuild(type(p)((p[0], changes.get(p[0], p[1]))) for p in container)
