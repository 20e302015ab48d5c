"""Holds each test that ran against its own lines of the baseline."""

import collections
from collections.abc import Callable
import dataclasses
import functools
import pathlib
from typing import Any

from jax_smem_util._src.gate import entries
from jax_smem_util._src.gate import migrations
from jax_smem_util._src.gate import selection
from jax_smem_util._src.results import results


@dataclasses.dataclass(frozen=True)
class Change:
  """One entry of a test before and after. It is None if it was not there."""

  before: entries.Entry | None
  after: entries.Entry | None

  @property
  def is_only_bytes(self) -> bool:
    """Whether it is the same launch, with the same verdict."""
    if not (self.before and self.after) or self.after.bytes is None:
      return False
    resized = dataclasses.replace(self.before, bytes=self.after.bytes)
    return self.before.bytes is not None and resized == self.after


@dataclasses.dataclass(frozen=True)
class Difference:
  """The entries that a test no longer shows, and those that it newly shows."""

  test: str
  removed: list[entries.Entry]
  added: list[entries.Entry]

  @classmethod
  def of(
      cls, test: str, before: list[entries.Entry], after: list[entries.Entry]
  ) -> "Difference":
    """Returns the entries that differ.

    A new name alone is no difference. But if anything else differs, names are
    compared too, so that each kernel's bytes are paired with its own.
    """
    if collections.Counter(before) == collections.Counter(after):
      return cls(test, [], [])
    _, removed, added = _match(
        before, after, lambda entry: (entry.kernel, entry))
    return cls(test, removed, added)

  @functools.cached_property
  def changes(self) -> list[Change]:
    """Pairs each launch with the one that it most likely was."""
    found, removed, added = [], self.removed, self.added
    for key in _LIKENESSES:
      pairs, removed, added = _match(removed, added, key)
      found += [Change(old, new) for old, new in pairs if old != new]
    return [*found, *(Change(None, new) for new in added),
            *(Change(old, None) for old in removed)]

  @property
  def is_only_bytes(self) -> bool:
    return all(change.is_only_bytes for change in self.changes)


# What two launches may have in common, from the most telling to the least.
_LIKENESSES: tuple[Callable[[entries.Entry], object], ...] = (
    lambda entry: entry.kernel and (
        entry.kernel, dataclasses.replace(entry, bytes=None)),
    lambda entry: entry.kernel and (entry.kernel, entry.on),
    lambda entry: entry,
    lambda entry: entry.kernel and dataclasses.replace(entry, bytes=None),
    lambda entry: entry.kernel)


def _match(
    before: list[entries.Entry], after: list[entries.Entry],
    key: Callable[[entries.Entry], object],
) -> tuple[list[Any], list[entries.Entry], list[entries.Entry]]:
  """Returns the pairs with equal keys, and what is left of each side."""
  def size(entry: entries.Entry) -> int:
    return entry.bytes or 0

  waiting = collections.defaultdict(list)
  for entry in sorted(before, key=size):
    waiting[key(entry)].append(entry)
  pairs, added = [], []
  for entry in sorted(after, key=size, reverse=True):
    if key(entry) and waiting[key(entry)]:
      pairs.append((waiting[key(entry)].pop(), entry))
    else:
      added.append(entry)
  return pairs, [entry for left in waiting.values() for entry in left], added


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
    difference = Difference.of(test, was, now)
    if difference.removed or difference.added:
      (changed if test in before else new).append(difference)
  held = {test for test in names
          if names[test] in old.tests or old.from_format == 1}
  gapped = {difference.test for difference in changed
            if any(entry.gap for entry in difference.added)}
  return Comparison(old, changed, new, left_out, held,
                    {test for test in held if names[test] in gapped}, updated)


def _without_gaps(lines: list[entries.Entry]) -> list[entries.Entry]:
  return [entry for entry in lines if not entry.gap]
