"""Follows the tests of unittest's and absltest's runners."""

import collections
import functools
import sys
import types
from typing import Any
import unittest

from jax_smem_util._src.common import patching
from jax_smem_util._src.results import record
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import trackers

ExcInfo = tuple[type[BaseException], BaseException, types.TracebackType]

# Of each class's and module's set-up, which their tests are given.
_shared: dict[type | str, trackers.Tracker] = collections.defaultdict(
    trackers.Tracker)


def note_failure(error: BaseException) -> None:
  """Records that the running test has failed, and adds our notes to `error`."""
  run = runs.current()
  run.tracker.note_end(error, run.settings.gpu)
  run.tracker.result.add(
      results.Result(failure=run.tracker.note_failure(error)))
  run.tracker.has_failed = True
  for note in run.tracker.notes_for(error):
    error.add_note(note)


class _Result:
  """Passes a test's outcome on, unless the test was only checked."""

  def __init__(self, result: unittest.TestResult, tracker: trackers.Tracker):
    vars(self).update(_result=result, _tracker=tracker, _endings=[])

  def __getattr__(self, name: str) -> Any:
    real = getattr(self._result, name)
    if name in ("addSuccess", "addUnexpectedSuccess"):
      return lambda test: self._endings.append(
          functools.partial(self._end, real, test))
    if name in ("addFailure", "addError"):
      return functools.partial(self._end, real)
    if name == "addSubTest":
      return self._end_subtest
    return real

  def __setattr__(self, name: str, value: object) -> None:
    setattr(self._result, name, value)

  def _end(self, real: Any, test: unittest.TestCase, *info: ExcInfo) -> None:
    error = info[0][1] if info else None
    if reason := self._tracker.reason_to_skip(error):
      self._result.addSkip(test, reason)
      return
    if error:
      note_failure(error)
    real(test, *info)

  def _end_subtest(
      self, test: unittest.TestCase, subtest: unittest.TestCase,
      info: ExcInfo | None,
  ) -> None:
    if info:
      self._end(functools.partial(self._result.addSubTest, test), subtest, info)
    else:
      self._result.addSubTest(test, subtest, None)

  def addExpectedFailure(self, test: unittest.TestCase, info: ExcInfo) -> None:
    runs.note_expected_failure(info[1])
    self._endings.append(
        functools.partial(self._result.addExpectedFailure, test, info))

  def stopTest(self, test: unittest.TestCase) -> None:
    """Reports the test's success, unless a caught error or a gap fails it."""
    run = runs.current()
    self._tracker.values.settle()
    words = ""
    if failure := self._tracker.caught_failure(run.settings.gpu):
      self._tracker.result.failure, words = failure, failure.detail
    elif hasattr(self._result, "xml_stream"):  # absltest's, as under Bazel.
      words = run.gaps_for_xml()
    if words:
      self._result.addFailure(
          test, (AssertionError, AssertionError(words), None))
    else:
      for end in self._endings:
        end()
    self._result.stopTest(test)

  def addSkip(self, test: unittest.TestCase, reason: str) -> None:
    runs.note_skip(sys.exception())
    if not hasattr(test, "test_case"):  # That is a subtest's.
      self._tracker.result.skipped = reason or "no reason given"
    self._result.addSkip(test, reason)


def _run(
    real: Any, case: unittest.TestCase,
    result: unittest.TestResult | None = None,
) -> unittest.TestResult | None:
  run = runs.current()
  if run.is_in_test:  # Under pytest, or a test that runs another.
    return real(case, result)
  result = case.defaultTestResult() if result is None else result
  with run.tracking(trackers.Tracker()) as tracker:
    tracker.inherit(_shared[type(case).__module__])
    tracker.inherit(_shared[type(case)])
    real(case, _Result(result, tracker))
  run.add_result(record.name_of(case), tracker.result)
  return result


def _run_shared(
    owner: type | str | None, step: Any, result: unittest.TestResult,
    is_teardown: bool = False,
) -> None:
  """Runs the set-up or the teardown of a class or of a module."""
  run = runs.current()
  if run.is_in_test or owner is None:
    step(result)
    return
  tracker = _shared[owner]
  if is_teardown:  # Its tests have answered for what its set-up caught.
    tracker.refusals, tracker.refused_write = {}, None
  with run.tracking(tracker):
    if isinstance(owner, type):
      tracker.inherit(_shared[owner.__module__])
    step(_Result(result, tracker))
    tracker.values.settle()
    if is_teardown and (failure := tracker.caught_failure(run.settings.gpu)):
      tracker.result.failure = failure
  if tracker.result.gaps:
    name = getattr(owner, "__qualname__", owner)
    run.add_result(f"{name} (set-up or teardown)", tracker.result)
  else:
    run.outside.result.add(tracker.result)
  _shared[owner].result = results.Result()


def _set_up_class(real: Any, suite: Any, case: Any, result: Any) -> None:
  _run_shared(type(case), functools.partial(real, suite, case), result)


def _tear_down_class(real: Any, suite: Any, case: Any, result: Any) -> None:
  previous = getattr(result, "_previousTestClass", None)
  _run_shared(previous, functools.partial(real, suite, case), result, True)


def _set_up_module(real: Any, suite: Any, case: Any, result: Any) -> None:
  module = type(case).__module__
  _run_shared(module, functools.partial(real, suite, case), result)


def _tear_down_module(real: Any, suite: Any, result: Any) -> None:
  previous = getattr(result, "_previousTestClass", None)
  module = previous.__module__ if previous else None
  _run_shared(module, functools.partial(real, suite), result, True)


@functools.cache
def follow_tests() -> None:
  for owner, name, wrapper in (
      (unittest.TestCase, "run", _run),
      (unittest.TestSuite, "_handleClassSetUp", _set_up_class),
      (unittest.TestSuite, "_tearDownPreviousClass", _tear_down_class),
      (unittest.TestSuite, "_handleModuleFixture", _set_up_module),
      (unittest.TestSuite, "_handleModuleTearDown", _tear_down_module)):
    setattr(*patching.wrap(owner, name, wrapper))  # type: ignore[arg-type]
