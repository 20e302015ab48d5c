"""The one judge of a run, whichever way it was started."""

from collections.abc import Iterable
import dataclasses
import enum
import functools

from jax_smem_util._src.common import settings as settings_lib
from jax_smem_util._src.gate import changes
from jax_smem_util._src.gate import entries
from jax_smem_util._src.results import results


class Cause(enum.Enum):
  """Why a run ends as it does. Of those that apply, the first counts."""

  TROUBLE = enum.auto()  # The run or a compiler did not finish.
  TOO_SHALLOW = enum.auto()  # The baseline went to machine code, and we cannot.
  PART_OF_FORMAT_1 = enum.auto()  # That format can judge only a whole suite.
  WOULD_NOT_LAUNCH = enum.auto()  # A script's kernel.
  DIFFERENCE = enum.auto()
  FAILURE = enum.auto()
  GAP = enum.auto()
  NOT_STRICT = enum.auto()
  SCRIPT_FAILED = enum.auto()
  NO_KERNEL = enum.auto()
  NO_KERNEL_NEEDED = enum.auto()
  NOTHING_RUNS = enum.auto()  # Its tests reach kernels only on other GPUs.
  FITS = enum.auto()


_PASSING = (Cause.NO_KERNEL_NEEDED, Cause.NOTHING_RUNS, Cause.FITS)
_FAILING = (Cause.WOULD_NOT_LAUNCH, Cause.DIFFERENCE, Cause.FAILURE, Cause.GAP,
            Cause.NOT_STRICT)


@dataclasses.dataclass(frozen=True)
class Verdict:
  """What one GPU's run amounts to. It depends on its fields alone."""

  suite: results.Suite
  settings: settings_lib.Settings
  comparison: changes.Comparison | None = None  # With the baseline.
  runs_elsewhere: bool = False  # Whether kernels run on some other GPU.

  @property
  def status(self) -> int:
    """The exit status: 0 for a pass, 1 for a failure and 2 for no verdict."""
    if self.cause in _PASSING:
      return 0
    return 1 if self.cause in _FAILING else 2

  @functools.cached_property
  def cause(self) -> Cause:
    suite, settings = self.suite, self.settings
    if suite.trouble or any(result.no_verdict
                            for result in suite.tests.values()):
      return Cause.TROUBLE
    if self.comparison and (cause := _cannot_compare(self.comparison, suite)):
      return cause
    if suite.script and any(finding.cause
                            for finding in suite.tests_by_finding):
      return Cause.WOULD_NOT_LAUNCH
    if not settings.update and (cause := self._fault()):
      return cause
    if suite.script and self.failures:
      return Cause.SCRIPT_FAILED
    if suite.tests_by_finding:
      return Cause.FITS
    if self.runs_elsewhere:
      return Cause.NOTHING_RUNS
    needs_a_kernel = settings.check_only or settings.strict or suite.script
    if needs_a_kernel and not settings.is_shard:
      return Cause.NO_KERNEL
    return Cause.NO_KERNEL_NEEDED

  def _fault(self) -> Cause | None:
    if self.differences or self.settings.locked and self.left_out:
      return Cause.DIFFERENCE
    if self.failures and not self.suite.script:
      return Cause.FAILURE
    if self.gaps:
      return Cause.GAP
    # A test that ends at a kernel never reaches its later ones.
    is_cut = any(result.failure and result.failure.finding
                 for result in self.suite.tests.values())
    if self.settings.strict and (self.suite.unassembled or is_cut):
      return Cause.NOT_STRICT
    return None

  @functools.cached_property
  def differences(self) -> list[changes.Difference]:
    """The differences that fail the run, or that an update writes."""
    if not self.comparison:
      return []
    if self.settings.locked or self.settings.update:
      return self.comparison.changed + self.comparison.new
    return [change for change in self.comparison.changed
            if not change.is_only_bytes]

  @property
  def resized(self) -> list[changes.Difference]:
    """The differences of bytes alone, which are shown and fail nothing."""
    if not self.comparison or self.settings.locked or self.settings.update:
      return []
    return [change for change in self.comparison.changed
            if change.is_only_bytes]

  @property
  def new_overflows(self) -> list[results.Finding]:
    """The overflows that no baseline accepts."""
    found = [finding for result in self.not_in_baseline.values()
             for finding in result.findings]
    found += [entry.finding for difference in self.differences
              for entry in difference.added if entry.finding]
    return [finding for finding in found
            if finding.is_overflow and finding.device == self.suite.device]

  @property
  def left_out(self) -> list[str]:
    return self.comparison.left_out if self.comparison else []

  @functools.cached_property
  def not_in_baseline(self) -> dict[str, results.Result]:
    """The tests that have no lines in the baseline."""
    held = self.comparison.held if self.comparison else ()
    return {test: result for test, result in sorted(self.suite.tests.items())
            if test not in held}

  @property
  def failures(self) -> dict[str, results.Failure]:
    return {test: result.failure
            for test, result in self.not_in_baseline.items() if result.failure}

  @property
  def gaps(self) -> list[tuple[str, results.Gap]]:
    """The gaps that are not accepted, each with its test."""
    tests = {} if self.settings.allow_gaps else self.not_in_baseline
    if self.settings.strict:
      tests = dict(sorted(self.suite.tests.items()))
    return [(test, gap) for test in tests for gap in tests[test].gaps]


def status(verdicts: Iterable[Verdict]) -> int:
  """A failure on one GPU outranks no verdict on another."""
  statuses = {verdict.status for verdict in verdicts}
  return 1 if 1 in statuses else max(statuses)


def _cannot_compare(
    comparison: changes.Comparison, suite: results.Suite
) -> Cause | None:
  if "ptxas" in comparison.old.compilers.keys() - suite.compilers.keys():
    return Cause.TOO_SHALLOW
  only_lacks = any(not entries.without(difference.added, difference.removed)
                   for difference in comparison.changed)
  is_a_part = any(test not in suite.tests for test, _ in suite.collected)
  if comparison.old.from_format == 1 and only_lacks and is_a_part:
    return Cause.PART_OF_FORMAT_1
  return None
