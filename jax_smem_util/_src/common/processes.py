"""Processes that end with this one, however it ends."""

from collections.abc import Sequence
import subprocess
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
