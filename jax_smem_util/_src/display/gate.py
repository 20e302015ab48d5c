"""What `check` says of one GPU."""

import collections

from jax_smem_util._src import text
from jax_smem_util._src import verdict as verdict_lib
from jax_smem_util._src.display import buffers
from jax_smem_util._src.display import sections
from jax_smem_util._src.gate import baselines
from jax_smem_util._src.gate import changes
from jax_smem_util._src.results import results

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


def of_gpu(
    verdict: verdict_lib.Verdict, old: baselines.State | None
) -> list[sections.Section]:
  suite, settings = verdict.suite, verdict.settings
  titles = _TITLES_OF_AN_UPDATE if settings.update else _TITLES
  if settings.locked:
    titles = titles | {"Otherwise different": (_Trend.OTHER,)}
  found = []
  for title, trends in titles.items():
    listed = [each for each in verdict.found or () if each.trend in trends]
    is_cause = settings.locked or any(each.fails for each in listed)
    found.append(sections.Section(title, _sentences(listed), is_cause))
  if old and not suite.trouble:
    found.append(sections.Section(
        "Set up otherwise than for the baseline,",
        _set_up_changes(old, verdict)))
  found += _breakdowns(suite)
  if not settings.update:
    tests = sorted(suite.tests.items())
    found.append(sections.Section("Failing", [
        f"{test}: {sections.failure(result.failure)}"
        for test, result in tests if result.failure], is_cause=not old))
    found.append(sections.Section("Shrunk or skipped for shared memory", [
        f"{test}: {result.shrink or result.skipped or 'in part'}"
        for test, result in tests if result.fallback and not result.failure]))
  return [each for each in found + sections.unchecked(verdict) if each.items]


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


def _breakdowns(suite: results.Suite) -> list[sections.Section]:
  """Says where the bytes go in each overflowing kernel's worst case."""
  worst: dict[str, results.Finding] = {}
  for finding in suite.users:
    if buffers.of_overflow(finding) and finding.device == suite.device:
      worst.setdefault(finding.label, finding)
  return [sections.Section(f"Where the {each.bytes} B of {label} go,",
                            buffers.of_overflow(each), is_whole=True)
          for label, each in list(worst.items())[:_BREAKDOWNS]]


def _set_up_changes(
    old: baselines.State, verdict: verdict_lib.Verdict
) -> list[str]:
  before = old.compilers | {"the device count": str(old.device_count or 1)}
  count = verdict.settings.device_count or 1
  after = verdict.suite.compilers | {"the device count": str(count)}
  return [f"{name} went from {before.get(name, 'none')} to"
          f" {after.get(name, 'none')}, which may explain a change"
          for name in before | after if before.get(name) != after.get(name)]
