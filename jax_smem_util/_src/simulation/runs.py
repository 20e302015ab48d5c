"""A run: its settings and its results so far. This file imports no JAX."""

from collections.abc import Iterator
import contextlib
import dataclasses
import threading
from typing import NoReturn

from jax_smem_util._src.common import patching
from jax_smem_util._src.common import settings as settings_lib
from jax_smem_util._src.core import blocks
from jax_smem_util._src.core import chains
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.core import overflows
from jax_smem_util._src.results import record
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import loose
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
  tests: dict[str, results.Result] = dataclasses.field(default_factory=dict)
  outside: usages.Usage = dataclasses.field(default_factory=usages.Usage)
  is_replaced: bool = False  # Whether a run inside it gives the verdict.
  has_failed_a_gap: bool = False  # Whether the runner shows one as a failure.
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
  def is_importing(self) -> bool:
    """Whether the running code is outside any test, and is no script."""
    return self.usage is self.outside and not self.is_script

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

  def settle_outside(self, is_suite: bool = True) -> results.Result:
    """Returns what the code outside any test has shown so far."""
    outside = self.outside
    if is_suite and outside.values.whole.reads:  # `run` was given a test file.
      outside.note_gap(results.GapKind.READ_ON_IMPORT, loose.NOT_SIZED,
                       where=outside.values.whole.read_at)
    outside.values.settle()
    failure = outside.caught_failure(self.settings.gpu)
    outside.result.failure = outside.result.failure or failure
    return outside.result

  def suite(self, status: int = 0, program: str = "") -> results.Suite:
    """Returns the results, given how the `program` that ran them ended."""
    script = "" if self.tests else program
    tests = {results.OUTSIDE: self.settle_outside(not script)} | self.tests
    is_explained = self.has_failed_a_gap or any(
        result.failure for result in tests.values())
    if status and not is_explained:
      self.outside.result.failure = results.Failure(
          "SystemExit", f"the run ended with status {status}")
    kind = self.settings.device.kind if self.settings.device else ""
    return results.Suite(kind, tests, script=script)

  def gaps_for_xml(self) -> str:
    """Words the gaps that fail the run, for a runner that is writing XML.

    A tool that reads only that file would otherwise show nothing but skips.
    """
    if self.settings.allow_gaps and not self.settings.strict:
      return ""
    gaps = [*self.settle_outside().gaps, *self.usage.result.gaps]
    gaps = [gap for gap in gaps if gap not in self.usage.gaps_in_xml]
    self.usage.gaps_in_xml += gaps
    self.has_failed_a_gap |= bool(gaps)
    return "\n".join(f"A kernel could hide in a gap: {gap}" for gap in gaps)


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
  # A skip excuses every overflow so far, and a shrink only those that it met.
  usage.refusals = {
      error: finding for error, finding in usage.refusals.items()
      if not outcomes.is_dealt_with(error)
      and (outcome.after or not finding.is_overflow)}
  if outcome.after or outcome.one_example:
    usage.result.fallback = usage.result.fallback or results.Fallback.SHRUNK
    if outcome.before and outcome.after:
      usage.result.shrink = (f"{blocks.format_blocks(outcome.before)} to"
                             f" {blocks.format_blocks(outcome.after)}")
  else:
    usage.result.fallback = results.Fallback.SKIPPED


def note_skip(skip: BaseException | None) -> None:
  """Hears of a skip. One that follows an overflow is for shared memory."""
  usage = current().usage
  usage.note_end(skip, current().settings.gpu)
  if skip is not None:
    usage.values.note_early_end(skip)
  usage.values.settle()
  chain = chains.walk(skip, chains.CONTEXT)
  if any(isinstance(link, outcomes.Skipped) for link in chain):
    chain = []  # A decorator has announced it.
  for error in [*chain, *usage.refusals]:
    if overflows.parse_smem_error(error):
      device = devices.get_device()
      need = outcomes.Need.of(error, device)
      assert need
      outcomes.announce(outcomes.Outcome(device, need.explain(device), need))
      return


def note_expected_failure(error: BaseException) -> None:
  """Records a gap if zeros ended a test that is marked as expected to fail.

  The mark accepts the test's own failure. It does not accept that later kernels
  went unchecked.
  """
  usage = current().usage
  usage.note_end(error, current().settings.gpu)
  if not usage.reason_to_skip(error):
    usage.values.note_early_end(error)


def note_refused_write(error: OSError) -> None:
  usage = current().usage
  usage.refused_write = usage.refused_write or error


def cannot_run(reason: str) -> NoReturn:
  """Skips the running test, which only a real GPU can run."""
  __tracebackhide__ = True
  current().usage.note_gap(results.GapKind.NEEDS_A_GPU, reason)
  outcomes.skip(
      outcomes.Outcome(devices.get_device(), reason), every_example=True)
