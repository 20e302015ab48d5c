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
from jax_smem_util._src.simulation import trackers


class _Thread(threading.local):
  tracker: trackers.Tracker | None = None


@dataclasses.dataclass(eq=False)
class Run:
  """The settings and results of one run, such as a session of pytest."""

  settings: settings_lib.Settings = settings_lib.Settings()
  # Only under pytest's plugin and `run`, which keep such a test from passing.
  gives_placeholders: bool = False
  is_script: bool = False  # Whether the code outside tests may be a program.
  tests: dict[str, results.Result] = dataclasses.field(default_factory=dict)
  outside: trackers.Tracker = dataclasses.field(
      default_factory=trackers.Tracker)
  is_replaced: bool = False  # Whether a run inside it gives the verdict.
  has_failed_a_gap: bool = False  # Whether the runner shows one as a failure.
  _open: list[trackers.Tracker] = dataclasses.field(default_factory=list)
  _thread: _Thread = dataclasses.field(default_factory=_Thread)

  @property
  def tracker(self) -> trackers.Tracker:
    """The running test's tracker. Other threads get the latest test's."""
    if self._thread.tracker:
      return self._thread.tracker
    return self._open[-1] if self._open else self.outside

  @property
  def is_in_test(self) -> bool:
    return self._thread.tracker is not None

  @property
  def is_importing(self) -> bool:
    """Whether the running code is outside any test, and is no script."""
    return self.tracker is self.outside and not self.is_script

  @property
  def is_idle(self) -> bool:
    """Whether it has met no test, no kernel and no gap."""
    result = self.outside.result
    return not (
        self.tests or result.findings or result.gaps or result.no_verdict)

  @contextlib.contextmanager
  def tracking(self, tracker: trackers.Tracker) -> Iterator[trackers.Tracker]:
    """Has `tracker` hear of all that the code inside does."""
    self._open.append(tracker)
    try:
      with patching.setting(self._thread, "tracker", tracker):
        yield tracker
    finally:
      self._open = [other for other in self._open if other is not tracker]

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
    gaps = [*self.settle_outside().gaps, *self.tracker.result.gaps]
    gaps = [gap for gap in gaps if gap not in self.tracker.gaps_in_xml]
    self.tracker.gaps_in_xml += gaps
    self.has_failed_a_gap |= bool(gaps)
    return "\n".join(f"A kernel could hide in a gap: {gap}" for gap in gaps)


_runs = [Run()]


def current() -> Run:
  """Returns the innermost run, for hooks that cannot be handed it."""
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
  settings, tracker = current().settings, current().tracker
  if settings.device or settings.report:
    tracker.result.recorded.append(record.line_of(outcome))
  if settings.report:
    record.append(settings.report, tracker.result.recorded[-1])
  if outcome.need is None and not outcome.after:
    return
  # A skip excuses every overflow so far, and a shrink only those that it met.
  tracker.refusals = {
      error: finding for error, finding in tracker.refusals.items()
      if not outcomes.is_dealt_with(error)
      and (outcome.after or not finding.is_overflow)}
  if outcome.after or outcome.one_example:
    tracker.result.fallback = tracker.result.fallback or results.Fallback.SHRUNK
    if outcome.before and outcome.after:
      tracker.result.shrink = (f"{blocks.format_blocks(outcome.before)} to"
                               f" {blocks.format_blocks(outcome.after)}")
  else:
    tracker.result.fallback = results.Fallback.SKIPPED


def note_skip(skip: BaseException | None) -> None:
  """Hears of a skip. One that follows an overflow is for shared memory."""
  tracker = current().tracker
  tracker.note_end(skip, current().settings.gpu)
  if skip is not None:
    tracker.values.note_early_end(skip)
  tracker.values.settle()
  chain = chains.walk(skip, chains.CONTEXT)
  if any(isinstance(link, outcomes.Skipped) for link in chain):
    chain = []  # A decorator has announced it.
  for error in [*chain, *tracker.refusals]:
    if overflows.parse_smem_error(error):
      device = devices.get_device()
      need = outcomes.Need.of(error, device)
      assert need
      outcomes.announce(outcomes.Outcome(device, need.explain(), need))
      return


def note_expected_failure(error: BaseException) -> None:
  """Records a gap if zeros ended a test that is marked as expected to fail.

  The mark accepts the test's own failure. It does not accept that later kernels
  went unchecked.
  """
  tracker = current().tracker
  tracker.note_end(error, current().settings.gpu)
  if not tracker.reason_to_skip(error):
    tracker.values.note_early_end(error)


def note_refused_write(error: OSError) -> None:
  tracker = current().tracker
  tracker.refused_write = tracker.refused_write or error


def cannot_run(reason: str) -> NoReturn:
  """Skips the running test, which only a real GPU can run."""
  __tracebackhide__ = True
  current().tracker.note_gap(results.GapKind.NEEDS_A_GPU, reason)
  outcomes.skip(
      outcomes.Outcome(devices.get_device(), reason), every_example=True)
