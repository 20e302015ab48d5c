"""What `check` says of each GPU, beside its table."""

import collections
from collections.abc import Sequence

from jax_smem_util._src.common import text
from jax_smem_util._src.display import buffers
from jax_smem_util._src.display import sections
from jax_smem_util._src.gate import changes
from jax_smem_util._src.gate import entries
from jax_smem_util._src.gate import verdict as verdict_lib
from jax_smem_util._src.results import results

_NAMED = 3  # Of a test's lines, or of tests that changed alike.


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
        for test, result in verdict.unheld.items()
        if result.fallback and not result.failure]))
  return found + sections.unchecked(verdict)


def _differences(verdict: verdict_lib.Verdict) -> list[sections.Section]:
  if not verdict.comparison:
    return []
  old, settings = verdict.comparison.old, verdict.settings
  alike = collections.defaultdict(list)
  for each in sorted(verdict.differences, key=_gravity, reverse=True):
    is_routine = not each.gone and all(entry.fits for entry in each.come)
    if not (settings.update and is_routine):
      alike[_was_and_is(each, old.limit)].append(each.test)
  lines = [f"{text.some(tests, _NAMED)}: {words}"
           for words, tests in alike.items()]
  title = "Updated" if settings.update else "Not as in the baseline"
  found = [sections.Section(title, lines, is_cause=True)]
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


def _gravity(difference: changes.Difference) -> tuple[bool, int]:
  return (not all(entry.fits for entry in difference.come),
          max(entry.bytes or 0 for entry in difference.come + difference.gone))


def _was_and_is(difference: changes.Difference, limit: int) -> str:
  kernels: set[str] = set()  # Each is named once.

  def listed(lines: list[entries.Entry]) -> str:
    if any(entry.refused for entry in lines):  # That says why it fails.
      lines = [entry for entry in lines
               if entry.fails not in (entries.AN_OVERFLOW, entries.A_REFUSAL)]
    words = []
    for entry in lines:
      words.append(_entry(entry, limit))
      if entry.kernel and entry.kernel not in kernels:
        kernels.add(entry.kernel)
        words[-1] = f"{entry.kernel} {words[-1]}"
    return text.some(words, _NAMED)

  was, now = listed(difference.gone), listed(difference.come)
  if was and now:
    return f"was {was}; now {now}"
  return f"no longer shows {was}" if was else f"newly shows {now}"


def _entry(entry: entries.Entry, limit: int) -> str:
  for key in ("fails", "shrunk", "skipped", "gap"):
    if words := getattr(entry, key):
      return f"{key}: {words}" + (f" in {entry.on}" if entry.on else "")
  if finding := entry.finding:
    limit = finding.limit  # JAX's cap may apply.
  words = [] if entry.bytes is None else [f"at {entry.bytes} of {limit} B"]
  if (entry.bytes or 0) > limit:
    words.append(f"(OVER by {(entry.bytes or 0) - limit})")
  if entry.refused not in ("", results.SHARED_MEMORY):
    why = text.shortened(finding.reason) if finding else entry.refused
    words.append(f"(REFUSED: {why})")
  if entry.spills:
    words.append("with a heavy spill")
  if entry.lost:
    words.append(f"losing {text.count(entry.lost, 'configuration')}")
  if entry.on:
    words.append(f"on {text.shortened(entry.on, 60)}")
  return " ".join(words)


def breakdowns(verdict: verdict_lib.Verdict) -> list[sections.Section]:
  """Says where the bytes go in the worst case of each overflow that is news."""
  found = [each for result in verdict.unheld.values()
           for each in result.findings]
  found += [entry.finding for each in verdict.differences for entry in each.come
            if entry.finding]
  worst: dict[str, results.Finding] = {}
  for finding in sorted(found, key=lambda each: -each.fullness):
    if buffers.of_overflow(finding) and finding.device == verdict.suite.device:
      worst.setdefault(finding.label, finding)
  return [sections.Section(f"Where the {each.bytes} B of {label} go,",
                           buffers.of_overflow(each), is_whole=True)
          for label, each in worst.items()]


def accepted(verdicts: Sequence[verdict_lib.Verdict]) -> list[str]:
  """Counts what the baseline speaks for. A test counts once for all GPUs."""
  failing, new, left_out = set(), set(), set()
  old_formats = set()
  for each in verdicts:
    if each.comparison and each.status < 2:
      changed = {difference.test for difference in each.comparison.changed}
      failing |= {test for test, lines in each.comparison.old.tests.items()
                  if test not in changed and any(line.fails for line in lines)}
      new |= {difference.test for difference in each.comparison.new}
      left_out.update(each.left_out)
      old_formats.add(each.comparison.old.from_format)
  counts = {"accepted as failing": failing - left_out, "new": new,
            "not selected, and left alone": left_out}
  said = [f"{text.count(len(tests), 'test')} {what}"
          for what, tests in counts.items() if tests]
  lines = [f"Against the baseline: {'; '.join(said)}."] if said else []
  if any(old_formats) and not verdicts[0].settings.update:
    lines.append("The baseline is of an older format, and what that never held"
                 " is not compared. An --update of the whole suite mends that.")
  return lines
