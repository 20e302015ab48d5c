"""Judges one GPU's run, and puts that into words."""

import collections
import dataclasses

from jax_smem_util._src.gate import baselines
from jax_smem_util._src.gate import changes
from jax_smem_util._src.gate import fleet
from jax_smem_util._src.gate import format_1
from jax_smem_util._src.records import entries
from jax_smem_util._src.records import judgement
from jax_smem_util._src.records import results
from jax_smem_util._src.records import text

_BREAKDOWNS = 10
_TESTS_NAMED = 3
_Trend = changes.Trend
_TITLES = {
    "Worse": (_Trend.WORSE, _Trend.UNCHECKED),
    "Grew, within --max-growth,": (_Trend.GREW,),
    "Better": (_Trend.MENDED, _Trend.SMALLER)}
_TITLES_OF_AN_UPDATE = {
    "Accepted": (_Trend.WORSE, _Trend.GREW),
    "Dropped from the baseline": (_Trend.UNCHECKED, _Trend.MENDED),
    "Better": (_Trend.SMALLER,)}


@dataclasses.dataclass
class Verdict:
  """What is to be said of one GPU."""

  sections: list[judgement.Section] = dataclasses.field(default_factory=list)
  fails: bool = False
  is_worse: bool = False  # Than the baseline, so that --update would accept it.
  is_stale: bool = False  # Whether anything but a name differs from that.

  def add(self, title: str, items: list[str], fails: bool = False) -> None:
    if items:
      self.sections.append(judgement.Section(title, items, is_cause=fails))
      self.fails |= fails


def state_of(job: fleet.Job) -> baselines.State:
  assert job.suite
  return baselines.State(job.gpu.known_limit(), job.device_count,
                         job.suite.compilers, entries.of_suite(job.suite))


def of_job(
    job: fleet.Job, old: baselines.State | None, *, max_growth: float,
    strict: bool, is_update: bool = False, is_locked: bool = False,
) -> Verdict:
  verdict, suite = Verdict(), job.suite
  if suite is None:
    lines = job.trouble.splitlines()
    trouble = judgement.Section("No verdict", lines, True, is_whole=True)
    return Verdict([trouble], fails=True)

  has_baseline = old is not None or is_update
  if has_baseline:
    _add_changes(verdict, job, old, max_growth, is_update, is_locked)
  verdict.sections += _breakdowns(suite)
  if not is_update:
    verdict.add("Failing", failures(suite), fails=not has_baseline)
    verdict.add("Skipped for shared memory", suite.that_gave_up("skipped"))
    verdict.add("Shrunk for shared memory", [
        f"{test}: {suite.tests[test].shrink or 'some examples are left out'}"
        for test in suite.that_gave_up("shrunk")])
  strict = strict and not is_update
  for section in judgement.sections(
      suite, strict=strict, needs_a_kernel=strict or not has_baseline):
    verdict.add(section.title, section.items, fails=section.is_cause)
  return verdict


def _add_changes(
    verdict: Verdict, job: fleet.Job, old: baselines.State | None,
    max_growth: float, is_update: bool, is_locked: bool,
) -> None:
  assert job.suite
  new = state_of(job)
  old = old or dataclasses.replace(new, shown=[])
  shown, ran = new.shown, entries.tests_that_ran(job.suite)
  if old.in_format_1:
    shown = format_1.cut_down(shown, old.limit, "ptxas" in old.compilers)
    ran = {format_1.ANY_TEST}
  stored = entries.as_today(old.shown, shown)
  is_stale = any(changes.differences(stored, shown))
  found = []
  if is_stale or not is_locked:
    found = changes.compare(
        stored, shown, ran=ran, limit=new.limit, max_growth=max_growth,
        also_by=format_1.CORRECTIONS if old.in_format_1 else ())

  titles = _TITLES_OF_AN_UPDATE if is_update else _TITLES
  if is_locked:
    titles = titles | {"Otherwise different": (_Trend.OTHER,)}
  for title, trends in titles.items():
    listed = [change for change in found if change.trend in trends]
    fails = is_locked or any(change.fails for change in listed)
    verdict.add(title, _sentences(listed), fails and not is_update)
  if is_update:
    for section in verdict.sections:
      section.is_cause = True
  else:
    verdict.is_worse = any(change.fails for change in found)
    verdict.is_stale = is_stale or bool(old.in_format_1)
    verdict.fails |= is_locked and is_stale
  verdict.add("Set up otherwise than for the baseline,",
              _set_up_changes(old, new))


def _sentences(found: list[changes.Change]) -> list[str]:
  """Gives the tests that changed alike one sentence, the largest need first."""
  alike = collections.defaultdict(list)
  for change in sorted(found, key=lambda change: -(change.entry.bytes or 0)):
    alike[change.words, change.entry.kernel].append(change.entry)
  sentences = []
  for (words, kernel), group in alike.items():
    tests = dict.fromkeys(entry.test_id or entry.test for entry in group)
    named = text.some(list(filter(None, tests)), _TESTS_NAMED)
    where = f", in {named}" if named else ""
    finding = group[0].finding
    if finding is None:
      sentences.append(f"{words}: {kernel}{where}" if kernel else words + where)
    elif finding.is_refused:
      sentences.append(f"{words}: {text.shortened(finding.reason)}{where}")
    else:
      sentences.append(f"{words}: {finding.label}{where};"
                       f" {text.shortened(finding.description)}")
  return sentences


def _breakdowns(suite: results.Suite) -> list[judgement.Section]:
  """Says where the bytes go in each overflowing kernel's worst case."""
  worst: dict[str, results.Finding] = {}
  for finding in suite.users:
    if finding.breakdown and finding.device == suite.device:
      worst.setdefault(finding.label, finding)
  return [judgement.Section(f"Where the {each.bytes} B of {label} go,",
                            each.breakdown, is_whole=True)
          for label, each in list(worst.items())[:_BREAKDOWNS]]


def failures(suite: results.Suite) -> list[str]:
  return [f"{test}: {result.failure_in_full}"
          for test, result in sorted(suite.tests.items()) if result.failure]


def _set_up_changes(old: baselines.State, new: baselines.State) -> list[str]:
  before = old.compilers | {"the device count": str(old.device_count or 1)}
  after = new.compilers | {"the device count": str(new.device_count or 1)}
  return [f"{name} went from {before.get(name, 'none')} to"
          f" {after.get(name, 'none')}, which may explain a change"
          for name in before | after if before.get(name) != after.get(name)]
