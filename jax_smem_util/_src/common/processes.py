"""Starts child processes, which end when this process does."""

from collections.abc import Callable, Iterator, Sequence
import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
from typing import Any


class Child:
  """A process, and all that it starts.

  Attributes:
    process: The process itself.
    connection: Our end of a connection to it. The child finds the descriptor of
      the other end as its last argument, if it is started with `talks`.
  """

  def __init__(
      self, command: Sequence[Any], *, talks: bool = False, **options: Any
  ):
    """Starts `command`. The `options` are those of `subprocess.Popen`."""
    self.connection, theirs = multiprocessing.Pipe()
    with theirs:
      descriptors = [theirs.fileno()] if talks else []
      self.process = subprocess.Popen(
          [*command, *map(str, descriptors)], pass_fds=descriptors,
          stdin=subprocess.DEVNULL, process_group=0, **options)
    # If we are killed, this shell's input ends, and it kills the child.
    self._watcher = subprocess.Popen(
        ["/bin/sh", "-c", 'read _; kill -9 "-$0"', str(self.process.pid)],
        stdin=subprocess.PIPE, stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL, process_group=0)

  @property
  def is_running(self) -> bool:
    return self.process.poll() is None

  def stop(self) -> None:
    """Kills the process and all that it has started. It may be called twice."""
    if self._watcher.returncode is None:
      # A line, since a fork of ours may be holding the watcher's input open.
      self._watcher.communicate(b"\n")
    self.process.wait()
    self.connection.close()

  def disown(self) -> None:
    """In a fork, leaves the child to the process that started it."""
    self.process.returncode = self._watcher.returncode = 0
    assert self._watcher.stdin
    self._watcher.stdin.close()


def python_path() -> dict[str, str]:
  """Returns the variable under which a child imports what this process does."""
  return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


_stderr_lock = threading.RLock()


@contextlib.contextmanager
def holding_back_stderr() -> Iterator[Callable[[], str]]:
  """Yields a function that returns what C has printed to standard error.

  The text is passed on when the context ends.
  """
  with _stderr_lock, tempfile.TemporaryFile(buffering=0) as file:
    def printed() -> bytes:
      return os.pread(file.fileno(), file.tell(), 0)

    real = os.dup(2)
    os.dup2(file.fileno(), 2)
    try:
      yield lambda: printed().decode(errors="replace")
    finally:
      os.dup2(real, 2)
      os.close(real)
      os.write(2, printed())
