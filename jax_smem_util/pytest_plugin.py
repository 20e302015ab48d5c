"""pytest's --smem flags. Idle unless asked."""

import argparse
import contextlib
import os
import pathlib
import tempfile

import pytest

from jax_smem_util._src import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.records import record
from jax_smem_util._src.simulation import activation
from jax_smem_util._src.simulation import pytest_runner
from jax_smem_util._src.simulation import runs

_IS_STARTED = pytest.StashKey[bool]()


def pytest_addoption(
    parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager
) -> None:
  if not pluginmanager.has_plugin("cacheprovider"):
    parser.addini("cache_dir", "Unused. The `check` command always sets it.")
  add = parser.getgroup("jax_smem_util", "GPU shared memory").addoption
  add("--smem-device", metavar="GPU",
      help="Run as this GPU would, such as L4, MI250 or sm_89.")
  add("--smem-check-only", action="store_true",
      help="Check every kernel against that GPU, and run none.")
  add("--smem-strict", action="store_true",
      help="Fail the run on any gap: anything that was not checked.")
  add("--smem-device-count", type=activation.positive_count, metavar="N",
      help="Simulate this many of that GPU.")
  add("--smem-report", metavar="FILE",
      help="Append each skip and shrink to this file, as JSON lines.")
  # How the `check` command hears from the runs that it starts.
  add("--smem-results", type=pathlib.Path, help=argparse.SUPPRESS)
  # "I/N" has the I-th of N scouts fill the cache, from the last test back.
  add("--smem-scout", help=argparse.SUPPRESS)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
  # Before any conftest.py can ask JAX for its device.
  _start(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
  _start(config, config.option)  # In case a conftest.py loaded this plugin.


def pytest_collection_finish(session: pytest.Session) -> None:
  if share := session.config.option.smem_scout:
    index, count = map(int, share.split("/"))
    session.items = session.items[::-1][index::count]


def _start(config: pytest.Config, flags: argparse.Namespace) -> None:
  outer = runs.current()  # The `run` command's, if its file calls pytest.
  run = runs.Run(
      check_only=flags.smem_check_only or outer.check_only,
      strict=flags.smem_strict or outer.strict,
      device_count=flags.smem_device_count or outer.device_count,
      results_file=flags.smem_results)
  report = flags.smem_report
  is_asked_for = (
      flags.smem_device is not None, run.check_only, run.strict,
      run.device_count, report,
      os.environ.get(devices.DEVICE_VARIABLE),
      os.environ.get(record.REPORT_VARIABLE))
  if _IS_STARTED in config.stash or not any(is_asked_for):
    return
  config.stash[_IS_STARTED] = True
  stack = contextlib.ExitStack()
  config.add_cleanup(stack.close)
  if not report and not record.path():
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    report = os.path.join(folder, "smem_report.jsonl")
  try:
    stack.enter_context(
        activation.applied(run, "--smem-", flags.smem_device, report))
  except (errors.InputError, OSError) as error:
    raise pytest.UsageError(str(error)) from None
  config.pluginmanager.register(pytest_runner.PytestPlugin(run))
