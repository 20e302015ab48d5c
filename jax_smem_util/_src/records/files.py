"""Rewrites a file so that nothing in it is lost."""

from collections.abc import Iterator
import contextlib
import os
import pathlib
import shutil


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
