"""Lists the processes that a test starts, as no kernel in one is checked."""

from collections.abc import Iterator
import contextlib
import multiprocessing.process
import os
import pathlib
import re
import shutil
import subprocess
from typing import Any

from jax_smem_util._src.common import frames
from jax_smem_util._src.common import patching
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import runs

_MAY_RUN_PYTHON = re.compile(r"(i?python|pytest)[\d.]*|.*\.(py|sh)")


def _note(what: str) -> None:
  if not frames.is_starting_a_harmless_child(skipping=__name__):
    runs.current().tracker.note_gap(results.GapKind.CHILD_PROCESS, what)


def _is_python_script(program: str) -> bool:
  with contextlib.suppress(OSError):
    with pathlib.Path(shutil.which(program) or program).open("rb") as file:
      return re.match(rb"#!.*python", file.readline(200)) is not None
  return False


def _note_command(command: Any) -> None:
  if isinstance(command, str | bytes | os.PathLike):
    command = [command]
  words = [word for part in command for word in os.fsdecode(part).split()]
  names = [os.path.basename(word.strip("'\"")) for word in words]
  if words and _is_python_script(words[0]):
    _note(names[0])
  elif name := next(filter(_MAY_RUN_PYTHON.fullmatch, names), None):
    _note(name)


def _open(real: Any, process: Any, *args: Any, **kwargs: Any) -> None:
  real(process, *args, **kwargs)
  _note_command(process.args)


def _system(real: Any, command: Any) -> int:
  _note_command(command)
  return real(command)


def _spawn(real: Any, path: Any, words: Any, *args: Any, **kwargs: Any) -> int:
  _note_command([path, *words[1:]])
  return real(path, words, *args, **kwargs)


def _start(real: Any, process: multiprocessing.process.BaseProcess) -> None:
  _note("multiprocessing")
  real(process)


def _fork(real: Any) -> int:
  caller = next(frames.callers(skipping=__name__))
  if not frames.module_of(caller).startswith("multiprocessing."):
    _note("os.fork")
  return real()


def _make_patches() -> Iterator[patching.Patch]:
  yield patching.wrap(subprocess.Popen, "__init__", _open)
  yield patching.wrap(os, "system", _system)
  yield patching.wrap(multiprocessing.process.BaseProcess, "start", _start)
  if hasattr(os, "fork"):
    yield patching.wrap(os, "fork", _fork)
    yield patching.wrap(os, "posix_spawn", _spawn)
    yield patching.wrap(os, "posix_spawnp", _spawn)


patches = patching.Patches(_make_patches)
