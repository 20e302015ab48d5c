"""Keeps code that was given a placeholder from changing the user's files.

A placeholder is no result, and the time that it took is no timing. An audit
hook hears of each change before Python makes it. This file imports no JAX.
"""

import functools
import os
import pathlib
import re
import sys
import tempfile
import threading
from typing import Any

from jax_smem_util._src.common import frames as frames_lib
from jax_smem_util._src.jax_bridge import patching
from jax_smem_util._src.results import paths
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import runs

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# For each event, the places among its arguments of the paths that it changes,
# each with that of the folder's descriptor which the path may start from.
_EVENTS: dict[str, dict[int, int | None]] = {
    "open": {0: None}, "os.truncate": {0: None}, "sqlite3.connect": {0: None},
    "shutil.rmtree": {0: None}, "os.remove": {0: 1}, "os.rmdir": {0: 1},
    "os.mkdir": {0: 2}, "os.rename": {0: 2, 1: 3}, "os.link": {0: 2, 1: 3},
    "os.symlink": {1: 2}}
_FOLLOWING_LINKS = ("open", "os.truncate", "sqlite3.connect")
# `check` gives each run a TMPDIR of its own, and keeps the user's in TEMP.
_VARIABLES = ("TMPDIR", "TEMP", "TEST_TMPDIR", "TEST_UNDECLARED_OUTPUTS_DIR")
# These write bytecode, compilers' caches, our files and the runner's.
_KEEPERS = re.compile(
    r"(importlib|_frozen_importlib_external|triton\.runtime|jax_smem_util"
    r"|jax\._src\.(compilation|lru)_cache|hypothesis|coverage"
    r"|absl\.(testing|logging)|_pytest\.(assertion|cacheprovider|pathlib))\b")
_PLUMBING = sys.stdlib_module_names | {"etils", "filelock"}
# The hooks in which pytest runs the user's code. Others are its plugins'.
_PHASES = re.compile(
    r"_pytest\..*:pytest_(runtest_(setup|call|teardown)|make_collect_report"
    r"|fixture_setup)|.*:pytest_pyfunc_call")


@functools.cache
def start() -> None:
  """Called for the first placeholder. An audit hook stays for good."""
  tempfile.gettempdir()  # The first call writes a file.
  sys.addaudithook(_audit)


def is_started() -> bool:
  return start.cache_info().currsize > 0


def _audit(event: str, args: tuple[Any, ...]) -> None:
  if event not in _EVENTS:
    return
  __tracebackhide__ = True
  if event == "open" and not args[2] & _WRITING:
    return
  for at, folder_at in _EVENTS[event].items():
    if isinstance(args[at], int):  # It is open already.
      continue
    name = os.fsdecode(args[at])
    if name in ("", ":memory:") or name.startswith("/dev/"):
      continue
    if folder_at and args[folder_at] not in (None, -1):
      name = os.path.join(f"/proc/self/fd/{args[folder_at]}", name)
    folder, base = os.path.split(os.path.abspath(name))
    path = pathlib.Path(os.path.realpath(folder), base)
    if event in _FOLLOWING_LINKS:
      path = pathlib.Path(os.path.realpath(path))
    if event == "os.mkdir" and path.exists():
      continue
    if _is_users_code() and not _is_temporary(path) and _has_placeholder():
      runs.stop(results.GapKind.WRITE, paths.portable(str(path)))


def _is_users_code() -> bool:
  frames = list(patching.callers(skipping=__name__))
  for module in map(patching.module_of, frames):
    if _KEEPERS.match(module):
      return False
    if module.partition(".")[0] not in _PLUMBING:
      break
  for frame in frames:
    name = f"{patching.module_of(frame)}:{frame.f_code.co_name}"
    if frame.f_code.co_name.startswith("pytest_"):
      return _PHASES.fullmatch(name) is not None
  return True


def _has_placeholder() -> bool:
  is_exiting = not threading.main_thread().is_alive()
  if is_exiting or runs.current().usage.met_placeholder:
    return True
  from jax_smem_util._src.jax_bridge import arrays  # Late: it imports JAX.

  # A global or a cache may have handed it one, unseen.
  return any(arrays.holds_a_placeholder(dict(scope))
             for frame in frames_lib.users_stack()
             for scope in (frame.f_locals, frame.f_globals))


def _is_temporary(path: pathlib.Path) -> bool:
  """The nearest folder decides, as a project may lie in a temporary one."""
  run, root = runs.current(), pathlib.Path(tempfile.gettempdir()).resolve()
  names = [str(root), "/proc", *run.temporary_folders]
  names += filter(None, map(os.environ.get, _VARIABLES))
  if absltest := sys.modules.get("absl.testing.absltest"):
    names.append(absltest.FLAGS["test_tmpdir"].value)
  temporary = {pathlib.Path(name).resolve() for name in names}
  files = filter(None, [run.usage.result.file, *sys.argv[:1]])
  starts = [paths.START, *((paths.START / file).parent for file in files)]
  projects = {_project_of(each.resolve()) for each in starts}
  for folder in (path, *path.parents):
    if folder in projects:
      return False
    is_made_there = folder.name.startswith(("tmp", "pytest-of-"))
    if folder in temporary or is_made_there and folder.parent == root:
      return True
  return False


def _project_of(folder: pathlib.Path) -> pathlib.Path:
  for each in (folder, *folder.parents):
    if (each / ".git").exists() or (each / "pyproject.toml").exists():
      return each
  return folder
