"""Follows the tests of unittest's and absltest's runners."""

import atexit
import functools
import os
import sys
from typing import Any
import unittest

from jax_smem_util._src.compilers import patching
from jax_smem_util._src.core import devices
from jax_smem_util._src.records import record
from jax_smem_util._src.simulation import ledger
from jax_smem_util._src.simulation import summary


class _Result:
  """Passes a test's outcome on, unless the test was only checked."""

  def __init__(self, result: Any, usage: ledger.Usage):
    self._result, self._usage = result, usage

  def __getattr__(self, name: str) -> Any:
    real = getattr(self._result, name)
    if name in ("addSuccess", "addUnexpectedSuccess", "addFailure", "addError"):
      return functools.partial(self._end, real)
    if name == "addSubTest":
      return lambda test, subtest, error: (
          self._end(functools.partial(real, test), subtest, error) if error
          else real(test, subtest, None))
    return real

  def _end(self, real: Any, test: Any, *error: Any) -> None:
    if reason := self._usage.excuse(error[0][1] if error else None):
      self._result.addSkip(test, reason)
    else:
      real(test, *error)

  def addSkip(self, test: Any, reason: str) -> None:
    record.note_skip(sys.exception())
    self._result.addSkip(test, reason)


def _run(real: Any, case: unittest.TestCase, result: Any = None) -> Any:
  if ledger.is_in_test():  # Under pytest, or a test that runs another.
    return real(case, result)
  result = case.defaultTestResult() if result is None else result
  with ledger.tracking() as usage:
    real(case, _Result(result, usage))
  ledger.run.tests[record.name_of(case)] = usage.as_json()
  return result


@functools.cache
def follow_tests() -> None:
  setattr(*patching.wrap(unittest.TestCase, "run", _run))


def finish() -> bool:
  """Prints the run's summary, once. Returns whether the run must fail."""
  atexit.unregister(_finish_unless_idle)
  device = devices.process_device()
  if not (device and device.is_gpu):
    return False
  lines, failed = summary.finish(ledger.run, device)
  sys.stdout.flush()
  print("", *lines, sep="\n", file=sys.stderr)
  return failed


def _finish_unless_idle(pid: int) -> None:
  if pid == os.getpid() and (ledger.run.tests or ledger.run.outside.kernels):
    finish()


def finish_at_exit() -> None:
  """For a program that is simulated by JAX_SMEM_DEVICE alone."""
  follow_tests()
  atexit.register(_finish_unless_idle, os.getpid())
