"""Keeps the files of pytest and its plugins from upsetting a read-only run."""

import argparse
from collections.abc import Callable, Generator
import functools
import os
import pathlib
import shutil
import tempfile
from typing import Any

import pytest

from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import sandbox

# The hooks in which plugins open and write their reports.
_REPORTING_HOOKS = (
    "configure", "sessionstart", "report_header", "collectreport",
    "collection_finish", "runtest_logstart", "runtest_logreport",
    "runtest_logfinish", "warning_recorded", "terminal_summary",
    "sessionfinish", "unconfigure")


class Files:
  """A plugin that makes the process read-only as soon as it is made."""

  def __init__(
      self, config: pytest.Config, options: argparse.Namespace,
      run: runs.Run,
  ):
    self._run = run
    writable = list(run.settings.writable)
    if options.basetemp:
      os.makedirs(options.basetemp, exist_ok=True)
      writable.append(pathlib.Path(options.basetemp))
    # The `check` command writes no report of pytest's.
    xml = None if options.smem_mailbox else getattr(options, "xmlpath", None)
    xml = xml and os.path.expanduser(os.path.expandvars(xml))
    tests = [word.partition("::")[0] for word in options.file_or_dir]
    sandbox.start(writable, [run.settings.report, xml],
                  [*tests, config.rootpath], runs.note_refused_write)

  @pytest.hookimpl(tryfirst=True)
  def pytest_configure(self, config: pytest.Config) -> None:
    options = config.option
    if options.smem_mailbox:
      options.xmlpath = None
    # pytest removes this folder and makes it anew, which changes its parent.
    if options.basetemp and not hasattr(config, "workerinput"):
      options.basetemp = os.path.join(options.basetemp, "run")
    if hasattr(options, "log_file"):
      log = options.log_file or config.getini("log_file")
      if log and not sandbox.allows(log):
        options.log_file = os.devnull
    if config.pluginmanager.has_plugin("cacheprovider"):
      _use_a_copy_of_the_cache(config)

  def pytest_plugin_registered(self, plugin: object, manager: Any) -> None:
    for caller in manager.get_hookcallers(plugin) or ():
      if caller.name.removeprefix("pytest_") in _REPORTING_HOOKS:
        for hook in caller.get_hookimpls():
          if hook.plugin is plugin and not (hook.wrapper or hook.hookwrapper):
            hook.function = functools.partial(self._tolerate, hook.function)

  @pytest.hookimpl(wrapper=True, tryfirst=True)
  def pytest_runtestloop(self) -> Generator[None, Any, Any]:
    """Lets the session end as usual if a report, such as coverage's, cannot.

    If that has cut the tests short, the runner sees that some never ended.
    """
    try:
      return (yield)
    except sandbox.ReadOnlyError as error:
      self._note_stopped("pytest_runtestloop of a plugin", error)
      return True

  def _tolerate(self, function: Callable[..., Any], *args: Any) -> Any:
    __tracebackhide__ = True
    try:
      return function(*args)
    except sandbox.ReadOnlyError as error:
      self._note_stopped(f"{function.__name__} of {function.__module__}", error)
      return None

  def _note_stopped(self, hook: str, error: sandbox.ReadOnlyError) -> None:
    self._run.tracker.refused_write = None  # A report is no part of a test.
    self._run.outside.result.add(results.Result(
        guesses=[f"The hook {hook} was stopped. {error.strerror}"]))


def _use_a_copy_of_the_cache(config: Any) -> None:
  """Lets plugins write to pytest's cache, and `--last-failed` still read it."""
  name = os.path.expandvars(os.path.expanduser(config.getini("cache_dir")))
  folder = config.rootpath / name
  if sandbox.allows(folder):
    return
  copy = tempfile.TemporaryDirectory()
  config.add_cleanup(copy.cleanup)
  if folder.is_dir():
    shutil.copytree(folder, copy.name, dirs_exist_ok=True)
  config._inicache["cache_dir"] = copy.name
  if hasattr(config, "cache"):  # A conftest.py has loaded our plugin late.
    config.cache._cachedir = pathlib.Path(copy.name)
