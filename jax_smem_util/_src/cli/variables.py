"""The entrance for a program that imports us while our variables are set."""

import atexit
import ctypes
import os
import sys

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import settings as settings_lib
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.display import summary
from jax_smem_util._src.gate import verdict
from jax_smem_util._src.runners import unittest_runner
from jax_smem_util._src.simulation import activation
from jax_smem_util._src.simulation import runs


def apply() -> None:
  """Called on import. Unless a variable is set, nothing is started."""
  devices.use_simulator(activation.simulating)
  outcomes.add_listener(runs.note_outcome)
  run = runs.current()
  try:
    settings = run.settings = settings_lib.read({})
    activation.start(run)
  except (errors.InputError, OSError) as error:
    # The command line and pytest have their own ways to say so.
    activation.fail_when_used(error)
    return
  if settings.report:  # A process that a test starts may be in another folder.
    os.environ[settings_lib.REPORT_VARIABLE] = str(settings.report)
  if settings.gpu:
    unittest_runner.follow_tests()
    atexit.register(_finish, run, os.getpid())


def _finish(run: runs.Run, pid: int) -> None:
  if pid != os.getpid() or run.is_idle or run.is_replaced:
    return
  suite = run.suite(int(hasattr(sys, "last_value")), sys.argv[0])
  its_verdict = verdict.Verdict(suite, run.settings)
  summary.print_run(its_verdict)
  if its_verdict.status:
    # It is too late for sys.exit, and os._exit would lose unwritten files. So
    # C is to exit with the status, once Python has shut down.
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(its_verdict.status), None)
