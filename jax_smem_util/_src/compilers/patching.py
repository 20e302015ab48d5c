"""Changes to other packages that last only while somebody needs them."""

from collections.abc import Callable, Iterable
import contextlib
import functools
import os
import threading
from typing import Any

# An object, the name of its attribute, and the attribute's new value.
Patch = tuple[Any, str, Any]


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> Patch:
  """A patch that calls `wrapper(real, ...)` in place of a function."""
  real = getattr(owner, name)

  @functools.wraps(real)
  def patched(*args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return wrapper(real, *args, **kwargs)

  return owner, name, patched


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
        self.add(self._make())
      self._users += 1

  def add(self, patches: Iterable[Patch]) -> None:
    for owner, name, value in list(patches):  # All or none.
      if name in vars(owner):
        self.undo.callback(setattr, owner, name, vars(owner)[name])
      else:
        self.undo.callback(delattr, owner, name)
      setattr(owner, name, value)

  def __exit__(self, *exc_info: Any) -> None:
    with self._lock:
      self._users -= 1
      if not self._users:
        self.undo.close()
