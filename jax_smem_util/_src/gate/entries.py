"""What each test showed on a GPU, in words that no machine changes."""

import collections
from collections.abc import Iterator
import dataclasses
import re

from jax_smem_util._src import text
from jax_smem_util._src.results import paths
from jax_smem_util._src.results import results

LAUNCH = "launch"
OTHER_KINDS = ("fails", "shrunk", "skipped", "gap")
AN_OVERFLOW, A_REFUSAL = "an overflow", "a refusal"
NO_ASSEMBLER = "instructions are not checked"
_GAPS = {"it needs a real GPU": results.GapKind.NEEDS_A_GPU,
         "stops it early": results.GapKind.STOPPED,
         "path that real values": results.GapKind.BRANCH,
         "in a child process": results.GapKind.CHILD_PROCESS,
         "in the callback": results.GapKind.CALLBACK,
         "it is interpreted": results.GapKind.INTERPRETED}


@dataclasses.dataclass(frozen=True)
class Entry:
  """One thing that a test showed.

  Attributes:
    test: Its file, from its top package on, and its id within that.
    kind: LAUNCH, or one of OTHER_KINDS.
    words: A failure's message, a shrink's blocks, or what a gap is. For a
      launch, why the GPU refuses it, or "" if it fits.
    kernel: A launch's "name (file)".
    operands: Their types and shapes.
    bytes: Its need, if it could be compiled.
    spills: Whether it spills heavily.
    lost: How many configurations its autotuner drops.
    finding: All that is known of it, if it comes from this run.
    test_id: What pytest calls the test, likewise.
    numbered: `test` with "#" for its index, if it is one of numbered cases.
  """

  test: str
  kind: str = LAUNCH
  words: str = ""
  kernel: str = ""
  operands: str = ""
  bytes: int | None = None
  spills: bool = False
  lost: int = 0
  finding: results.Finding | None = dataclasses.field(
      default=None, compare=False)
  test_id: str = dataclasses.field(default="", compare=False)
  numbered: str = dataclasses.field(default="", compare=False)

  @property
  def method(self) -> str:
    """An index is no identity, so numbered cases are one test."""
    return self.numbered or self.test

  @property
  def without_names(self) -> tuple[object, ...]:
    return (self.kind, self.words, self.operands, self.bytes, self.spills,
            self.lost)


def of_suite(suite: results.Suite) -> list[Entry]:
  found = []
  for test_id, result in sorted(suite.tests.items()):
    test = _test_name(test_id, result)
    shown = [_of_launch(test, finding) for finding in _launches(result, suite)]
    shown += [Entry(test, kind, words) for kind, words in _outcomes(result)]
    numbered = result.numbered and _test_name(result.numbered, result)
    found += [dataclasses.replace(entry, test_id=test_id, numbered=numbered)
              for entry in dict.fromkeys(shown)]
  return found


def migrated(old: list[Entry], new: list[Entry]) -> list[Entry]:
  """Returns stored entries as the run that showed `new` would have them."""
  patterns: dict[str, dict[str, re.Pattern[str]]] = collections.defaultdict(
      dict)
  for name in {entry.numbered for entry in new} - {""}:
    pattern = re.escape(name).replace(r"\#", r"\d+")
    patterns[_without_numbers(name)][name] = re.compile(pattern)
  plain = {entry.test for entry in new if not entry.numbered}
  refused = {entry.test: entry for entry in new
             if entry.finding and entry.bytes is None}

  found = []
  for entry in old:
    if entry.words == NO_ASSEMBLER:  # Depth is no gap.
      continue
    test = text.without_ids(entry.test)
    alike = {} if test in plain else patterns[_without_numbers(test)]
    numbered = next((name for name in alike if alike[name].fullmatch(test)), "")
    entry = dataclasses.replace(entry, test=test, numbered=numbered,
                                words=text.without_ids(entry.words))
    if entry.kind == "gap":
      entry = dataclasses.replace(entry, words=_kind_of(entry.words).value)
    if test in refused and _is_jaxs_error_for(refused[test], entry):
      found.append(refused[test])
      entry = dataclasses.replace(entry, words=A_REFUSAL)
    found.append(entry)
  return found


def _kind_of(stored: str) -> results.GapKind:
  """Release 0.5.0 stored a gap as a sentence."""
  for words, kind in _GAPS.items():
    if words in stored or stored == kind.value:
      return kind
  return results.GapKind.FOREIGN_CODE


def _without_numbers(name: str) -> str:
  return re.sub(r"[\d#]+", "#", name)


def _is_jaxs_error_for(launch: Entry, failure: Entry) -> bool:
  """Release 0.4.0 stored a refusal during tracing as a plain failure."""
  message = failure.words.partition(": ")[2]
  if not (failure.kind == "fails" and message and launch.finding):
    return False
  return " ".join(launch.finding.reason.split()).endswith(message)


def tests_that_ran(suite: results.Suite) -> set[str]:
  return {_test_name(test_id, result)
          for test_id, result in suite.tests.items() if not result.skipped}


def _test_name(test_id: str, result: results.Result) -> str:
  """pytest's ids start with a path that depends on where it is started."""
  if not result.file:
    return test_id
  _, colons, name = test_id.partition("::")
  file = paths.within_package(result.file)
  return file + colons + text.without_machine(name)


def _launches(
    result: results.Result, suite: results.Suite
) -> Iterator[results.Finding]:
  """Leaves out the overflows that are only steps of a search for blocks."""
  searched = set()
  for finding in result.findings:
    if finding.device != suite.device:
      continue
    if finding.is_overflow and result.fallback:
      if finding.label in searched:
        continue
      searched.add(finding.label)
    yield finding


def _of_launch(test: str, finding: results.Finding) -> Entry:
  file = paths.within_package(finding.source.rpartition(":")[0])
  return Entry(
      test, LAUNCH, finding.cause, f"{finding.kernel} ({file})",
      finding.operands, finding.bytes, finding.spills_heavily,
      len(finding.lost), finding)


def _outcomes(result: results.Result) -> Iterator[tuple[str, str]]:
  """To end at a refusal is no entry, as the launch says that already."""
  if failure := result.failure:
    if failure.finding:
      yield "fails", AN_OVERFLOW if failure.finding.is_overflow else A_REFUSAL
    else:
      words = f"{failure.type}: {failure.detail}".removesuffix(": ")
      yield "fails", text.without_machine(words)
  elif result.fallback is results.Fallback.SHRUNK:
    yield "shrunk", result.shrink or "some examples are left out"
  elif result.fallback:
    yield "skipped", "for shared memory"
  for gap in result.gaps:
    yield "gap", gap.kind.value
