"""Tells what is worse than the baseline on one GPU, and what is better."""

import collections
from collections.abc import Callable, Iterator
import dataclasses
import itertools
import re

from jax_smem_util._src.gate import baselines
from jax_smem_util._src.records import results
from jax_smem_util._src.records import text

_TESTS_NAMED = 3


@dataclasses.dataclass(frozen=True)
class Change:
  is_worse: bool
  words: str


def _worse(words: str) -> Change:
  return Change(True, words)


def _better(words: str) -> Change:
  return Change(False, words)


def compare(
    old: baselines.State, new: baselines.State, suite: results.Suite,
    max_growth: float,
) -> list[Change]:
  """`suite` is the run that gave `new`, and says where each change is."""
  by_key = collections.defaultdict(list)
  for test, finding in baselines.cases(suite):
    by_key[baselines.key_of(finding)].append((test, finding))
  changes: list[Change] = []
  for old_key, new_key in _pair_kernels(old.kernels, new.kernels):
    kernel = _KernelChanges(
        new_key or old_key, old.kernels.get(old_key, baselines.Kernel()),
        new.kernels.get(new_key, baselines.Kernel()), by_key[new_key],
        new.limit)
    changes += kernel.changes(max_growth)
  changes += _test_changes(old, new, suite)
  if "ptxas" in old.compilers and "ptxas" not in new.compilers:
    changes.append(_worse(
        "instructions are no longer checked, as ptxas is missing. Install the"
        " [cuda] extra of jax_smem_util"))
  return changes


def _pair_kernels(
    old: dict[str, baselines.Kernel], new: dict[str, baselines.Kernel]
) -> list[tuple[str, str]]:
  """Follows a kernel to a new file or a new name. "" stands for no partner."""
  def name(key: str) -> str:
    return key.rpartition(" (")[0]

  def file(key: str) -> str:
    return key.rpartition(" (")[2]

  likenesses: list[Callable[[str, str], bool]] = [
      lambda a, b: a == b,
      lambda a, b: name(a) == name(b) and old[a].needs == new[b].needs,
      lambda a, b: name(a) == name(b),
      lambda a, b: file(a) == file(b) and old[a].needs == new[b].needs]
  pairs, gone, come = [], list(old), list(new)
  for is_alike in likenesses:
    for before in list(gone):
      after = next((key for key in come if is_alike(before, key)), None)
      if after is not None:
        gone.remove(before)
        come.remove(after)
        pairs.append((before, after))
  return pairs + [(key, "") for key in gone] + [("", key) for key in come]


def _without(numbers: list[int], others: list[int]) -> list[int]:
  left = collections.Counter(numbers) - collections.Counter(others)
  return sorted(left.elements(), reverse=True)


@dataclasses.dataclass(frozen=True)
class _KernelChanges:
  key: str
  old: baselines.Kernel
  new: baselines.Kernel
  cases: list[tuple[str, results.Finding]]
  limit: int

  def changes(self, max_growth: float) -> Iterator[Change]:
    lost = list(self._lost_configurations())
    yield from lost
    yield from self._refusals()
    has_lost = any(change.is_worse for change in lost)
    for change in self._needs(max_growth):
      if change.is_worse or not has_lost:  # Losing a large one is no gain.
        yield change

  def _where(self, is_meant: Callable[[results.Finding], object]) -> str:
    meant = [(test, each) for test, each in self.cases if is_meant(each)]
    tests = list(dict.fromkeys(test for test, _ in meant))
    finding, named = meant[0][1], text.some(tests, _TESTS_NAMED)
    if finding.is_refused:
      return f"{text.shortened(finding.reason)} (in {named})"
    where = f"{finding.label}, in {named}"
    return f"{where}; {finding.details}" if finding.details else where

  def _where_needs(self, need: int) -> str:
    return self._where(lambda finding: finding.bytes == need)

  def _needs(self, max_growth: float) -> Iterator[Change]:
    old, new = self.old.needs, self.new.needs
    was_over = [need for need in old if need > self.limit]
    over = [need for need in new if need > self.limit]
    overflows = _without(over, was_over) if len(over) > len(was_over) else []
    for need in dict.fromkeys(overflows):
      yield _worse(f"new overflow, {need} of {self.limit} B:"
                   f" {self._where_needs(need)}")

    # Cases have no names, so they are paired by size: largest with largest.
    if len(old) != len(new):
      old, new = _without(old, new), _without(new, old)
    for before, after in dict.fromkeys(itertools.zip_longest(old, new)):
      if after is None:
        if before not in self.new.needs:
          yield _worse(f"no longer checked at {before} B: {self.key}")
      elif after in overflows:
        continue
      elif before is None:  # An added case is held to the largest so far.
        largest = max(self.old.needs, default=after)
        yield from self._growth(largest, after, max_growth)
      elif after < before:
        yield _better(f"shrank from {before} to {after} B: {self.key}")
      else:
        yield from self._growth(before, after, max_growth)

  def _growth(self, before: int, after: int, most: float) -> Iterator[Change]:
    if 100 * (after - before) > most * before:
      percent = f" (+{100 * (after - before) / before:.0f}%)" if before else ""
      yield _worse(f"grew from {before} to {after} B{percent}, past"
                   f" --max-growth {most:g}: {self._where_needs(after)}")

  def _refusals(self) -> Iterator[Change]:
    if self.new.refused > self.old.refused:
      yield _worse(f"new refusal: {self._where(lambda each: each.is_refused)}")
    elif self.new.refused < self.old.refused and self.new.needs:
      yield _better(f"refused in fewer cases: {self.key}")

  def _lost_configurations(self) -> Iterator[Change]:
    old, new = self.old.lost, self.new.lost
    if not self.old.needs:  # A new kernel has nothing to lose.
      return
    has_more_cases = len(new) > len(old)
    if max(new, default=0) > max(old, default=0) or (
        sum(new) > sum(old) and not has_more_cases):
      dropped = {name for _, finding in self.cases for name in finding.lost}
      yield _worse(f"loses a configuration ({'; '.join(sorted(dropped))}):"
                   f" {self._where(lambda finding: finding.lost)}")
    elif sum(new) < sum(old) and len(new) == len(old):
      yield _better(f"loses fewer configurations: {self.key}")


def _test_changes(
    old: baselines.State, new: baselines.State, suite: results.Suite
) -> Iterator[Change]:
  fixed, broken = _unmatched_failures(old.failing, new.failing, suite)
  for test in broken:
    yield _worse(f"{test} fails ({new.failing[test]})")
  for test in fixed:
    yield _better(f"{test} no longer fails")

  # To skip a test that failed is better, and so is to shrink one that skipped.
  more_skipped = new.skipped - old.skipped - len(fixed)
  more_shrunk = new.shrunk - old.shrunk + min(more_skipped, 0)
  for how, more, before, after in (
      ("skipped", more_skipped, old.skipped, new.skipped),
      ("shrunk", more_shrunk, old.shrunk, new.shrunk)):
    counts = f"tests {how} for shared memory went from {before} to {after}"
    if more > 0:
      yield _worse(f"{counts}: {text.some(suite.that_gave_up(how), 10)}")
    elif after < before:
      yield _better(counts)


def _unmatched_failures(
    old: dict[str, str], new: dict[str, str], suite: results.Suite
) -> tuple[list[str], list[str]]:
  """Returns the failures that have gone, and those that have come."""
  def unnumbered(test: str) -> str:  # absl numbers a test's cases.
    return re.sub(r"\d+( \(.*)?$", "", test)

  def may_be_renamed(before: str, after: str) -> bool:
    return before not in suite.tests or unnumbered(before) == unnumbered(after)

  def kind(cause: str) -> str:
    return cause.partition(" needs ")[0]

  likenesses: list[Callable[[str, str], bool]] = [
      lambda a, b: a == b and old[a] == new[b],
      lambda a, b: may_be_renamed(a, b) and old[a] == new[b],
      lambda a, b: a == b and kind(old[a]) == kind(new[b])]
  gone, come = list(old), list(new)
  for is_alike in likenesses:
    for before in list(gone):
      after = next((test for test in come if is_alike(before, test)), None)
      if after is not None:
        gone.remove(before)
        come.remove(after)
  return [test for test in gone if test not in new], come
