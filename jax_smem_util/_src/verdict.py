"""The one judge of a run, whichever way it was started."""

from collections.abc import Iterable, Sequence
import dataclasses
import enum

from jax_smem_util._src import settings as settings_lib
from jax_smem_util._src.gate import changes
from jax_smem_util._src.results import results


class Cause(enum.Enum):
  """Why a run ends as it does. Of those that apply, the first counts."""

  TROUBLE = enum.auto()  # The run or a compiler did not finish.
  WOULD_NOT_LAUNCH = enum.auto()  # A script's kernel.
  DIFFERENCE = enum.auto()  # From the baseline.
  FAILURE = enum.auto()
  GAP = enum.auto()
  SCRIPT_FAILED = enum.auto()
  NO_KERNEL = enum.auto()
  NO_KERNEL_NEEDED = enum.auto()
  FITS = enum.auto()


_STATUS = {
    Cause.TROUBLE: 2, Cause.WOULD_NOT_LAUNCH: 1, Cause.SCRIPT_FAILED: 2,
    Cause.DIFFERENCE: 1, Cause.FAILURE: 1, Cause.GAP: 1, Cause.NO_KERNEL: 2,
    Cause.NO_KERNEL_NEEDED: 0, Cause.FITS: 0}


@dataclasses.dataclass(frozen=True)
class Verdict:
  """What one GPU's run amounts to."""

  cause: Cause
  suite: results.Suite
  settings: settings_lib.Settings
  found: Sequence[changes.Change] | None = None  # With a baseline.

  @property
  def status(self) -> int:
    """The exit status: 0 for a pass, 1 for a failure and 2 for no verdict."""
    return _STATUS[self.cause]

  @property
  def fails_on_a_gap(self) -> bool:
    has_gap = any(result.gaps for result in self.suite.tests.values())
    is_accepted = self.settings.allow_gaps or self.found is not None
    return has_gap and (self.settings.strict or not is_accepted)


def status(verdicts: Iterable[Verdict]) -> int:
  return max(each.status for each in verdicts)


def judge(
    suite: results.Suite, settings: settings_lib.Settings,
    found: Sequence[changes.Change] | None = None,
) -> Verdict:
  return Verdict(_cause(suite, settings, found), suite, settings, found)


def _cause(
    suite: results.Suite, settings: settings_lib.Settings,
    found: Sequence[changes.Change] | None,
) -> Cause:
  tests = suite.tests.values()
  has_failure = any(result.failure for result in tests)
  if suite.trouble or any(result.no_verdict for result in tests):
    return Cause.TROUBLE
  if suite.script and any(finding.cause for finding in suite.users):
    return Cause.WOULD_NOT_LAUNCH
  if not settings.update:
    if any(settings.locked or change.fails for change in found or ()):
      return Cause.DIFFERENCE
    if has_failure and found is None and not suite.script:
      return Cause.FAILURE
    has_gap = any(result.gaps for result in tests)
    if has_gap and found is None and not settings.allow_gaps:
      return Cause.GAP
    if settings.strict and (has_gap or suite.unassembled or _is_cut(suite)):
      return Cause.GAP
  if suite.script and has_failure:
    return Cause.SCRIPT_FAILED
  if suite.users:
    return Cause.FITS
  needs_a_kernel = settings.check_only or settings.strict or suite.script
  if needs_a_kernel and not settings.is_shard:
    return Cause.NO_KERNEL
  return Cause.NO_KERNEL_NEEDED


def _is_cut(suite: results.Suite) -> bool:
  """Whether a kernel ended a test, whose later kernels were never reached."""
  return any(result.failure and result.failure.finding
             for result in suite.tests.values())
