"""Paths that hold on any machine, and files that are rewritten whole."""

from collections.abc import Iterator
import contextlib
import functools
import os
import pathlib
import re
import shutil

START = pathlib.Path.cwd()  # A test may change directory.
_MARKS_OF_A_PROJECT = (".git", "pyproject.toml", "setup.py", "pytest.ini")
_INSTALLED = r".*(?:(?:site|dist)-packages|\.runfiles/[^/]+)/"


@functools.cache
def portable(source: str) -> str:
  """Drops the part of a "path:line" that belongs to this machine."""
  file = pathlib.Path(re.sub(_INSTALLED, "", source))
  if not file.is_absolute():
    return file.as_posix() if source else ""
  if file.is_relative_to(START) and START != START.parent:
    return file.relative_to(START).as_posix()
  return within_package(source)


def is_installed(file: str) -> bool:
  return "-packages/" in file


def within_project(file: str) -> str:
  """Returns a path from its project's root on, or else from its package's."""
  path = pathlib.Path(file)
  for folder in () if re.match(_INSTALLED, file) else path.parents:
    if any((folder / name).exists() for name in _MARKS_OF_A_PROJECT):
      return path.relative_to(folder).as_posix()
  return portable(file)


@functools.cache
def within_package(source: str) -> str:
  """Returns a path from its top package on, wherever that is installed."""
  file = pathlib.Path(source)
  for folder in file.parents:
    is_package = (folder / "__init__.py").exists()
    if folder.name.endswith(".runfiles") or not is_package:
      return file.relative_to(folder).as_posix()
  return source


@contextlib.contextmanager
def locked(file: pathlib.Path) -> Iterator[None]:
  """Keeps other processes out. It locks the folder, which is not replaced."""
  import fcntl  # Late: the decorators work where there is none.

  folder = os.open(file.resolve().parent, os.O_RDONLY)
  try:
    fcntl.flock(folder, fcntl.LOCK_EX)
    yield
  finally:
    os.close(folder)


def replace(file: pathlib.Path, text: str) -> None:
  """Writes all of `text`, or leaves the file as it was."""
  file = file.resolve()
  if file.exists() and not file.is_file():
    raise OSError(None, "It is not a regular file")
  draft = file.with_name(f".{file.name}.{os.getpid()}")
  try:
    draft.write_text(text, encoding="utf-8", errors="surrogateescape")
    if file.exists():
      shutil.copymode(file, draft)
    os.replace(draft, file)
  finally:
    draft.unlink(missing_ok=True)
