"""The entrance for a program that imports us while our variables are set."""

import atexit
import os
import sys

from jax_smem_util._src import errors
from jax_smem_util._src import settings as settings_lib
from jax_smem_util._src import verdict
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.display import summary
from jax_smem_util._src.runners import unittest_runner
from jax_smem_util._src.simulation import activation
from jax_smem_util._src.simulation import runs


def apply() -> None:
  """Called on import. Unless a variable is set, nothing is started."""
  devices.simulator = activation.simulating
  outcomes.listeners.append(runs.note_outcome)
  run = runs.current()
  try:
    settings = settings_lib.read({})
    activation.start(settings)
  except (errors.InputError, OSError) as error:
    # The command line and pytest have their own ways to say so.
    activation.fail_when_used(error)
    return
  run.settings = settings
  if settings.report:  # A process that a test starts may be in another folder.
    os.environ[settings_lib.REPORT_VARIABLE] = str(settings.report)
  if settings.gpu:
    unittest_runner.follow_tests()
    atexit.register(_finish, run, os.getpid())


def _finish(run: runs.Run, pid: int) -> None:
  is_idle = not (run.tests or run.outside.result.findings)
  if pid == os.getpid() and not is_idle and not run.is_replaced:
    suite = run.suite(hasattr(sys, "last_value"), sys.argv[0])
    summary.print_run(verdict.judge(suite, run.settings))
