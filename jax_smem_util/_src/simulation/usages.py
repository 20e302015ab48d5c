"""What one test has done so far, and the rule for how it ends.

1. A test that met no placeholder ends as it would without us.
2. A test that had a kernel refused, and then fails in any way, fails.
3. An assertion or arithmetic that fails after the test read a placeholder's
   values ends it as checked. If more was to run, it has stopped early.
4. Any other failure fails.
"""

import dataclasses
import re

from jax_smem_util._src.common import text
from jax_smem_util._src.core import chains
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import refusals
from jax_smem_util._src.kernels import rejections
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import assertions
from jax_smem_util._src.simulation import places

_MOST_READS = 3000
_TIMEOUT = re.compile(r"Failed: Timeout|\w*Timeout\w*:")
_EXPECTED_AN_ASSERTION = re.compile(
    "DID NOT RAISE.*AssertionError|AssertionError not raised")


def _first_line(error: BaseException) -> str:
  words = str(error).strip().partition("\n")[0][:200]
  return f"{type(error).__name__}: {words}"


class Stopped(BaseException):
  """Ends a script, or a loop on a placeholder. No `except Exception` may."""


@dataclasses.dataclass
class Usage:
  """Belongs to a test, to a shared fixture, or to the code outside them."""

  result: results.Result = dataclasses.field(default_factory=results.Result)
  # Its kernels, or those of its present subtest.
  launched: set[results.Finding] = dataclasses.field(default_factory=set)
  met_placeholder: bool = False
  # Until Python has seen a placeholder's values, they cause no failure.
  has_read: bool = False
  is_comparing: bool = False  # Inside an assertion that compares arrays.
  reads: int = 0  # Since it last made progress.
  passed_over: int = 0  # Assertions that were not evaluated.
  # Each error raised for a kernel, unless a decorator dealt with it.
  refusals: dict[BaseException, results.Finding] = dataclasses.field(
      default_factory=dict)
  # Failed assertions that no values could have satisfied.
  sure_failures: list[BaseException] = dataclasses.field(default_factory=list)

  def inherit(self, given: "Usage") -> None:
    """Takes on what a fixture may have handed it."""
    self.met_placeholder |= given.met_placeholder
    self.has_read |= given.has_read

  def note_finding(self, finding: results.Finding) -> None:
    if finding not in self.launched:
      self.launched.add(finding)
      self.result.findings.append(finding)
      self.reads = 0

  def note_gap(
      self, kind: results.GapKind, detail: str = "", *, where: str = "",
      kernel: str = "",
  ) -> None:
    gap = results.Gap(kind, where or places.here(), detail, kernel)
    if all((each.where, each.kernel) != (gap.where, kernel)
           for each in self.result.gaps):  # One for a line is enough.
      self.result.gaps.append(gap)

  def note_read(self) -> None:
    __tracebackhide__ = True
    self.met_placeholder = self.has_read = True
    self.reads += 1
    if self.reads > _MOST_READS:
      self.reads = 0
      raise Stopped(
          f"placeholders were read {_MOST_READS} times in a row. They stay"
          " zero, so a loop that waits for one to change would never end.")

  def note_passed_over(self) -> None:
    self.passed_over += 1
    self.reads = 0

  def note_end(
      self, error: BaseException | None, gpu: devices.Device | None
  ) -> None:
    """Hears what the test was skipped by, or failed with."""
    if not gpu:
      return
    for link in chains.everything(error):
      # `measure` may have been asked about another GPU.
      if link in self.refusals or isinstance(link, refusals.KernelError):
        return
      if finding := rejections.find(link, gpu):
        self.note_finding(finding)
        self.refusals[link] = finding

  def note_expected_failure(self, error: BaseException) -> None:
    """A mark accepts a failure, but not that we may have cut the test short."""
    may_be_ours = self.has_used_zeros or self._refusal_behind(error)
    if may_be_ours and not assertions.is_last_statement(error):
      self.note_gap(results.GapKind.XFAIL, _first_line(error),
                    where=places.of_error(error))

  @property
  def has_used_zeros(self) -> bool:
    """Whether real values could have made the test end otherwise."""
    return self.has_read or self.passed_over > 0

  def reason_to_skip(self, error: BaseException | None) -> str | None:
    """Returns a reason to skip a test that ends with `error`, or None."""
    if not self.met_placeholder:
      return None
    reason = self._what_was_checked()
    if error is None:
      return reason
    if self.refusals or not self._may_be_from_zeros(error):
      return None
    stop, is_assertion = _first_line(error), isinstance(error, AssertionError)
    if is_assertion and assertions.is_last_statement(error):
      return f"{reason}; its last assertion is left to a real GPU ({stop})"
    self.note_gap(results.GapKind.STOPPED, stop, where=places.of_error(error))
    return f"{reason}; stopped early by a placeholder's values ({stop})"

  def failure(self, error: BaseException | None) -> results.Failure:
    """Describes a failure. It counts once the runner has had its say."""
    if error is None:
      return results.Failure(results.PLUGINS_FAILURE)
    return results.Failure(
        type(error).__name__, text.shortened(str(error)),
        self._refusal_behind(error))

  def notes_for(self, error: BaseException | None) -> list[str]:
    """Returns what to show with a failure."""
    finding = self._refusal_behind(error)
    notes = []
    for each in [finding] if finding else self.refusals.values():
      what = "overflows" if each.is_overflow else "is refused"
      notes.append(f"{each.label} {what} on {each.device}. {each.description}")
    if finding:
      notes.append("Any later kernels of this test were not checked.")
    elif self.has_read:
      notes.append("This test read placeholders, whose values are all zeros.")
    return [text.plain(note.rstrip()) for note in notes]

  def _what_was_checked(self) -> str:
    sizes = [finding.bytes or 0 for finding in self.result.findings
             if not finding.cause]
    if sizes:
      reason = (f"checked: {text.count(len(sizes), 'kernel')} not run; the"
                f" largest fits in {max(sizes)} B")
    else:
      reason = "checked: no kernel, and placeholders stood in for arrays"
    if unfit := len(self.result.findings) - len(sizes):
      reason += f"; {unfit} would not launch, which the test handled"
    if self.result.gaps:
      reason += f"; {text.count(len(self.result.gaps), 'gap')}"
    if self.passed_over:
      reason += f"; {text.count(self.passed_over, 'assertion')} passed over"
    return reason

  def _refusal_behind(
      self, error: BaseException | None
  ) -> results.Finding | None:
    for link in chains.everything(error):
      if link in self.refusals:
        return self.refusals[link]
    return None

  def _may_be_from_zeros(self, error: BaseException) -> bool:
    chain = chains.walk(error, chains.CONTEXT, chains.MEMBERS)
    return all(self._zeros_can_cause(link) for link in chain
               if not isinstance(link, BaseExceptionGroup))

  def _zeros_can_cause(self, error: BaseException) -> bool:
    if error in self.sure_failures:
      return False
    if _TIMEOUT.match(f"{type(error).__name__}: {error}"):
      return False
    # The test wanted one of the assertions that we passed over to fail.
    if self.passed_over and _EXPECTED_AN_ASSERTION.match(str(error)):
      return True
    is_pytests = type(error).__name__ == "Failed"
    return self.has_read and (is_pytests or isinstance(
        error, AssertionError | ArithmeticError | RuntimeWarning | Stopped))
