"""Follows pytest's tests, and adds to its closing summary."""

from collections.abc import Generator
import contextlib
import functools
import inspect
import os
import re
import sys
import traceback
from typing import Any

from _pytest import skipping
import pytest

from jax_smem_util._src import errors
from jax_smem_util._src.records import reading
from jax_smem_util._src.records import record
from jax_smem_util._src.records import report
from jax_smem_util._src.records import results
from jax_smem_util._src.records import text
from jax_smem_util._src.simulation import activation
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import summary
from jax_smem_util._src.simulation import usages
from jax_smem_util._src.toolchain import cache

Hook = Generator[None, Any, Any]
# Where other plugins keep their shard, and their number of shards.
_SHARD_OPTIONS = {"shard_id": "num_shards", "group": "splits",
                  "test-group": "test-group-count"}


class PytestPlugin:
  """Registered only for a run that simulates a GPU or keeps a record."""

  def __init__(self, run: runs.Run):
    self._run, self._gpu = run, runs.gpu()  # A test may clear the variable.
    self._record = record.path()
    self._start = len(self._read_record())
    self._fixtures: dict[pytest.FixtureDef[Any], usages.Usage] = {}
    self._ended: set[str] = set()
    self._total = 0
    self._lines: list[str] = []

  def _read_record(self) -> bytes:
    if self._record and self._record.is_file():
      return self._record.read_bytes()
    return b""

  @pytest.hookimpl(wrapper=True)
  def pytest_make_collect_report(self, collector: pytest.Collector) -> Hook:
    report = yield
    report.smem_file = str(collector.path)
    return report

  def pytest_collectreport(self, report: pytest.CollectReport) -> None:
    if not report.passed:  # None of its tests will be heard of.
      result = results.Result(file=getattr(report, "smem_file", ""))
      if report.failed:
        result.failure = result.failure_in_full = "an error in collection"
      else:
        result.skipped = f"{_why_skipped(report)} (a whole file)"
      self._run.add_result(report.nodeid, result)

  def pytest_collection_finish(self) -> None:
    try:
      activation.check_device_count(self._run)
    except errors.InputError as error:
      raise pytest.UsageError(str(error)) from None

  @pytest.hookimpl(wrapper=True)
  def pytest_runtest_protocol(self, item: pytest.Item) -> Hook:
    if self._run.check_only:
      _make_repeatable(item)
    result = results.Result(str(item.path), _numbered(item))
    with self._run.tracking(usages.Usage(result)):
      return (yield)

  @pytest.hookimpl(wrapper=True)
  def pytest_fixture_setup(
      self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
  ) -> Hook:
    if fixturedef.scope == "function":
      self._give(self._run.usage, request, fixturedef.argnames)
      return (yield)
    # It runs for whichever test comes first, but counts for all that use it.
    usage = self._fixtures[fixturedef] = usages.Usage()
    self._give(usage, request, fixturedef.argnames)
    # Finalizers run last to first, so its teardown falls between these two.
    teardown = contextlib.ExitStack()
    request.addfinalizer(teardown.close)
    try:
      with self._run.tracking(usage):
        return (yield)
    finally:
      request.addfinalizer(
          lambda: teardown.enter_context(self._run.tracking(usage)))

  def _give(
      self, usage: usages.Usage, request: pytest.FixtureRequest | None,
      names: tuple[str, ...] | None = None,
  ) -> None:
    """Has `usage` take on that of the shared fixtures which it asked for."""
    for name, fixturedef in getattr(request, "_fixture_defs", {}).items():
      given = self._fixtures.get(fixturedef)
      if given and (names is None or name in names):
        usage.inherit(given)
        usage.result.add(given.result)

  def _at_fault(self, error: BaseException | None) -> usages.Usage:
    """A shared fixture answers for its own errors, whichever test runs."""
    frames = traceback.walk_tb(error.__traceback__) if error else ()
    codes = {frame.f_code for frame, _ in frames}
    for fixturedef, usage in self._fixtures.items():
      if getattr(inspect.unwrap(fixturedef.func), "__code__", None) in codes:
        return usage
    return self._run.usage

  @pytest.hookimpl(wrapper=True, trylast=True)
  def pytest_runtest_makereport(
      self, item: pytest.Item, call: pytest.CallInfo[None]
  ) -> Hook:
    outcome, usage = (yield), self._run.usage
    error = call.excinfo.value if call.excinfo else None
    if call.when != "teardown":
      self._give(usage, getattr(item, "_request", None))
    if item.stash.get(skipping.xfailed_key, None):
      usage.result.is_expected_to_fail = True
    if outcome.skipped:
      usage.note_end(error)
      record.note_skip(error)
    elif outcome.failed or call.when == "call":
      at_fault = self._at_fault(error)
      self._settle(item, outcome, error, at_fault)
      usage.result.add(at_fault.result)
    if call.when == "teardown":
      outcome.smem_result = usage.result.as_json()
      outcome.smem_outside = self._run.outside.result.as_json()
    return outcome

  def _settle(
      self, item: pytest.Item, outcome: Any, error: BaseException | None,
      usage: usages.Usage,
  ) -> None:
    # Under `expectedFailure`, this is how a test that reached its end is told.
    has_ended = str(error) == "Unexpected success"
    xfail = item.stash.get(skipping.xfailed_key, None)
    if xfail and xfail.strict and outcome.passed and not usage.has_used_zeros:
      return  # It would pass on the GPU too, and pytest fails it for that.
    reason = usage.excuse(None if has_ended else error)
    if reason and outcome.when == "teardown":  # The test has had its word.
      outcome.outcome, outcome.longrepr = "passed", None
    elif reason:
      line = (item.location[1] or 0) + 1
      outcome.outcome, outcome.smem_is_checked = "skipped", True
      outcome.longrepr = (str(item.path), line, reason)
    elif outcome.failed:
      usage.note_end(error)
      outcome.smem_failure = usage.failure(error).as_json()
      notes = usage.notes_for(error)
      if self._run.outside.has_read and not usage.result.ended_at_refusal:
        notes.append("Placeholders were read on import. They are all zeros.")
      if notes:
        outcome.sections.append(("jax_smem_util", "\n".join(notes)))

  def pytest_runtest_logreport(self, report: Any) -> None:
    """Here a report has pytest's final word: after xfail, reruns and so on."""
    add = functools.partial(self._run.add_result, report.nodeid)
    if report.when not in ("setup", "call", "teardown"):  # xdist's word.
      crash = "its process crashed"
      add(results.Result(unchecked=[crash], no_verdict=crash))
    elif report.failed and hasattr(report, "smem_failure"):
      add(results.Result.from_json(report.smem_failure))
    elif report.failed:  # A plugin's doing, as for a strict xfail that passes.
      words = text.shortened(str(report.longrepr or "")) or "a failure"
      add(results.Result(
          failure=text.without_machine(words), failure_in_full=words))
    elif report.skipped and not hasattr(report, "smem_is_checked"):
      if not hasattr(report, "context"):  # That is a subtest's.
        add(results.Result(skipped=_why_skipped(report)))
    if hasattr(report, "smem_result"):
      self._ended.add(report.nodeid)
      add(results.Result.from_json(report.smem_result))
      outside = results.Result.from_json(report.smem_outside)
      self._run.outside.result.add(outside)

  @pytest.hookimpl(wrapper=True)
  def pytest_runtestloop(self, session: pytest.Session) -> Hook:
    self._total = session.testscollected
    return (yield)

  def pytest_runtest_logstart(self, nodeid: str) -> None:
    if self._run.results_file and "PYTEST_XDIST_WORKER" not in os.environ:
      now = results.Progress(
          nodeid, len(self._ended), self._total, len(cache.stored_keys))
      now.write(self._run.results_file)

  def pytest_sessionfinish(self, session: pytest.Session) -> None:
    gpu = self._gpu
    if not gpu or not _sums_up(session.config):
      return
    was_cut_short = session.exitstatus in (
        pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR,
        pytest.ExitCode.USAGE_ERROR)
    has_run_all = len(self._ended) >= session.testscollected
    is_complete = not was_cut_short and has_run_all
    ending = summary.finish(
        self._run, gpu, is_shard=bool(_shard(session.config)),
        is_complete=is_complete)
    self._lines = ending.lines
    if ending.fails_the_run and not session.exitstatus:
      session.exitstatus = pytest.ExitCode.TESTS_FAILED

  def pytest_terminal_summary(self, terminalreporter: Any) -> None:
    added, lines = self._read_record()[self._start:], []
    if added or not self._lines:
      lost = reading.Reader()
      if added:
        lost.read(str(self._record), added)
      lines = [report.as_text(lost), *lost.problems]
    terminalreporter.section("shared memory")
    for line in lines + self._lines:
      is_warning = line.startswith("WARNING")
      terminalreporter.write_line(line, red=is_warning, bold=is_warning)


def _why_skipped(report: pytest.TestReport | pytest.CollectReport) -> str:
  if hasattr(report, "wasxfail"):
    return "not run" if "[NOTRUN]" in report.wasxfail else results.XFAILED
  is_plain = isinstance(report.longrepr, tuple | list)  # File, line and reason.
  longrepr: Any = report.longrepr
  reason = str(longrepr[-1] if is_plain else longrepr)
  return reason.removeprefix("Skipped: ") or "no reason given"


def _numbered(item: pytest.Item) -> str:
  """absl numbers a method's cases, and pytest the values that have no name."""
  name = item.name
  method = getattr(getattr(item, "cls", None), name, None)
  if hasattr(method, "__x_params_repr__"):
    if not getattr(method, "__x_use_name__", False):
      stem = re.escape(getattr(method, "__name__", ""))
      name = re.sub(rf"^({stem}|.*?)\d+$", r"\1#", name)
  for argument in getattr(getattr(item, "callspec", None), "params", ()):
    name = re.sub(rf"(?<=[\[-]){argument}\d+(?=[\]-])", f"{argument}#", name)
  return "" if name == item.name else item.nodeid.removesuffix(item.name) + name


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


def _sums_up(config: pytest.Config) -> bool:
  return not hasattr(config, "workerinput") and not config.option.collectonly


def _shard(config: pytest.Config) -> str:
  options = vars(config.option)
  for index, total in _SHARD_OPTIONS.items():
    if (options.get(total) or 0) > 1:
      return f"{options.get(index)}/{options[total]}"
  return runs.bazels_shard()
