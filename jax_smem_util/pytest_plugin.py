"""pytest's --smem flags. Idle unless asked."""

import contextlib
import os
import tempfile
from typing import Any

import pytest

from jax_smem_util._src.core import devices
from jax_smem_util._src.records import record
from jax_smem_util._src.simulation import ledger
from jax_smem_util._src.simulation import options
from jax_smem_util._src.simulation import pytest_runner

_IS_STARTED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
  add = parser.getgroup("jax_smem_util", "GPU shared memory").addoption
  add("--smem-device", metavar="GPU",
      help="Run as this GPU would, such as L4, MI250 or sm_89.")
  add("--smem-check-only", action="store_true",
      help="Check every kernel against that GPU, and run none.")
  add("--smem-kernels", metavar="FILE",
      help="List each test's kernels in this file, as JSON lines.")
  add("--smem-report", metavar="FILE",
      help="Append each skip and shrink to this file, as JSON lines.")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
  # Before any conftest.py can ask JAX for its device.
  _start(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
  _start(config, config.option)  # In case a conftest.py loaded this plugin.


def _start(config: pytest.Config, flags: Any) -> None:
  check_only = flags.smem_check_only or ledger.run.check_only
  kernels = flags.smem_kernels or ledger.run.kernel_file
  device, file = flags.smem_device, flags.smem_report
  if _IS_STARTED in config.stash or device is None and not any((
      file, check_only, kernels,
      *map(os.environ.get, (devices.DEVICE_VARIABLE, record.REPORT_VARIABLE)))):
    return
  config.stash[_IS_STARTED] = True
  stack = contextlib.ExitStack()
  config.add_cleanup(stack.close)
  if not file and not record.path():
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    file = os.path.join(folder, "smem_report.jsonl")
  try:
    stack.enter_context(
        options.applied("--smem-", device, file, check_only, kernels))
  except (ValueError, OSError) as error:
    raise pytest.UsageError(str(error)) from None
  config.pluginmanager.register(pytest_runner.Plugin())
