"""Has Linux keep this process, and all that it starts, from changing files.

The numbers are those of the kernel's `uapi/linux/landlock.h`.
"""

from collections.abc import Iterable
import contextlib
import ctypes
import os
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # System calls.
_ASK_VERSION = _PATH_BENEATH = 1
_ALL_THREADS = 8  # A flag that version 8 added.
_NO_NEW_PRIVILEGES = 38  # Landlock demands this of a process that is not root.
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
_REMOVE_AND_MAKE, _MOVE = 0b111111111 << 4, 1 << 13


def _call(number: int, *args: bytes | int | None) -> int:
  words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
  result = ctypes.CDLL(None, use_errno=True).syscall(number, *words)
  if result < 0:
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
  return result


def restrict(writable: Iterable[str]) -> bool:
  """Forbids, for good, any change outside these files and folders.

  Returns:
    Whether that worked. It does not where the kernel lacks Landlock.
  """
  if sys.platform != "linux":
    return False
  try:
    version = _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    rights = _WRITE_FILE | _REMOVE_AND_MAKE
    rights |= _MOVE if version >= 2 else 0
    rights |= _TRUNCATE if version >= 3 else 0
    ruleset = _call(_CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
    for path in writable:
      _allow(ruleset, path, rights)
    ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call(_RESTRICT_SELF, ruleset, _ALL_THREADS if version >= 8 else 0)
    os.close(ruleset)
  except OSError:
    return False
  return True


def _allow(ruleset: int, path: str, rights: int) -> None:
  if not os.path.isdir(path):
    rights &= _WRITE_FILE | _TRUNCATE
  # A path that is missing, or that is a pipe, needs no rule.
  with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
    descriptor = os.open(path, os.O_PATH)
    stack.callback(os.close, descriptor)
    rule = struct.pack("=Qi", rights, descriptor)
    _call(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
