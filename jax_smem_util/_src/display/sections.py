"""The lists that both a run's summary and the page of `check` have."""

import collections
from collections.abc import Iterable, Sequence
import dataclasses

from jax_smem_util._src.common import text
from jax_smem_util._src.gate import verdict as verdict_lib
from jax_smem_util._src.results import caveats
from jax_smem_util._src.results import results

_REASONS_NAMED = 3
WAYS_PAST_A_GAP = (
    "A kernel could hide in a gap. Change that line, accept the gap in a"
    " baseline of `check`, or give --allow-gaps (for pytest --smem-allow-gaps,"
    " in Bazel allow_gaps).")


@dataclasses.dataclass
class Section:
  """A list under a title."""

  title: str  # Words that " on" and a GPU can follow.
  items: Sequence[str | tuple[str, ...]]  # A tuple has lines under its first.
  is_cause: bool = False  # Whether it is why the check fails, or what it wrote.
  is_whole: bool = False  # Whether its items only make sense together.


def unchecked(verdict: verdict_lib.Verdict) -> list[Section]:
  """Lists what a pass would leave out. Some of the lists may be empty."""
  suite, tests = verdict.suite, verdict.suite.tests
  if verdict.comparison and not verdict.settings.strict:
    same = verdict.comparison.held - verdict.comparison.with_new_gaps
    tests = {test: tests[test] for test in tests if test not in same}
  gaps = [(test, gap) for test in sorted(tests) for gap in tests[test].gaps]
  depth = list(map(caveats.unassembled, suite.unassembled))
  return [Section("Not sure", suite.notes),
          Section("Bytes only", depth, is_cause=verdict.settings.strict),
          Section("Gaps", [f"{test}: {gap}" for test, gap in gaps],
                  is_cause=verdict.status == 1),
          Section("No verdict", _troubles(suite), is_cause=True, is_whole=True)]


def _troubles(suite: results.Suite) -> list[str]:
  tests = collections.defaultdict(list)
  for test, result in suite.tests.items():
    if result.no_verdict:
      tests[result.no_verdict].append(test)
  causes = [f"{text.some(tests[cause])}: {cause}" for cause in tests]
  return "\n".join([*causes, suite.trouble]).strip().splitlines()


def failure(failed: results.Failure) -> str:
  finding = failed.finding
  if finding is None:
    return f"{failed.type}: {failed.detail}".removesuffix(": ")
  if finding.is_overflow:
    caught = " (the test caught or expected that)" if failed.is_caught else ""
    return (f"{finding.label} needs {finding.bytes} of {finding.limit} B"
            f"{finding.under_a_cap}{caught};"
            f" {text.shortened(finding.description)}")
  return text.shortened(finding.refusal)


def coverage(suites: Iterable[results.Suite]) -> list[str]:
  """Says how much of the suite each GPU's result is about, and why not more."""
  alike = collections.defaultdict(list)
  for suite in suites:
    tests = [result for test, result in suite.tests.items()
             if test != results.OUTSIDE]
    ran = [result for result in tests if not result.skipped]
    reached = sum(bool(result.findings) for result in ran)
    reasons = collections.Counter(
        sorted(result.skipped for result in tests if result.skipped))
    lines = (f"{text.count(len(ran), 'test')} ran, {reached} reached a kernel,"
             f" {len(tests) - len(ran)} skipped.",
             *(f"  {count} skipped: {text.shortened(reason, 150)}"
               for reason, count in reasons.most_common(_REASONS_NAMED)))
    alike[lines].append(suite.device)
  return [line for (counts, *why), gpus in alike.items()
          for line in (f"{', '.join(gpus)}: {counts}", *why)]
