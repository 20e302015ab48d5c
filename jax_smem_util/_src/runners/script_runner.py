"""Runs a Python file: a script, or one that ends by running its tests."""

import atexit
import os
import pathlib
import sys
import threading
import traceback
import types

from jax_smem_util._src.core import outcomes
from jax_smem_util._src.runners import unittest_runner
from jax_smem_util._src.simulation import loose
from jax_smem_util._src.simulation import rewriting
from jax_smem_util._src.simulation import runs


def run(file: str, arguments: list[str]) -> int:
  """Runs `file` as `python file` would, and returns its exit status."""
  unittest_runner.follow_tests()
  sys.argv = [file, *arguments]
  sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
  try:
    _execute(os.path.abspath(file))
  except SystemExit as stop:
    if isinstance(stop.code, int | None):
      return stop.code or 0
    print(stop.code, file=sys.stderr)
    return 1
  except outcomes.Skipped as stop:
    runs.note_skip(stop)
    print(f"{file} was stopped: {stop}", file=sys.stderr)
  except (Exception, loose.EndlessLoop) as error:
    if runs.current().tracker.reason_to_skip(error):  # The summary has any gap.
      print(f"{file} was stopped: {error}", file=sys.stderr)
      return 0
    unittest_runner.note_failure(error)
    traceback.print_exc()
    return 1
  return 0


def _execute(file: str) -> None:
  if runs.current().gives_placeholders:
    code = rewriting.compile_test_code(file)
  else:
    code = compile(pathlib.Path(file).read_bytes(), file, "exec")
  ours, main = sys.modules["__main__"], types.ModuleType("__main__")
  main.__file__, sys.modules["__main__"] = file, main
  try:
    exec(code, vars(main))
  finally:
    sys.modules["__main__"] = ours


def exit_as_python_does() -> None:
  """Waits for threads and calls exit handlers, which the verdict must cover."""
  threading._shutdown()  # type: ignore[attr-defined]
  atexit._run_exitfuncs()
