"""Follows pytest's tests, and adds to its closing summary."""

from collections.abc import Generator
from typing import Any

import pytest

from jax_smem_util._src.core import devices
from jax_smem_util._src.records import record
from jax_smem_util._src.records import report
from jax_smem_util._src.simulation import ledger
from jax_smem_util._src.simulation import summary

Hook = Generator[None, Any, Any]
# Where other plugins keep their number of shards.
_SHARD_OPTIONS = ("num_shards", "splits", "test-group-count")


class Plugin:
  """Registered only for a run that simulates a GPU or keeps a record."""

  def __init__(self) -> None:
    self._device = devices.process_device()
    self._file = record.path()
    self._start = len(self._read_record())
    self._fixtures: dict[str, ledger.Usage] = {}
    self._lines: list[str] = []

  def _read_record(self) -> bytes:
    is_file = self._file and self._file.is_file()
    return self._file.read_bytes() if self._file and is_file else b""

  @pytest.hookimpl(wrapper=True)
  def pytest_runtest_protocol(self) -> Hook:
    with ledger.tracking():
      return (yield)

  @pytest.hookimpl(wrapper=True)
  def pytest_fixture_setup(self, fixturedef: Any) -> Hook:
    if fixturedef.scope == "function":
      return (yield)
    # It runs for whichever test comes first, but counts for all that use it.
    with ledger.tracking() as self._fixtures[fixturedef.argname]:
      return (yield)

  @pytest.hookimpl(wrapper=True, trylast=True)
  def pytest_runtest_makereport(self, item: Any, call: Any) -> Hook:
    result, usage = (yield), ledger.current()
    error = call.excinfo.value if call.excinfo else None
    if call.when == "setup":
      for name in self._fixtures.keys() & getattr(item, "fixturenames", ()):
        usage.inherit(self._fixtures[name])
        usage.kernels |= self._fixtures[name].kernels
    if call.when == "teardown":
      result.smem_usage = usage.as_json()
      result.smem_outside = ledger.run.outside.as_json()
    elif result.skipped:
      record.note_skip(error)
    elif result.failed or call.when == "call":
      # That is unittest's expectedFailure, whose comparison was passed over.
      was_muted = str(error).startswith("Unexpected success")
      if reason := usage.excuse(None if was_muted else error):
        result.outcome = "skipped"
        result.longrepr = (str(item.path), (item.location[1] or 0) + 1, reason)
    return result

  def pytest_runtest_logreport(self, report: Any) -> None:
    if hasattr(report, "smem_usage"):
      ledger.run.tests[report.nodeid] = report.smem_usage
      ledger.run.outside.add_kernels(report.smem_outside["kernels"])

  def pytest_sessionfinish(self, session: pytest.Session) -> None:
    options = vars(session.config.option)
    if hasattr(session.config, "workerinput") or options["collectonly"] or not (
        self._device and self._device.is_gpu):
      return
    is_shard = any((options.get(name) or 0) > 1 for name in _SHARD_OPTIONS)
    self._lines, failed = summary.finish(ledger.run, self._device, is_shard)
    if failed and not session.exitstatus:
      session.exitstatus = pytest.ExitCode.TESTS_FAILED

  def pytest_terminal_summary(self, terminalreporter: Any) -> None:
    added, lines = self._read_record()[self._start:], []
    if added or not self._lines:
      lost = report.Report()
      if added:
        lost.read(str(self._file), added)
      lines = [lost.text(), *lost.problems]
    terminalreporter.section("shared memory")
    for line in lines + self._lines:
      is_warning = line.startswith("WARNING")
      terminalreporter.write_line(line, red=is_warning, bold=is_warning)
