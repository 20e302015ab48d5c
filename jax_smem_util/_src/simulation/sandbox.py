"""Makes a run read-only, since a placeholder is no result to save.

From its start, the process may write only to temporary folders and to the paths
that the user names. Linux's Landlock enforces that for C and child processes
too. An audit hook enforces it for Python on any system, and names the path.
This file imports no JAX.
"""

import atexit
from collections.abc import Callable, Iterable
import errno
import functools
import os
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile
from typing import Any

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import frames
from jax_smem_util._src.common import landlock
from jax_smem_util._src.core import chains
from jax_smem_util._src.results import paths
from jax_smem_util._src.toolchain import cache

ADVICE = ("A check is read-only. To allow a write, give --writable PATH (for"
          " pytest --smem-writable=PATH).")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# For each audit event, the places among its arguments of the paths that it
# changes, each with that of the folder's descriptor that the path starts from.
_EVENTS: dict[str, dict[int, int | None]] = {
    "open": {0: None}, "os.truncate": {0: None}, "sqlite3.connect": {0: None},
    "os.chmod": {0: 2}, "os.chown": {0: 3}, "os.utime": {0: 3},
    "shutil.rmtree": {0: None}, "os.remove": {0: 1}, "os.rmdir": {0: 1},
    "os.mkdir": {0: 2}, "os.rename": {0: 2, 1: 3}, "os.link": {0: 2, 1: 3},
    "os.symlink": {1: 2}, "os.setxattr": {0: None}, "os.removexattr": {0: None}}
_FOLLOWING_LINKS = ("open", "os.truncate", "sqlite3.connect", "os.chmod")
_HARMLESS_DATABASE = re.compile(
    r"$|(file:)?:memory:|file:.*[?&](mode=(ro|memory)|immutable=1)")
_SOUNDS_REFUSED = re.compile(
    "(?i)permission denied|readonly database|unable to open database")
# CUDA names its threads through /proc, and does not start if it cannot.
_SYSTEM_FOLDERS = ("/tmp", "/dev", "/proc")
_BAZELS_FOLDERS = ("TEST_TMPDIR", "TEST_UNDECLARED_OUTPUTS_DIR", "COVERAGE_DIR",
                   "TEST_UNDECLARED_OUTPUTS_ANNOTATIONS_DIR")
_BAZELS_FILES = ("XML_OUTPUT_FILE", "TEST_SHARD_STATUS_FILE")

_writable: list[pathlib.Path] = []  # It is empty until the sandbox starts.
_has_landlock = False


class ReadOnlyError(PermissionError):
  """A write that the audit hook has refused."""


def start(
    writable: Iterable[pathlib.Path], outputs: Iterable[Any],
    tests: Iterable[Any], on_refusal: Callable[[ReadOnlyError], None],
) -> None:
  """Makes this process read-only, for good. A second call does nothing.

  Args:
    writable: The files and folders that the user has named.
    outputs: Files that the run has been asked to write, or None. They are made.
    tests: Paths inside the project, besides the working folder.
    on_refusal: Hears of each write of the user's own code that is refused.
  """
  global _has_landlock
  if _writable:
    return
  project = [pathlib.Path(path).resolve() for path in (".", *tests)]

  def is_safe(folder: pathlib.Path) -> bool:
    return not any(path.is_relative_to(folder.resolve()) for path in project)

  allowed = [*writable, cache.writable_folder(""),
             pathlib.Path("/dev/stdout"), pathlib.Path("/dev/stderr")]
  if is_safe(pathlib.Path(tempfile.gettempdir())):
    scratch = tempfile.mkdtemp()
  else:
    scratch = tempfile.mkdtemp(dir=cache.writable_folder("tmp"))
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
  atexit.register(_remove, scratch, os.getpid())
  names = [tempfile.gettempdir(), *_SYSTEM_FOLDERS,
           *filter(None, map(os.environ.get, _BAZELS_FOLDERS))]
  folders = list(map(pathlib.Path, names))
  if not is_safe(pathlib.Path("/dev")):  # The project is in /dev/shm.
    folders += pathlib.Path("/dev").iterdir()
  files = list(filter(None, outputs))
  for file in filter(None, map(os.environ.get, _BAZELS_FILES)):
    # Bazel takes an empty file for an answer, so its folder is opened instead.
    if is_safe(folder := pathlib.Path(file).parent):
      folders.append(folder)
    else:
      files.append(file)
  allowed += [*filter(is_safe, folders), *map(_made, files)]

  _has_landlock = landlock.restrict(map(str, allowed))
  _writable.extend(path.resolve() for path in allowed)
  _redirect_caches(scratch)
  sys.addaudithook(functools.partial(_audit, on_refusal))


def _made(name: Any) -> pathlib.Path:
  file = pathlib.Path(name)
  try:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.open("a").close()
  except OSError as error:
    raise errors.InputError(f"Cannot write {file}: {error.strerror}.") from None
  return file


def _remove(scratch: str, owner: int) -> None:
  if os.getpid() == owner:  # A forked child runs this handler too.
    shutil.rmtree(scratch, ignore_errors=True)


def _redirect_caches(scratch: str) -> None:
  sys.dont_write_bytecode = True
  for variable, usual, ours in (
      ("TRITON_CACHE_DIR", "~/.triton", cache.writable_folder("triton")),
      ("CUDA_CACHE_PATH", "~/.nv", cache.writable_folder("cuda")),
      ("HYPOTHESIS_STORAGE_DIRECTORY", ".hypothesis", f"{scratch}/hypothesis"),
      ("COVERAGE_FILE", ".coverage", f"{scratch}/coverage")):
    if not allows(os.path.expanduser(os.environ.get(variable, usual))):
      os.environ[variable] = str(ours)


def allows(path: Any) -> bool:
  """Whether `path` may be written."""
  return not _writable or _is_inside(pathlib.Path(path).resolve())


def _is_inside(path: pathlib.Path) -> bool:
  return any(map(path.is_relative_to, _writable))


def _audit(
    on_refusal: Callable[[ReadOnlyError], None], event: str,
    args: tuple[Any, ...],
) -> None:
  if event not in _EVENTS or event == "open" and not args[2] & _WRITING:
    return
  __tracebackhide__ = True
  for at, folder_at in _EVENTS[event].items():
    if isinstance(args[at], int):  # It is open already.
      continue
    name = os.fsdecode(args[at])
    if name in ("/dev/stdout", "/dev/stderr"):  # A runner may have moved them.
      continue
    if event == "sqlite3.connect":
      # Under Landlock, SQLite opens for reading what it cannot write.
      if _has_landlock or _HARMLESS_DATABASE.match(name):
        continue
      name = re.sub(r"^file:(//)?|\?.*", "", name)
    if folder_at and args[folder_at] not in (None, -1):
      name = os.path.join(f"/dev/fd/{args[folder_at]}", name)
    folder, base = os.path.split(name.rstrip("/"))
    path = pathlib.Path(os.path.realpath(folder), base)
    if event in _FOLLOWING_LINKS or base == "..":
      path = pathlib.Path(os.path.realpath(path))
    if not (_is_inside(path) or _fails_anyway(event, path)):
      is_near = paths.START in path.parents
      shown = path.relative_to(paths.START) if is_near else path
      error = ReadOnlyError(errno.EACCES, f"Cannot write {shown}. {ADVICE}")
      if _is_the_users_own_write():
        on_refusal(error)
      raise error


def _fails_anyway(event: str, path: pathlib.Path) -> bool:
  """Code may count on the usual error, as `makedirs(exist_ok=True)` does."""
  if event == "os.mkdir":
    return os.path.lexists(path)
  is_a_removal = event in ("os.remove", "os.rmdir", "shutil.rmtree")
  return is_a_removal and not os.path.lexists(path)


def _is_the_users_own_write() -> bool:
  """Whether the user's code is writing, and not a package or this library.

  Those may try to write a cache, catch the refusal, and do without.
  """
  for frame in frames.callers(skipping=__name__):
    if not frames.is_standard_library(frame):
      is_installed = paths.is_installed(frame.f_code.co_filename)
      return frames.is_users(frame) and not is_installed
  return False


def may_have_caused(error: BaseException | None) -> bool:
  """Whether `error` looks like a write that was refused to C or to a child."""
  return _has_landlock and ADVICE not in str(error) and any(
      isinstance(link, subprocess.CalledProcessError)
      or _SOUNDS_REFUSED.search(str(link)) for link in chains.everything(error))
