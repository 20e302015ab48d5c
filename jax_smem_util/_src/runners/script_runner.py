"""Runs a Python file: a script, or one that ends by running its tests."""

import atexit
import os
import runpy
import sys
import threading
import traceback

from jax_smem_util._src.core import outcomes
from jax_smem_util._src.runners import unittest_runner
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import usages


def run(file: str, arguments: list[str]) -> int:
  """Runs `file` as `python file` would, and returns its exit status."""
  unittest_runner.follow_tests()
  sys.argv = [file, *arguments]
  sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
  try:
    runpy.run_path(file, run_name="__main__")
  except SystemExit as stop:
    if isinstance(stop.code, int | None):
      return stop.code or 0
    print(stop.code, file=sys.stderr)
    return 1
  except (usages.Stopped, outcomes.Skipped) as stop:  # The summary says why.
    runs.note_skip(stop)
    print(f"{file} was stopped: {stop}", file=sys.stderr)
  except Exception as error:
    unittest_runner.note_failure(error)
    traceback.print_exc()
    return 1
  return 0


def exit_as_python_does() -> None:
  """Waits for threads and calls exit handlers, which the verdict must cover."""
  threading._shutdown()  # type: ignore[attr-defined]
  atexit._run_exitfuncs()
