"""Processes that end with this one, however it ends."""

from collections.abc import Callable, Iterator, Sequence
import contextlib
import os
import subprocess
import tempfile
import threading
from typing import Any


class Child:
  """A process, and all that it starts."""

  def __init__(self, command: Sequence[str], **options: Any):
    self.popen = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, process_group=0, **options)
    # Its input ends when we close it, and also if we are killed.
    self._watcher = subprocess.Popen(
        ["/bin/sh", "-c", 'read _; kill -9 "-$0"', str(self.popen.pid)],
        stdin=subprocess.PIPE, stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL, process_group=0)

  def stop(self) -> None:
    if self._watcher.returncode is None:
      self._watcher.communicate()
    self.popen.wait()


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
