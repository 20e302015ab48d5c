"""A run: its settings and its results so far. This file imports no JAX."""

from collections.abc import Iterator
import contextlib
import dataclasses
import threading
from typing import NoReturn

from jax_smem_util._src.common import settings as settings_lib
from jax_smem_util._src.core import blocks
from jax_smem_util._src.core import chains
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.core import overflows
from jax_smem_util._src.jax_bridge import patching
from jax_smem_util._src.results import record
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import usages


class _Thread(threading.local):
  usage: usages.Usage | None = None


@dataclasses.dataclass(eq=False)
class Run:
  """Made by an entrance."""

  settings: settings_lib.Settings = settings_lib.Settings()
  # Only pytest's plugin and `run` can keep a test that had one from passing.
  gives_placeholders: bool = False
  is_script: bool = False  # Whether the code outside tests may be a program.
  # Those that its runner gives to tests.
  temporary_folders: list[str] = dataclasses.field(default_factory=list)
  tests: dict[str, results.Result] = dataclasses.field(default_factory=dict)
  outside: usages.Usage = dataclasses.field(default_factory=usages.Usage)
  is_replaced: bool = False  # Whether a run inside it gives the verdict.
  _open: list[usages.Usage] = dataclasses.field(default_factory=list)
  _thread: _Thread = dataclasses.field(default_factory=_Thread)

  @property
  def usage(self) -> usages.Usage:
    """The running test's. A thread that runs none works for the latest."""
    if self._thread.usage:
      return self._thread.usage
    return self._open[-1] if self._open else self.outside

  @property
  def is_in_test(self) -> bool:
    return self._thread.usage is not None

  @property
  def is_in_script(self) -> bool:
    return self.is_script and self.usage is self.outside

  @property
  def is_idle(self) -> bool:
    result = self.outside.result
    return not (
        self.tests or result.findings or result.gaps or result.no_verdict)

  @contextlib.contextmanager
  def tracking(self, usage: usages.Usage) -> Iterator[usages.Usage]:
    """Has `usage` hear of all that the code inside does."""
    self._open.append(usage)
    try:
      with patching.setting(self._thread, "usage", usage):
        yield usage
    finally:
      self._open = [other for other in self._open if other is not usage]

  def add_result(self, test: str, result: results.Result) -> None:
    self.tests.setdefault(test, results.Result()).add(result)

  def suite(self, status: int = 0, program: str = "") -> results.Suite:
    """Returns the results, given how the `program` that ran them ended."""
    tests = {results.OUTSIDE: self.outside.result} | self.tests
    if status and not any(result.failure for result in tests.values()):
      self.outside.result.failure = results.Failure(
          "SystemExit", f"the run ended with status {status}")
    kind = self.settings.device.kind if self.settings.device else ""
    return results.Suite(kind, tests, script="" if self.tests else program)


_runs = [Run()]


def current() -> Run:
  """For JAX's hooks and the core's listeners, which can be passed nothing."""
  return _runs[-1]


@contextlib.contextmanager
def entered(run: Run) -> Iterator[None]:
  current().is_replaced = True
  _runs.append(run)
  try:
    yield
  finally:
    _runs.remove(run)


def note_outcome(outcome: outcomes.Outcome) -> None:
  """Hears of a skip or a shrink."""
  settings, usage = current().settings, current().usage
  if settings.device or settings.report:
    usage.result.recorded.append(record.line_of(outcome))
  if settings.report:
    record.append(settings.report, usage.result.recorded[-1])
  if outcome.need is None and not outcome.after:
    return
  if outcome.after or outcome.one_example:
    usage.result.fallback = usage.result.fallback or results.Fallback.SHRUNK
    usage.refusals.clear()
    if outcome.before and outcome.after:
      usage.result.shrink = (f"{blocks.format_blocks(outcome.before)} to"
                             f" {blocks.format_blocks(outcome.after)}")
  else:
    usage.result.fallback = results.Fallback.SKIPPED


def note_skip(skip: BaseException | None) -> None:
  """Hears of a test's own skip, which counts if it came of an overflow."""
  current().usage.note_end(skip, current().settings.gpu)
  for link in chains.walk(skip, chains.CONTEXT):
    if isinstance(link, outcomes.Skipped):  # It has been announced.
      return
    if overflows.parse_smem_error(link):
      device = devices.get_device()
      need = outcomes.Need.of(link, device)
      assert need
      outcomes.announce(outcomes.Outcome(device, need.explain(device), need))
      return


def note_expected_failure(error: BaseException) -> None:
  current().usage.note_end(error, current().settings.gpu)
  current().usage.note_expected_failure(error)


def stop(kind: results.GapKind, detail: str = "") -> NoReturn:
  """Ends the running test or script, which leaves a gap."""
  __tracebackhide__ = True
  current().usage.note_gap(kind, detail)
  if current().is_in_script:
    raise usages.Stopped(kind.value)
  raise outcomes.Skipped(kind.value)


def cannot_run(reason: str) -> NoReturn:
  """Skips the running test, which only a real GPU can run."""
  __tracebackhide__ = True
  current().usage.note_gap(results.GapKind.NEEDS_A_GPU, reason)
  outcomes.skip(
      outcomes.Outcome(devices.get_device(), reason), every_example=True)
