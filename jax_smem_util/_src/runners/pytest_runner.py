"""Follows pytest's tests."""

from collections.abc import Callable, Generator
import contextlib
import functools
import inspect
import os
import pathlib
import pickle
import sys
import traceback
from typing import Any

from _pytest import skipping
import pytest

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import frames
from jax_smem_util._src.common import text
from jax_smem_util._src.results import results
from jax_smem_util._src.runners import mailbox
from jax_smem_util._src.simulation import activation
from jax_smem_util._src.simulation import rewriting
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import trackers
from jax_smem_util._src.toolchain import cache

Hook = Generator[None, Any, Any]


class Runner:
  """Registered only for a run that simulates a GPU or keeps a record.

  What it adds to pytest's reports is pickled, for xdist to pass it on.
  """

  def __init__(self, run: runs.Run, folder: pathlib.Path | None = None):
    self._run, self._mailbox = run, folder
    self._fixtures: dict[Any, trackers.Tracker] = {}  # By their definitions.
    self._ended: set[str] = set()
    self._total = 0
    self._running: dict[str, None] = {}  # The oldest first.
    self._files: list[str] = []
    self._collected: dict[str, str] = {}  # Each test's file.

  @pytest.hookimpl(wrapper=True)
  def pytest_make_collect_report(self, collector: pytest.Collector) -> Hook:
    if isinstance(collector, pytest.Module) and "Doctest" not in str(collector):
      rewriting.note_collected(str(collector.path))
    outside = self._run.outside
    earlier = dict(outside.refusals)
    report = yield
    if not report.passed:  # Its skip or its error answers for what it caught.
      outside.refusals = earlier
    if report.failed:
      outside.refused_write = None
    report.smem_file = str(collector.path)
    self._collected.pop(collector.nodeid, None)
    if isinstance(collector, pytest.File):
      self._files.append(report.smem_file)
    for node in report.result:
      if "::" in node.nodeid:
        self._collected[node.nodeid] = str(node.path)
    return report

  def pytest_collectreport(self, report: pytest.CollectReport) -> None:
    if not report.passed:  # None of its tests will be heard of.
      result = results.Result(file=getattr(report, "smem_file", ""))
      if report.failed:
        last = str(report.longrepr).strip().rpartition("\n")[2].lstrip("E ")
        result.failure = results.Failure(
            results.PLUGINS_FAILURE, f"an error in collection: {last}")
      else:
        result.skipped = f"{_why_skipped(report)} (a whole file)"
      self._run.add_result(report.nodeid, result)

  def pytest_collection_finish(self) -> None:
    try:
      activation.check_device_count(self._run.settings)
    except errors.InputError as error:
      raise pytest.UsageError(str(error)) from None

  @pytest.hookimpl(wrapper=True)
  def pytest_runtest_protocol(self, item: pytest.Item) -> Hook:
    collected_as = item.nodeid.rpartition("@")[0]
    if item.nodeid not in self._collected and collected_as in self._collected:
      vars(item)["_nodeid"] = collected_as  # xdist has added its group's name.
    if self._run.settings.check_only:
      _make_repeatable(item)
    if add := getattr(item, "addExpectedFailure", None):  # It drops the error.
      vars(item)["addExpectedFailure"] = functools.partial(_expected, add)
    result = results.Result(str(item.path))
    with self._run.tracking(trackers.Tracker(result)):
      return (yield)

  @pytest.hookimpl(wrapper=True)
  def pytest_fixture_setup(
      self, fixturedef: Any, request: pytest.FixtureRequest
  ) -> Hook:
    if fixturedef.scope == "function":
      self._give(self._run.tracker, request, fixturedef.argnames)
      return (yield)
    # It runs for whichever test comes first, but counts for all that use it.
    tracker = self._fixtures[fixturedef] = trackers.Tracker()
    self._give(tracker, request, fixturedef.argnames)
    # Finalizers run last to first, so its teardown falls between these two.
    teardown = contextlib.ExitStack()
    request.addfinalizer(teardown.close)

    def end_teardown() -> None:
      tracker.values.settle()
      failure = tracker.caught_failure(self._run.settings.gpu)
      tracker.result.add(results.Result(failure=failure))

    def start_teardown() -> None:
      tracker.result = self._run.outside.result  # It belongs to no test.
      tracker.refusals, tracker.refused_write = {}, None  # Its tests had those.
      teardown.callback(end_teardown)
      teardown.enter_context(self._run.tracking(tracker))

    try:
      with self._run.tracking(tracker):
        return (yield)
    finally:
      tracker.values.settle()
      request.addfinalizer(start_teardown)

  def _give(
      self, tracker: trackers.Tracker, request: pytest.FixtureRequest | None,
      names: tuple[str, ...] | None = None,
  ) -> None:
    """Passes on to `tracker` what its shared fixtures have seen and done."""
    for name, fixturedef in getattr(request, "_fixture_defs", {}).items():
      given = self._fixtures.get(fixturedef)
      if given and (names is None or name in names):
        tracker.inherit(given)
        tracker.result.add(given.result)

  def _at_fault(self, error: BaseException | None) -> trackers.Tracker:
    """Returns the tracker of the shared fixture that raised, or the test's."""
    frames = traceback.walk_tb(error.__traceback__) if error else ()
    codes = {frame.f_code for frame, _ in frames}
    for fixturedef, tracker in self._fixtures.items():
      if getattr(inspect.unwrap(fixturedef.func), "__code__", None) in codes:
        return tracker
    return self._run.tracker

  @pytest.hookimpl(wrapper=True, trylast=True)
  def pytest_runtest_makereport(
      self, item: pytest.Item, call: pytest.CallInfo[None]
  ) -> Hook:
    outcome, tracker = (yield), self._run.tracker
    error = call.excinfo.value if call.excinfo else None
    if call.when != "teardown":
      self._give(tracker, getattr(item, "_request", None))
    if call.when == "call":  # Of a subtest, perhaps, which has its own lines.
      tracker.launched.clear()
    if outcome.skipped:
      runs.note_skip(error)
    elif outcome.failed or call.when == "call":
      at_fault = self._at_fault(error)
      self._settle(item, outcome, error, at_fault)
      if call.when != "teardown":
        tracker.result.add(at_fault.result)
    return outcome

  @pytest.hookimpl(
      wrapper=True, tryfirst=True, specname="pytest_runtest_makereport")
  def pytest_runtest_makereport_last(self, item: pytest.Item) -> Hook:
    """Fails a test for what no mark can accept, once the marks have acted."""
    report, run = (yield), self._run
    tracker = run.tracker
    if report.when == "setup":  # A plugin may be running the test again.
      tracker.has_failed = False
    tracker.has_failed |= report.failed
    tracker.values.settle()
    is_a_subtest = any(frame.f_code.co_name == "pytest_runtest_call"
                       for frame in frames.stack())
    if not is_a_subtest and (report.when != "setup" or not report.passed):
      if failure := tracker.caught_failure(run.settings.gpu):
        _fail(report, failure.detail)
        report.smem_failure, tracker.has_failed = pickle.dumps(failure), True
      elif getattr(item.config.option, "xmlpath", None) and not report.failed:
        if words := run.gaps_for_xml():
          _fail(report, words)
          report.smem_is_a_gap = True
    if report.when == "teardown":
      report.smem_result = pickle.dumps(tracker.result)
      report.smem_outside = pickle.dumps(run.settle_outside())
    return report

  def _settle(
      self, item: pytest.Item, outcome: Any, error: BaseException | None,
      tracker: trackers.Tracker,
  ) -> None:
    """Turns a test that met a placeholder into a skip, or notes its failure."""
    # Under `expectedFailure`, this is how a test that reached its end is told.
    has_ended = str(error) == "Unexpected success"
    xfail = item.stash.get(skipping.xfailed_key, None)
    if xfail and xfail.strict and outcome.passed and not tracker.has_used_zeros:
      return  # It would pass on the GPU too, and pytest fails it for that.
    if error and (xfail or isinstance(error, pytest.xfail.Exception)):
      runs.note_expected_failure(error)
    reason = tracker.reason_to_skip(None if has_ended else error)
    if reason and outcome.when == "teardown":  # The test has had its word.
      outcome.outcome, outcome.longrepr = "passed", None
    elif reason:
      line = (item.location[1] or 0) + 1
      outcome.outcome, outcome.smem_is_checked = "skipped", True
      outcome.longrepr = (str(item.path), line, reason)
    elif outcome.failed:
      tracker.note_end(error, self._run.settings.gpu)
      outcome.smem_failure = pickle.dumps(tracker.note_failure(error))
      notes = tracker.notes_for(error)
      if self._run.outside.values.whole.reads:
        notes.append("Placeholders were read on import. They are all zeros.")
      if notes:
        outcome.sections.append(("jax_smem_util", "\n".join(notes)))

  def pytest_runtest_logreport(self, report: Any) -> None:
    """Records a report, which by now xfail marks and reruns have settled."""
    add = functools.partial(self._run.add_result, report.nodeid)
    if report.when not in ("setup", "call", "teardown"):  # xdist's word.
      add(results.Result(no_verdict="its process crashed"))
    elif hasattr(report, "smem_is_a_gap"):
      self._run.has_failed_a_gap = True
    elif report.failed and hasattr(report, "smem_failure"):
      add(results.Result(failure=pickle.loads(report.smem_failure)))
    elif report.failed:  # A plugin's doing, as for a strict xfail that passes.
      words = text.shortened(str(report.longrepr or ""))
      add(results.Result(
          failure=results.Failure(results.PLUGINS_FAILURE, words)))
    elif report.skipped and not hasattr(report, "smem_is_checked"):
      if not hasattr(report, "context"):  # That is a subtest's.
        add(results.Result(skipped=_why_skipped(report)))
    if hasattr(report, "smem_result"):
      self._ended.add(report.nodeid)
      add(pickle.loads(report.smem_result))
      self._run.outside.result.add(pickle.loads(report.smem_outside))

  @pytest.hookimpl(wrapper=True)
  def pytest_runtestloop(self, session: pytest.Session) -> Hook:
    self._total = session.testscollected
    return (yield)

  def pytest_runtest_logstart(self, nodeid: str) -> None:
    self._running[nodeid] = None
    self._tell_progress()

  def pytest_runtest_logfinish(self, nodeid: str) -> None:
    self._running.pop(nodeid, None)
    if self._running:  # Under xdist.
      self._tell_progress()

  def _tell_progress(self) -> None:
    if self._mailbox and "PYTEST_XDIST_WORKER" not in os.environ:
      mailbox.leave(self._mailbox, mailbox.Progress(
          next(iter(self._running)), len(self._ended), self._total,
          cache.kernels_compiled()))

  def pytest_sessionfinish(self, session: pytest.Session) -> None:
    if hasattr(session.config, "workeroutput"):  # Only xdist's workers collect.
      session.config.workeroutput["smem"] = self._files, self._collected

  @pytest.hookimpl(optionalhook=True)
  def pytest_testnodedown(self, node: Any) -> None:
    if collected := getattr(node, "workeroutput", {}).get("smem"):
      self._files, self._collected = collected

  def suite(self, session: pytest.Session) -> results.Suite:
    """Returns the results of a session that is over."""
    status = int(session.exitstatus)
    suite = self._run.suite(int(status == pytest.ExitCode.TESTS_FAILED))
    suite.files = sorted(set(self._files))
    suite.collected = list(self._collected.items())
    if session.config.inipath:
      suite.root = str(session.config.rootpath)
    has_run_all = len(self._ended) >= session.testscollected
    is_known = status in mailbox.PYTESTS_ENDS
    if not (is_known and (has_run_all or session.shouldfail)):
      suite.trouble = (
          f"pytest did not finish the suite, and exited with {status}")
    return suite


def _fail(report: pytest.TestReport, words: str) -> None:
  report.outcome, report.longrepr = "failed", words
  vars(report).pop("wasxfail", None)


def _expected(add: Callable[..., None], case: object, info: Any) -> None:
  runs.note_expected_failure(info[1])
  add(case, info)


def _why_skipped(report: pytest.TestReport | pytest.CollectReport) -> str:
  """Returns "" for an expected failure, which pytest counts as a skip."""
  if hasattr(report, "wasxfail"):
    return "not run" if "[NOTRUN]" in report.wasxfail else ""
  is_plain = isinstance(report.longrepr, tuple | list)  # File, line and reason.
  longrepr: Any = report.longrepr
  reason = str(longrepr[-1] if is_plain else longrepr)
  return reason.removeprefix("Skipped: ") or "no reason given"


def _make_repeatable(item: pytest.Item) -> None:
  """Has hypothesis draw the same examples each time, and allow for compiles."""
  hypothesis, method = sys.modules.get("hypothesis"), getattr(item, "obj", None)
  test: Any = getattr(method, "__func__", method)
  while hypothesis and hasattr(test, "_hypothesis_internal_use_settings"):
    settings = test._hypothesis_internal_use_settings
    test._hypothesis_internal_use_settings = hypothesis.settings(
        settings, deadline=None, database=None, suppress_health_check=[
            *settings.suppress_health_check, hypothesis.HealthCheck.too_slow])
    if test._hypothesis_internal_use_seed is None:
      seed = item.config.getoption("hypothesis_seed", None)
      test._hypothesis_internal_use_seed = int(seed or 0)
    test = getattr(test, "__wrapped__", None)  # Decorators have copies of them.
