"""The summary of one run, and the last line of any."""

from collections.abc import Sequence
import itertools
import sys

from jax_smem_util._src.common import text
from jax_smem_util._src.display import buffers
from jax_smem_util._src.display import report
from jax_smem_util._src.display import sections
from jax_smem_util._src.gate import verdict as verdict_lib
from jax_smem_util._src.results import caveats
from jax_smem_util._src.results import results

_SHOWN = 5
_Cause = verdict_lib.Cause
_NO_VERDICT = {
    _Cause.SCRIPT_FAILED: "the script failed",
    _Cause.NO_KERNEL: "no kernel was checked",
    _Cause.TOO_SHALLOW: "the baseline went to machine code, and this machine"
                        " cannot. Install the [cuda] extra of jax_smem_util",
    _Cause.PART_OF_FORMAT_1: "a baseline of format 1 needs the whole suite"}


def last_line(verdicts: Sequence[verdict_lib.Verdict]) -> str:
  """Names the GPUs that decide the exit status, and any with no answer."""
  status = verdict_lib.status(verdicts)
  deciding = [verdict for verdict in verdicts if verdict.status == status
              and verdict.cause is not _Cause.NOTHING_RUNS]
  line = _conclusion(deciding) if deciding else ""
  if line and not status:
    if any(verdict.suite.unassembled for verdict in verdicts):
      line += ", bytes only"
    line += rests_on(verdicts)
  unjudged = [verdict for verdict in verdicts if verdict.status == 2]
  if status == 1 and unjudged:
    line += f". No verdict on {_gpus(unjudged)}"
  return text.plain(f"{line}.{idle_gpus(verdicts)}".lstrip(". "))


def _gpus(verdicts: Sequence[verdict_lib.Verdict]) -> str:
  return ", ".join(verdict.suite.device for verdict in verdicts)


def _conclusion(deciding: Sequence[verdict_lib.Verdict]) -> str:
  gpus, cause, suite = _gpus(deciding), deciding[0].cause, deciding[0].suite
  if deciding[0].status == 2:
    why = f": {_NO_VERDICT[cause]}" if cause in _NO_VERDICT else ""
    return f"NO VERDICT on {gpus}{why}"
  if cause is _Cause.NO_KERNEL_NEEDED:
    return f"NO KERNEL WAS CHECKED, so this run says nothing of {gpus}"
  if cause is _Cause.WOULD_NOT_LAUNCH:
    refused = [finding.label for finding in suite.tests_by_finding
               if finding.cause]
    return f"WOULD NOT LAUNCH on {gpus}: {text.some(refused)}"
  if cause is not _Cause.FITS:
    return f"FAILED on {gpus}"
  if suite.script:
    kernels = text.count(len(suite.tests_by_finding), "kernel")
    return f"FITS {gpus}: the {kernels} that {suite.script} reached"
  return f"PASSED on {gpus}"


def idle_gpus(verdicts: Sequence[verdict_lib.Verdict]) -> str:
  """Returns a sentence to add for the GPUs that launch no kernel, if any."""
  idle = [verdict for verdict in verdicts
          if verdict.cause is _Cause.NOTHING_RUNS]
  return f" Nothing runs on {_gpus(idle)}." if idle else ""


def rests_on(verdicts: Sequence[verdict_lib.Verdict]) -> str:
  """Words what a pass has let through. A test counts once for all GPUs."""
  gaps, skipped = set(), set()
  overflowing: set[str] = set()
  failing: set[str] = set()
  for verdict in verdicts:
    for test, result in verdict.suite.tests.items():
      gaps |= {(test, gap) for gap in result.gaps}
      if failure := result.failure:
        is_overflow = failure.finding and failure.finding.is_overflow
        (overflowing if is_overflow else failing).add(test)
      elif result.fallback is results.Fallback.SKIPPED:
        skipped.add(test)
  kinds = ((gaps, "gap", "accepted"), (overflowing, "overflow", "accepted"),
           (failing, "other failure", "accepted"),
           (skipped, "skip", "for shared memory"))
  counts = [f"{text.count(len(things), noun)} {rest}"
            for things, noun, rest in kinds if things]
  return f", with {text.listed(counts)}" if counts else ""


def print_run(verdict: verdict_lib.Verdict) -> None:
  sys.stdout.flush()
  print("", *of_run(verdict), last_line([verdict]), sep="\n", file=sys.stderr)


def of_run(verdict: verdict_lib.Verdict) -> list[str]:
  suite = verdict.suite
  lines = report.as_lines(
      [line for result in suite.tests.values() for line in result.recorded])
  if verdict.settings.gpu:
    lines += _kernels(suite, verdict.settings.check_only)
    # No runner shows these, as they belong to no test.
    outside = verdict.failures.get(results.OUTSIDE)
    if outside:
      lines += _section("Failing outside any test", [sections.failure(outside)])
    for listing in sections.unchecked(verdict):
      most = len(listing.items) if listing.is_cause else _SHOWN
      lines += _section(listing.title, list(map(str, listing.items)), most)
    if verdict.gaps and not verdict.settings.strict:
      lines.append(sections.WAYS_PAST_A_GAP)
  return list(map(text.plain, lines))


def _kernels(suite: results.Suite, is_check_only: bool) -> list[str]:
  users = suite.tests_by_finding
  overflows = [finding for finding in users if finding.is_overflow]
  refused = [finding for finding in users if finding.is_refused]
  fitting = [finding for finding in users if not finding.cause]

  def tally(findings: list[results.Finding], noun: str) -> str:
    handled = sum(map(suite.is_handled, findings))
    if findings and handled == len(findings):
      return text.count(handled, f"handled {noun}")
    said = text.count(len(findings), noun)
    return f"{said} ({handled} handled)" if handled else said

  def section(title: str, findings: list[results.Finding]) -> list[str]:
    findings = sorted(findings, key=suite.is_handled)
    rows = [_row(finding, suite) for finding in findings]
    # One breakdown for each kernel is enough: that of its worst case.
    worst = {finding.label: finding for finding in reversed(findings)}
    details = [buffers.of_overflow(finding)
               if worst[finding.label] is finding else ()
               for finding in findings]
    return _section(title, rows, 4 * _SHOWN, details)

  counts = [f"{text.count(len(users), 'kernel')} checked",
            tally(overflows, "overflow")]
  if refused:
    counts.append(tally(refused, "other refusal"))
  mode = "Checked" if is_check_only else "Ran"
  lines = [f"{mode} as {suite.device}: {', '.join(counts)}."]
  if not suite.script:
    lines += sections.coverage([suite])
  lines += section("Overflows", overflows)
  lines += section("Refused", refused)
  lines += _section("Closest to the limit", [
      _row(finding, suite) for finding in fitting[:_SHOWN]])
  lines += _section("Heavy spills, which are likely to be slow", [
      f"{finding.spilled_bytes} B a thread: {finding.label} in"
      f" {text.some(tests)}"
      for finding, tests in users.items() if finding.spills_heavily])
  lines += _section("Configurations that the autotuner loses", [
      caveats.lost(finding.label, finding.device, finding.lost,
                   finding.configurations)
      for finding in fitting if finding.lost])
  return lines


def _row(finding: results.Finding, suite: results.Suite) -> str:
  where = f"in {text.some(suite.tests_by_finding[finding])}"
  if finding.cause and suite.is_handled(finding):
    where += " [handled]"
  if finding.is_refused:
    return f"{text.shortened(finding.reason)} ({where})"
  size = f"{finding.bytes} of {finding.limit} B ({finding.fullness:.0%})"
  size += finding.under_a_cap
  if finding.device != suite.device:
    size += f" on {finding.device}"
  row = f"{size}: {finding.label} {where}"
  if finding.is_overflow and finding.description:
    return f"{row}; {finding.description}"
  return row


def _section(
    title: str, rows: list[str], most: int = _SHOWN,
    details: Sequence[Sequence[str]] = (),
) -> list[str]:
  if not rows:
    return []
  lines = [f"{title}:"]
  for row, below in itertools.zip_longest(rows[:most], details[:most]):
    lines.append(f"  {' '.join(row.splitlines())}")
    lines += [f"    {line}" for line in below or ()]
  if len(rows) > most:
    lines.append(f"  and {len(rows) - most} more")
  return lines
