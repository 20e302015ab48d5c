"""What one test has done so far, and the rules for how it ends.

1. A test that met no placeholder ends as it would without us.
2. While values are loose, an assertion of the test code that fails is passed
   over. A test that then reaches its end is "checked", which shows as a skip.
3. So is one that arithmetic on zeros ends early, and that is a gap.
4. Any other failure fails. So does an overflow or a refused write, even if the
   test catches it.
"""

import ast
import dataclasses
import re

from jax_smem_util._src.common import frames
from jax_smem_util._src.common import text
from jax_smem_util._src.core import chains
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.core import refusals
from jax_smem_util._src.kernels import rejections
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import loose
from jax_smem_util._src.simulation import places
from jax_smem_util._src.simulation import sandbox
from jax_smem_util._src.simulation import syntax

_EXPECTED_AN_ASSERTION = re.compile(
    "DID NOT RAISE.*AssertionError|AssertionError not raised")
# How Python, NumPy and JAX report arithmetic that zeros make impossible, or a
# selection that zeros leave empty, when they raise no ArithmeticError.
_NO_ANSWER_FOR_ZEROS = re.compile(
    "math domain error|expected a (positive|nonnegative) input|cannot convert"
    " float NaN|Singular matrix|not positive definite|zero-size array|with size"
    " 0$|empty sequence|iterable argument is empty")


def _is_arithmetic(error: BaseException) -> bool:
  """Whether computing with zeros, in place of results, could raise `error`."""
  if isinstance(error, ValueError | IndexError):
    return (frames.arose_in_test_code(error)
            and _NO_ANSWER_FOR_ZEROS.search(str(error)) is not None)
  return isinstance(error, ArithmeticError | RuntimeWarning)


def _is_failed_assertion(error: BaseException) -> bool:
  """`pytest.fail` counts, and so does a script's exit with an error."""
  if type(error).__name__ == "Failed":
    return not str(error).startswith("Timeout")  # pytest-timeout's.
  if isinstance(error, SystemExit):
    return bool(error.code)
  return isinstance(error, AssertionError)


@dataclasses.dataclass(eq=False)
class Tracker:
  """Tracks a test, a shared fixture, or the code outside them.

  Attributes:
    result: What will be reported of it.
    launched: Its kernels, or those of its present subtest.
    met_placeholder: Whether it was given one.
    has_lost_output: Whether a computation that was not run would have printed.
    passed_over: How many of its assertions were left to a real GPU.
    refusals: The error that was raised for each kernel which cannot launch.
    sure_failures: Failed assertions that no values could have satisfied.
    refused_write: The error of the first write that it was not allowed.
    has_failed: Whether a failure of it has been reported.
    gaps_in_xml: The gaps that it has been failed for in a runner's XML.
    values: The placeholders' values that it has read.
  """

  result: results.Result = dataclasses.field(default_factory=results.Result)
  launched: set[results.Finding] = dataclasses.field(default_factory=set)
  met_placeholder: bool = False
  has_lost_output: bool = False
  passed_over: int = 0
  refusals: dict[BaseException, results.Finding] = dataclasses.field(
      default_factory=dict)
  sure_failures: list[BaseException] = dataclasses.field(default_factory=list)
  refused_write: OSError | None = None
  has_failed: bool = False
  gaps_in_xml: list[results.Gap] = dataclasses.field(default_factory=list)
  values: loose.Values = dataclasses.field(init=False)

  def __post_init__(self) -> None:
    self.values = loose.Values(self._add_gap)

  def inherit(self, given: "Tracker") -> None:
    """Takes on what a shared fixture may have handed it."""
    self.met_placeholder |= given.met_placeholder
    self.has_lost_output |= given.has_lost_output
    self.refused_write = self.refused_write or given.refused_write
    self.refusals |= {error: finding for error, finding
                      in given.refusals.items() if finding.is_overflow}
    self.values.inherit(given.values)

  def note_finding(self, finding: results.Finding) -> None:
    if finding not in self.launched:
      self.launched.add(finding)
      self.result.findings.append(finding)

  def note_gap(
      self, kind: results.GapKind, detail: str = "", *, where: str = "",
      kernel: str = "",
  ) -> None:
    self._add_gap(results.Gap(kind, where or places.here(), detail, kernel))

  def _add_gap(self, gap: results.Gap) -> None:
    if all((other.where, other.kernel) != (gap.where, gap.kernel)
           for other in self.result.gaps):  # One for a line is enough.
      self.result.gaps.append(gap)

  def note_passed_over(self) -> None:
    self.passed_over += 1
    for statement in self.values.statements:
      statement.has_passed_over = True

  def end_statement(
      self, statement: loose.Statement, error: BaseException | None
  ) -> bool:
    """Returns whether the test goes on, though `error` ended a statement."""
    if error is None:
      self.values.leave(statement, is_raising=False)
      return False
    goes_on = self._may_pass_over(statement, error)
    if self._refusal_for(error):
      self.values.abandon(statement)
    else:
      self.values.leave(statement, is_raising=not goes_on)
    if goes_on:
      self.note_passed_over()
    elif _is_failed_assertion(error):
      self.sure_failures.append(error)  # No later read can excuse it.
    return goes_on

  def _may_pass_over(
      self, statement: loose.Statement, error: BaseException
  ) -> bool:
    if statement.has_passed_over and _EXPECTED_AN_ASSERTION.match(str(error)):
      return True  # The test wanted that assertion to fail.
    if _is_arithmetic(error):  # As for an error relative to zeros.
      is_an_assertion = isinstance(statement.node, ast.Assert) or (
          "assert" in ast.unparse(statement.node).partition("(")[0])
      return (is_an_assertion and statement.scope.reads > 0
              and frames.arose_in_test_code(error))
    return (self._is_assertion_on_zeros(error)
            and not syntax.compares_shapes(statement.node))

  def _is_assertion_on_zeros(self, error: BaseException) -> bool:
    if error in self.sure_failures or not _is_failed_assertion(error):
      return False
    if not frames.is_assertion_of_test_code(error):
      return False
    if self.values.loose_statements():
      return True
    # It may be how the test reports a refusal, or an error, that it caught.
    caught = error.__context__
    reports_an_error = caught is not None and not (
        isinstance(caught, AssertionError) or _is_arithmetic(caught))
    # While a decorator tries smaller blocks, its overflows are still listed.
    has_a_refusal = not all(map(outcomes.is_dealt_with, self.refusals))
    return self._has_zeros and not (has_a_refusal or reports_an_error)

  @property
  def _has_zeros(self) -> bool:
    return self.values.are_loose or self.has_lost_output

  @property
  def has_used_zeros(self) -> bool:
    """Whether real values could have made the test end otherwise."""
    return self._has_zeros or self.values.has_read or self.passed_over > 0

  def note_end(
      self, error: BaseException | None, gpu: devices.Device | None
  ) -> None:
    """Lists the kernel behind a skip or a failure, if JAX refused it."""
    if not gpu:
      return
    for link in chains.everything(error):
      # `measure` may have been asked about another GPU.
      if self._refusal_for(link) or isinstance(link, refusals.KernelError):
        return
      if finding := rejections.find(link, gpu):
        self.note_finding(finding)
        self.refusals[link] = finding

  def reason_to_skip(self, error: BaseException | None) -> str | None:
    """Returns why a test that ends with `error` is only checked, if it is."""
    if not self.met_placeholder:
      return None
    if error is None or self._is_assertion_on_zeros(error):
      self.values.settle()
      return self._what_was_checked()
    if self.refusals or not self._is_ended_by_zeros(error):
      return None
    self.values.note_early_end(error)
    return f"{self._what_was_checked()}; stopped early by zeros"

  def _is_ended_by_zeros(self, error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
      return all(map(self._is_ended_by_zeros, error.exceptions))
    if error.__context__ and not self._is_ended_by_zeros(error.__context__):
      return False
    if isinstance(error, AssertionError):  # The code under test's own.
      return any(self.values.was_read_by(frame)
                 for frame, _ in frames.passed_by(error))
    return self.values.are_loose and (
        _is_arithmetic(error) or isinstance(error, loose.EndlessLoop))

  def caught_failure(
      self, gpu: devices.Device | None
  ) -> results.Failure | None:
    """Returns the failure for an overflow or a write whose error was caught."""
    if self.has_failed or not gpu:
      return None
    if write := self.refused_write:
      return results.Failure(type(write).__name__, str(write))
    for error, finding in self.refusals.items():
      if finding.is_overflow and finding.device == gpu.kind:
        return results.Failure(type(error).__name__, (
            f"{finding.label} needs {finding.bytes} B of shared memory, and the"
            f" limit is {finding.limit} B. The test went on after that"
            " overflow, or expected it. Only a decorator of jax_smem_util, a"
            " skip or a baseline can excuse one."), finding, is_caught=True)
    return None

  def note_failure(self, error: BaseException | None) -> results.Failure:
    """Describes a failure. It counts once the runner has had its say."""
    self.values.settle(has_failed=True)
    if error is None:
      return results.Failure(results.PLUGINS_FAILURE)
    words = " ".join([text.shortened(str(error)), *self._on_writes(error)])
    return results.Failure(
        type(error).__name__, words, self._refusal_behind(error))

  def _on_writes(self, error: BaseException | None) -> list[str]:
    """Returns a remark for a failure that a refused write may be behind."""
    if self.refused_write and self.refused_write is not error:
      return [str(self.refused_write.strerror)]
    return [sandbox.ADVICE] if sandbox.may_have_caused(error) else []

  def notes_for(self, error: BaseException | None) -> list[str]:
    """Returns what to show with a failure."""
    behind = self._refusal_behind(error)
    notes = self._on_writes(error)
    for finding in [behind] if behind else self.refusals.values():
      what = "overflows" if finding.is_overflow else "is refused"
      notes.append(
          f"{finding.label} {what} on {finding.device}. {finding.description}")
    if behind:
      notes.append("Any later kernels of this test were not checked.")
    elif self._has_zeros:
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
    found = map(self._refusal_for, chains.everything(error))
    return next(filter(None, found), None)

  def _refusal_for(self, error: BaseException) -> results.Finding | None:
    # A user's error may have no hash, as when its class is a dataclass.
    return next((finding for raised, finding in list(self.refusals.items())
                 if raised is error), None)
