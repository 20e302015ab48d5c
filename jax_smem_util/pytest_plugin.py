"""pytest's --smem-device and --smem-report. Idle unless asked."""

import contextlib
import os
import tempfile
from typing import Any
from unittest import mock

import pytest

from jax_smem_util._src.core import devices
from jax_smem_util._src.records import record
from jax_smem_util._src.records import report
from jax_smem_util._src.simulation import activation


def pytest_addoption(parser: pytest.Parser) -> None:
  group = parser.getgroup("jax_smem_util", "GPU shared memory")
  group.addoption(
      "--smem-device", metavar="GPU",
      help="Run as this GPU would, such as L4, MI250 or sm_89.")
  group.addoption(
      "--smem-report", metavar="FILE",
      help="Append each skip and shrink to this file, as JSON lines.")


def pytest_configure(config: pytest.Config) -> None:
  name, file = config.option.smem_device, config.option.smem_report
  if name is None and file is None and not any(
      map(os.environ.get, (devices.DEVICE_VARIABLE, record.REPORT_VARIABLE))):
    return
  stack = contextlib.ExitStack()
  config.add_cleanup(stack.close)
  try:
    # The variables reach xdist's workers, and processes that tests start.
    if name is not None:
      device = devices.get_device(name)
      if cause := activation.why_unchecked(device):
        raise ValueError(f"--smem-device={name} cannot check kernels. {cause}")
      stack.callback(activation.start)  # Last, with the variable restored.
      stack.enter_context(
          mock.patch.dict(os.environ, {devices.DEVICE_VARIABLE: name}))
      activation.start()
    if not file and not record.path():
      folder = stack.enter_context(tempfile.TemporaryDirectory())
      file = os.path.join(folder, "smem_report.jsonl")
    if file:
      stack.enter_context(
          mock.patch.dict(os.environ, {record.REPORT_VARIABLE: file}))
    record.start()
  except (ValueError, OSError) as error:
    raise pytest.UsageError(str(error)) from None
  config.pluginmanager.register(_Summary())


class _Summary:
  """Shows what this run added to the record."""

  def __init__(self) -> None:
    self._file = record.path()
    self._start = len(self._read())

  def _read(self) -> bytes:
    is_file = self._file and self._file.is_file()
    return self._file.read_bytes() if self._file and is_file else b""

  @pytest.hookimpl(wrapper=True)
  def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Any:
    result = yield
    if result.skipped and call.excinfo and not hasattr(result, "wasxfail"):
      record.note_skip(call.excinfo.value)
    return result

  def pytest_terminal_summary(self, terminalreporter: Any) -> None:
    summary = report.Report()
    if added := self._read()[self._start:]:
      summary.read(str(self._file), added)
    terminalreporter.section("shared memory")
    for line in [summary.text(), *summary.problems]:
      terminalreporter.write_line(line)
    device = devices.process_device()
    if device and (cause := activation.why_unchecked(device)):
      terminalreporter.write_line(f"Kernels went unchecked. {cause}")
