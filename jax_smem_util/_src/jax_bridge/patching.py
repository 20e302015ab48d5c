"""Changes to other packages that last only while somebody needs them."""

from collections.abc import Callable, Iterable, Iterator
import contextlib
import functools
import inspect
import os
import threading
import types
from typing import Any, NamedTuple

from jax_smem_util._src.jax_bridge import imports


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


def callers(skipping: str) -> Iterator[types.FrameType]:
  """Yields the frames that led here, but for patches of module `skipping`."""
  frame = inspect.currentframe()
  while frame:
    if module_of(frame) not in (__name__, skipping):
      yield frame
    frame = frame.f_back


def module_of(frame: types.FrameType) -> str:
  return frame.f_globals.get("__name__", "")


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
        imports.when_imported(name, lambda module: self.add(make(module))))

  def __exit__(self, *exc_info: Any) -> None:
    with self._lock:
      self._users -= 1
      if not self._users:
        self.undo.close()
