"""Holds each test that ran against its own lines of the baseline."""

import collections
import dataclasses
import pathlib

from jax_smem_util._src.gate import entries
from jax_smem_util._src.gate import migrations
from jax_smem_util._src.gate import selection
from jax_smem_util._src.results import results


@dataclasses.dataclass(frozen=True)
class Difference:
  test: str
  gone: list[entries.Entry]
  come: list[entries.Entry]


@dataclasses.dataclass
class Comparison:
  """One GPU's run, beside its part of the baseline."""

  old: entries.State
  changed: list[Difference]  # Its tests that show something else, or nothing.
  new: list[Difference]  # Tests that show something, and that it lacks.
  left_out: list[str]  # Its tests that were not selected.
  held: set[str]  # The ids of this run's tests that it has.
  with_new_gaps: set[str]  # Those of them that have a gap which it lacks.
  updated: entries.Lines  # What an update writes.


def compare(
    old: entries.State, suite: results.Suite, root: pathlib.Path,
    ignore_gaps: bool = False,
) -> Comparison:
  selected = selection.Selection(suite, old.tests, root)
  names = {test: selected.name(test, result.file)
           for test, result in suite.tests.items()}
  shown: entries.Lines = collections.defaultdict(list)
  for test, result in suite.tests.items():
    shown[names[test]] += entries.of_result(result, suite.device)
  left_out = [test for test in old.tests
              if test not in shown and selected.exists(test)]
  if left_out:  # What is launched on import may come from their files.
    outside = old.tests.get(results.OUTSIDE, [])
    shown[results.OUTSIDE] += entries.without(outside, shown[results.OUTSIDE])
  shown |= {test: old.tests[test] for test in left_out}
  updated = {test: lines for test, lines in shown.items() if lines}

  before, after = migrations.comparable(old, updated)
  changed: list[Difference] = []
  new: list[Difference] = []
  for test in sorted(before.keys() | after.keys()):
    was, now = before.get(test, []), after.get(test, [])
    if ignore_gaps:
      was, now = _without_gaps(was), _without_gaps(now)
    difference = Difference(
        test, entries.without(was, now), entries.without(now, was))
    if difference.gone or difference.come:
      (changed if test in before else new).append(difference)
  held = {test for test in names
          if names[test] in old.tests or old.from_format == 1}
  gapped = {each.test for each in changed
            if any(entry.gap for entry in each.come)}
  return Comparison(old, changed, new, left_out, held,
                    {test for test in held if names[test] in gapped}, updated)


def _without_gaps(lines: list[entries.Entry]) -> list[entries.Entry]:
  return [entry for entry in lines if not entry.gap]
