"""pytest's --smem flags.

Every pytest of any release loads this file, so it is idle unless asked.
"""

import argparse
from collections.abc import Generator
import contextlib
import gc
import pathlib
from typing import Any

import pytest

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import settings as settings_lib
from jax_smem_util._src.common import text
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.display import summary
from jax_smem_util._src.gate import verdict
from jax_smem_util._src.runners import mailbox
from jax_smem_util._src.simulation import activation
from jax_smem_util._src.simulation import runs

# Where other plugins keep their number of shards.
_SHARD_COUNTS = ("num_shards", "splits", "test-group-count")
_SHRINK = "smem_shrink"
_RUNNER = "jax_smem_util.runner"


def pytest_addoption(parser: Any) -> None:
  add = parser.getgroup("jax_smem_util", "GPU shared memory").addoption
  settings_lib.add_flags_of_one_run(add, "--smem-")
  # How the `check` command hears from the runs that it starts.
  add("--smem-mailbox", type=pathlib.Path, help=argparse.SUPPRESS)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: Any
) -> Generator[None, None, None]:
  """Starts before a conftest.py can ask JAX, or pytest-cov can name a file."""
  _start(early_config, early_config.known_args_namespace)
  yield


def pytest_configure(config: Any) -> None:
  _start(config, config.option)  # In case a conftest.py loaded this plugin.


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: Any) -> Generator[None, None, None]:
  """Keeps a shrink in sight, as pytest hides a passing test's logs."""
  def listen(outcome: outcomes.Outcome) -> None:
    if outcome.after:
      item.user_properties.append((_SHRINK, outcome.reason))

  stop_listening = outcomes.add_listener(listen)
  yield
  stop_listening()


def pytest_terminal_summary(terminalreporter: Any, config: Any) -> None:
  if config.pluginmanager.has_plugin(_RUNNER):  # Its summary has them.
    return
  lines = {text.plain(f"{report.nodeid}: {value}")
           for reports in terminalreporter.stats.values() for report in reports
           for name, value in getattr(report, "user_properties", ())
           if name == _SHRINK}
  if lines:
    terminalreporter.section("shared memory")
    terminalreporter.write_line("\n".join(sorted(lines)))


def _start(config: Any, options: argparse.Namespace) -> None:
  if config.pluginmanager.has_plugin(_RUNNER):
    return
  # Those of the `run` command count too, if its file calls pytest.
  flags = vars(runs.current().settings) | {"device": None}
  for name, value in vars(options).items():
    if name.startswith("smem_") and value not in (None, False):
      flags[name.removeprefix("smem_")] = value
    elif name in _SHARD_COUNTS and isinstance(value, int) and value > 1:
      flags["is_shard"] = True
  stack = contextlib.ExitStack()
  config.add_cleanup(stack.close)
  try:
    settings = settings_lib.read(flags, "--smem-")
    if not (settings.device or settings.report):
      return
    if int(pytest.__version__.partition(".")[0]) < 8:
      raise errors.InputError("jax_smem_util needs pytest 8 or later for this.")
    # Late, as these need pytest 8.
    from jax_smem_util._src.runners import pytest_asserts
    from jax_smem_util._src.runners import pytest_files
    from jax_smem_util._src.runners import pytest_runner

    run = stack.enter_context(activation.running(settings))
    if run.gives_placeholders:
      config.pluginmanager.register(pytest_files.Files(config, options, run))
      stack.enter_context(pytest_asserts.rewriting_for(config))
  except (errors.InputError, OSError) as error:
    raise pytest.UsageError(str(error)) from None
  if options.smem_mailbox:  # The process is ours, and so is its collector.
    # JAX makes millions of objects and little garbage. To look through them
    # less often, and not at all at the end, speeds a warm check up.
    gc.set_threshold(50_000)
    config.add_cleanup(gc.freeze)
  runner = pytest_runner.Runner(run, options.smem_mailbox)
  config.pluginmanager.register(runner, _RUNNER)
  config.pluginmanager.register(_Ending(runner, settings))


class _Ending:
  """Sums a session up, and gives it the verdict's last line and exit status."""

  def __init__(self, runner: Any, settings: settings_lib.Settings):
    self._runner, self._settings = runner, settings
    self._verdict: verdict.Verdict | None = None

  @pytest.hookimpl(hookwrapper=True, tryfirst=True)
  def pytest_sessionfinish(self, session: Any) -> Generator[None, None, None]:
    config, gpu = session.config, self._settings.gpu
    if hasattr(config, "workerinput") or config.option.collectonly:
      yield
      return
    suite = self._runner.suite(session)
    if gpu and config.option.smem_mailbox:
      suite.compilers = mailbox.compilers(gpu)
      mailbox.leave(config.option.smem_mailbox, suite)
    else:
      self._verdict = verdict.Verdict(suite, self._settings)
    yield
    if gpu and self._verdict:
      # Any other status says more than ours. 6 is for too many warnings.
      if session.exitstatus in ((0, 1, 6) if self._verdict.status else (0, 1)):
        session.exitstatus = self._verdict.status
      if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        terminal.write_line(summary.last_line([self._verdict]), bold=True)

  def pytest_terminal_summary(self, terminalreporter: Any) -> None:
    if self._verdict and (lines := summary.of_run(self._verdict)):
      terminalreporter.section("shared memory")
      terminalreporter.write_line("\n".join(lines))
