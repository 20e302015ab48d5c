"""What one GPU's run amounts to. Every command and runner says it this way."""

import collections
import dataclasses

from jax_smem_util._src.records import caveats
from jax_smem_util._src.records import results
from jax_smem_util._src.records import text

_REASONS_NAMED = 3


@dataclasses.dataclass
class Section:
  """A list under a title.

  Attributes:
    title: Words that " on" and a GPU can follow.
    items: Its lines.
    is_cause: Whether it is why the check fails, or what it wrote.
    is_whole: Whether its lines only make sense together.
  """

  title: str
  items: list[str]
  is_cause: bool = False
  is_whole: bool = False


def sections(
    suite: results.Suite, *, strict: bool, needs_a_kernel: bool
) -> list[Section]:
  """Lists what a pass would leave out. A cause among them fails the run."""
  found = [Section("Not sure", suite.notes),
           Section("Gaps", gaps(suite), is_cause=strict)]
  if not suite.users and needs_a_kernel:
    found.append(Section("Nothing checked", ["no test reached a kernel"], True))
  return [section for section in found if section.items]


def gaps(suite: results.Suite) -> list[str]:
  """Lists all that was not checked."""
  found = list(map(caveats.unassembled, suite.unassembled))
  for test, result in sorted(suite.tests.items()):
    missed = list(result.unchecked)
    if result.not_run:
      missed.append(result.not_run)
    if result.stopped_early:
      missed.append(
          f"all after a placeholder stopped it early ({result.stopped_early})")
    if result.ended_at_refusal:
      missed.append("any kernel after the overflow or refusal that ended it")
    found += [f"{test}: {each}" for each in missed]
  return found


def coverage(suites: list[results.Suite]) -> list[str]:
  """Says how much of the suite each GPU's result is about."""
  alike = collections.defaultdict(list)
  for suite in suites:
    alike[_coverage(suite)].append(suite.device)
  lines = []
  for (counts, *reasons), gpus in alike.items():
    lines += [f"{', '.join(gpus)}: {counts}", *reasons]
  if idle := [suite.device for suite in suites if not suite.users]:
    lines.append(caveats.no_kernel(", ".join(idle)))
  return lines


def _coverage(suite: results.Suite) -> tuple[str, ...]:
  tests = [result for test, result in suite.tests.items()
           if test != results.OUTSIDE]
  ran = [result for result in tests if result.has_run]
  reached = sum(bool(result.findings) for result in ran)
  reasons = collections.Counter(
      result.skipped for result in tests if not result.has_run)
  return (f"{text.count(len(ran), 'test')} ran, {reached} reached a kernel,"
          f" {reasons.total()} skipped.",
          *(f"  {count} skipped: {text.shortened(reason, 150)}"
            for reason, count in reasons.most_common(_REASONS_NAMED)))
