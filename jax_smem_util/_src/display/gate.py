"""What `check` says of each GPU, beside its table."""

from collections.abc import Sequence
import dataclasses

from jax_smem_util._src.common import text
from jax_smem_util._src.display import buffers
from jax_smem_util._src.display import differences
from jax_smem_util._src.display import sections
from jax_smem_util._src.gate import changes
from jax_smem_util._src.gate import verdict as verdict_lib
from jax_smem_util._src.results import results


def of_gpu(verdict: verdict_lib.Verdict) -> list[sections.Section]:
  found = []
  if verdict.status < 2:
    found += _differences(verdict)
  # A difference has told of these already.
  if not (verdict.settings.locked or verdict.settings.update):
    found.append(sections.Section("Failing", [
        f"{test}: {sections.failure(failure)}"
        for test, failure in verdict.failures.items()], is_cause=True))
    found.append(sections.Section("Shrunk or skipped for shared memory", [
        f"{test}: {result.shrink or result.skipped or 'in part'}"
        for test, result in verdict.not_in_baseline.items()
        if result.fallback and not result.failure]))
  return found + sections.unchecked(verdict)


def _without_new_launches_that_fit(
    difference: changes.Difference
) -> changes.Difference:
  if difference.removed:
    return difference
  added = [entry for entry in difference.added if not entry.fits]
  return dataclasses.replace(difference, added=added)


def _differences(verdict: verdict_lib.Verdict) -> list[sections.Section]:
  if not verdict.comparison:
    return []
  old, settings = verdict.comparison.old, verdict.settings
  listed = verdict.differences
  if settings.update:  # The table has the new launches that fit.
    listed = list(map(_without_new_launches_that_fit, listed))
  title = "Updated" if settings.update else "Not as in the baseline"
  found = [
      sections.Section("Other bytes, with the same verdicts,",
                       differences.as_items(verdict.resized, old.limit)),
      sections.Section(
          title, differences.as_items(listed, old.limit), is_cause=True)]
  if settings.locked:
    found.append(sections.Section(
        "Not selected, though --locked needs every test,", verdict.left_out,
        is_cause=True))
  if verdict.comparison.changed:
    before = old.compilers | {"the device count": str(old.device_count or 1)}
    after = verdict.suite.compilers | {
        "the device count": str(settings.device_count or 1)}
    found.append(sections.Section("What may explain a change", [
        f"{name} went from {before.get(name)} to {after.get(name)}"
        for name in before | after if before.get(name) != after.get(name)]))
  return found


def breakdowns(verdict: verdict_lib.Verdict) -> list[sections.Section]:
  """Says where the bytes go in the worst case of each new overflow."""
  worst: dict[str, results.Finding] = {}
  for finding in sorted(verdict.new_overflows, key=lambda new: -new.fullness):
    if finding.buffers:
      worst.setdefault(finding.label, finding)
  return [sections.Section(
      f"Where the {finding.bytes} B of {label} go,",
      buffers.of_overflow(finding), is_cause=verdict.status == 1, is_whole=True)
          for label, finding in worst.items()]


def accepted(verdicts: Sequence[verdict_lib.Verdict]) -> list[str]:
  """Counts what the baseline speaks for. A test counts once for all GPUs."""
  failing, new, left_out = set(), set(), set()
  old_formats = set()
  for verdict in verdicts:
    if verdict.comparison and verdict.status < 2:
      changed = {difference.test for difference in verdict.differences}
      failing |= {test for test, lines in verdict.comparison.old.tests.items()
                  if test not in changed and any(line.fails for line in lines)}
      new |= {difference.test for difference in verdict.comparison.new}
      left_out.update(verdict.left_out)
      old_formats.add(verdict.comparison.old.from_format)
  counts = {"accepted as failing": failing - left_out, "new": new,
            "not selected, and left alone": left_out}
  said = [f"{text.count(len(tests), 'test')} {what}"
          for what, tests in counts.items() if tests]
  lines = [f"Against the baseline: {'; '.join(said)}."] if said else []
  if any(old_formats) and not verdicts[0].settings.update:
    lines.append("The baseline is of an older format, and what that never held"
                 " is not compared. An --update of the whole suite mends that.")
  return lines
