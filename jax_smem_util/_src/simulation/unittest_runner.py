"""Follows the tests of unittest's and absltest's runners."""

import atexit
import collections
import functools
import os
import sys
import types
from typing import Any
import unittest

from jax_smem_util._src.core import devices
from jax_smem_util._src.jax_bridge import patching
from jax_smem_util._src.records import record
from jax_smem_util._src.records import results
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import summary
from jax_smem_util._src.simulation import usages

ExcInfo = tuple[type[BaseException], BaseException, types.TracebackType]

# Of each class's and module's set-up, which their tests are given.
_shared: dict[type | str, usages.Usage] = collections.defaultdict(usages.Usage)
_results: list[unittest.TestResult] = []  # The runner's, once it has begun.


class _Result:
  """Passes a test's outcome on, unless the test was only checked."""

  def __init__(self, result: unittest.TestResult, usage: usages.Usage):
    vars(self).update(_result=result, _usage=usage)

  def __getattr__(self, name: str) -> Any:
    real = getattr(self._result, name)
    if name in ("addSuccess", "addUnexpectedSuccess", "addFailure", "addError"):
      return functools.partial(self._end, real)
    if name == "addSubTest":
      return self._end_subtest
    return real

  def __setattr__(self, name: str, value: object) -> None:
    setattr(self._result, name, value)

  def _end(self, real: Any, test: unittest.TestCase, *info: ExcInfo) -> None:
    error = info[0][1] if info else None
    if reason := self._usage.excuse(error):
      self._result.addSkip(test, reason)
      return
    if error:
      self._usage.note_failure(error)
    real(test, *info)

  def _end_subtest(
      self, test: unittest.TestCase, subtest: unittest.TestCase,
      info: ExcInfo | None,
  ) -> None:
    if info:
      self._end(functools.partial(self._result.addSubTest, test), subtest, info)
    else:
      self._result.addSubTest(test, subtest, None)

  def addSkip(self, test: unittest.TestCase, reason: str) -> None:
    self._usage.note_end(sys.exception())
    record.note_skip(sys.exception())
    if not hasattr(test, "test_case"):  # That is a subtest's.
      self._usage.result.skipped = reason or "no reason given"
    self._result.addSkip(test, reason)


def _run(
    real: Any, case: unittest.TestCase,
    result: unittest.TestResult | None = None,
) -> unittest.TestResult | None:
  run = runs.current()
  if run.is_in_test:  # Under pytest, or a test that runs another.
    return real(case, result)
  result = case.defaultTestResult() if result is None else result
  _results[:] = [result]
  with run.tracking(usages.Usage()) as usage:
    usage.inherit(_shared[type(case).__module__])
    usage.inherit(_shared[type(case)])
    real(case, _Result(result, usage))
  run.add_result(record.name_of(case), usage.result)
  return result


def _run_shared(
    owner: type | str | None, step: Any, result: unittest.TestResult
) -> None:
  """Runs the set-up or the teardown of a class or of a module."""
  run = runs.current()
  if run.is_in_test or owner is None:
    step(result)
    return
  with run.tracking(_shared[owner]) as usage:
    if isinstance(owner, type):
      usage.inherit(_shared[owner.__module__])
    step(_Result(result, usage))
  if usage.result.stopped_early:
    name = getattr(owner, "__qualname__", owner)
    run.add_result(f"{name} (set-up or teardown)", usage.result)
  else:
    run.outside.result.add(usage.result)
  usage.result = results.Result()


def _set_up_class(real: Any, suite: Any, case: Any, result: Any) -> None:
  _run_shared(type(case), functools.partial(real, suite, case), result)


def _tear_down_class(real: Any, suite: Any, case: Any, result: Any) -> None:
  previous = getattr(result, "_previousTestClass", None)
  _run_shared(previous, functools.partial(real, suite, case), result)


def _set_up_module(real: Any, suite: Any, case: Any, result: Any) -> None:
  module = type(case).__module__
  _run_shared(module, functools.partial(real, suite, case), result)


def _tear_down_module(real: Any, suite: Any, result: Any) -> None:
  previous = getattr(result, "_previousTestClass", None)
  module = previous.__module__ if previous else None
  _run_shared(module, functools.partial(real, suite), result)


@functools.cache
def follow_tests() -> None:
  for owner, name, wrapper in (
      (unittest.TestCase, "run", _run),
      (unittest.TestSuite, "_handleClassSetUp", _set_up_class),
      (unittest.TestSuite, "_tearDownPreviousClass", _tear_down_class),
      (unittest.TestSuite, "_handleModuleFixture", _set_up_module),
      (unittest.TestSuite, "_handleModuleTearDown", _tear_down_module)):
    setattr(*patching.wrap(owner, name, wrapper))  # type: ignore[arg-type]


def finish(
    run: runs.Run, gpu: devices.Device | None,
    is_complete: bool = True,
) -> bool:
  """Prints the run's summary. Returns whether the run must fail."""
  if not gpu:
    return False
  was_stopped = any(result.shouldStop for result in _results)
  ending = summary.finish(
      run, gpu, is_shard=bool(runs.bazels_shard()),
      is_complete=is_complete and not was_stopped)
  sys.stdout.flush()
  print("", *ending.lines, sep="\n", file=sys.stderr)
  return ending.fails_the_run


def finish_at_exit(run: runs.Run) -> None:
  """For a program that is simulated by JAX_SMEM_DEVICE alone."""
  def finish_unless_idle(pid: int) -> None:
    is_idle = not (run.tests or run.outside.result.findings)
    if pid == os.getpid() and not is_idle and not run.is_summed_up:
      finish(run, runs.gpu())

  follow_tests()
  atexit.register(finish_unless_idle, os.getpid())
