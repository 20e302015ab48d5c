"""Acts on a module when the user imports it, and no sooner."""

from collections.abc import Callable
import importlib.util
import sys
from typing import Any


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
