"""Writes the paths of source files so that they hold on any machine."""

import functools
import pathlib
import re

_START = pathlib.Path.cwd()  # A test may change directory.
_INSTALLED = r".*(?:(?:site|dist)-packages|\.runfiles/[^/]+)/"


@functools.cache
def portable(source: str) -> str:
  """Drops the part of a "path:line" that belongs to this machine."""
  file = pathlib.Path(re.sub(_INSTALLED, "", source))
  if not file.is_absolute():
    return file.as_posix() if source else ""
  if file.is_relative_to(_START) and _START != _START.parent:
    return file.relative_to(_START).as_posix()
  return within_package(source)


@functools.cache
def within_package(source: str) -> str:
  """Returns a path from its top package on, wherever that is installed."""
  file = pathlib.Path(source)
  for folder in file.parents:
    is_package = (folder / "__init__.py").exists()
    if folder.name.endswith(".runfiles") or not is_package:
      return file.relative_to(folder).as_posix()
  return source
