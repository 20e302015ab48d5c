"""Replaces attributes of other packages, and puts them back afterwards."""

from collections.abc import Callable, Iterable, Iterator
import contextlib
import functools
import importlib.util
import os
import sys
import threading
import types
from typing import Any, NamedTuple


class Patch(NamedTuple):
  owner: object
  name: str
  value: object


def wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> Patch:
  """A patch that calls `wrapper(real, ...)` in place of a function."""
  real = getattr(owner, name)

  @functools.wraps(real)
  def patched(*args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return wrapper(real, *args, **kwargs)

  return Patch(owner, name, patched)


@contextlib.contextmanager
def setting(owner: object, name: str, value: object) -> Iterator[None]:
  before = getattr(owner, name)
  setattr(owner, name, value)
  try:
    yield
  finally:
    setattr(owner, name, before)


@contextlib.contextmanager
def variable(name: str, value: str) -> Iterator[None]:
  """Sets an environment variable for as long as the context lasts."""
  before = os.environ.get(name)
  os.environ[name] = value
  try:
    yield
  finally:
    if before is None:
      del os.environ[name]
    else:
      os.environ[name] = before


class Patches:
  """A context that is in force from its first entry until its last exit."""

  def __init__(self, make: Callable[[], Iterable[Patch]]):
    self._make = make
    self._users = 0
    self.undo = contextlib.ExitStack()
    self._new_lock()
    os.register_at_fork(after_in_child=self._new_lock)

  def _new_lock(self) -> None:
    self._lock = threading.RLock()

  def __enter__(self) -> None:
    with self._lock:
      if not self._users:
        try:
          self.add(self._make())
        except BaseException:
          self.undo.close()
          raise
      self._users += 1

  def add(self, patches: Iterable[Patch]) -> None:
    for owner, name, value in list(patches):  # All or none.
      if name in vars(owner):
        self.undo.callback(setattr, owner, name, vars(owner)[name])
      else:
        self.undo.callback(delattr, owner, name)
      setattr(owner, name, value)

  def on_import(
      self, name: str, make: Callable[[types.ModuleType], Iterable[Patch]]
  ) -> None:
    """Adds a module's patches now, or when the user imports it."""
    self.undo.callback(
        when_imported(name, lambda module: self.add(make(module))))

  def __exit__(self, *exc_info: Any) -> None:
    with self._lock:
      self._users -= 1
      if not self._users:
        self.undo.close()


class _Finder:
  """Finds a module as usual, and has its loader call back once."""

  def __init__(self, name: str, callback: Callable[[Any], None]):
    self._name, self._callback = name, callback
    self._is_searching = False

  def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
    if name != self._name or self._is_searching:
      return None
    self._is_searching = True
    try:
      spec: Any = importlib.util.find_spec(name)
    finally:
      self._is_searching = False
    if spec is None:
      return None
    execute = spec.loader.exec_module

    def exec_module(module: Any) -> None:
      __tracebackhide__ = True
      execute(module)
      if module.__name__ == name and self in sys.meta_path:
        self.cancel()
        self._callback(module)

    spec.loader.exec_module = exec_module
    return spec

  def cancel(self) -> None:
    # Replaced, not changed, as an import may be going over the list.
    sys.meta_path = [finder for finder in sys.meta_path if finder is not self]


def when_imported(
    name: str, callback: Callable[[Any], None]
) -> Callable[[], None]:
  """Calls `callback(module)` now or on import. Returns what cancels that."""
  finder = _Finder(name, callback)
  if name in sys.modules:
    callback(sys.modules[name])
  else:
    sys.meta_path = [finder, *sys.meta_path]
  return finder.cancel
