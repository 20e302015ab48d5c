"""What each test showed on a GPU, in words that no machine changes."""

import collections
import dataclasses

from jax_smem_util._src.results import paths
from jax_smem_util._src.results import results

AN_OVERFLOW, A_REFUSAL = "an overflow", "a refusal"
FOR_SHARED_MEMORY = "for shared memory"


@dataclasses.dataclass(frozen=True)
class Entry:
  """One line of a baseline, whose keys are these fields but the last two."""

  # As "name (file)".
  kernel: str = dataclasses.field(default="", compare=False)
  on: str = ""  # Its operands' types and shapes.
  bytes: int | None = None
  refused: str = ""  # Why the GPU refuses it, if it does.
  spills: bool = False  # Only heavy spills count.
  lost: int = 0  # How many configurations its autotuner drops.
  fails: str = ""  # A failure's type. Its text could hold paths and secrets.
  shrunk: str = ""  # The blocks, before and after.
  skipped: str = ""
  gap: str = ""  # Its kind.
  # All that is known of a launch, if it comes from this run.
  finding: results.Finding | None = dataclasses.field(
      default=None, compare=False)
  message: str = dataclasses.field(default="", compare=False)  # A failure's.

  @property
  def fits(self) -> bool:
    return self.bytes is not None and not self.refused


Lines = dict[str, list[Entry]]  # By "file::test".


@dataclasses.dataclass
class State:
  """A suite on one GPU."""

  limit: int
  device_count: int | None = None  # If one was asked for.
  compilers: dict[str, str] = dataclasses.field(default_factory=dict)
  tests: Lines = dataclasses.field(default_factory=dict)
  from_format: int | None = None  # An older format that its lines came from.

  @property
  def has_launches(self) -> bool:
    return any(entry.kernel for lines in self.tests.values() for entry in lines)


def without(these: list[Entry], those: list[Entry]) -> list[Entry]:
  """Returns `these`, less one equal entry for each of `those`."""
  return list(
      (collections.Counter(these) - collections.Counter(those)).elements())


def of_result(result: results.Result, device: str) -> list[Entry]:
  found = [_of_launch(finding) for finding in result.findings
           if finding.device == device]
  if result.failure:
    found.append(
        Entry(fails=_type_of(result.failure), message=result.failure.detail))
  elif result.fallback is results.Fallback.SHRUNK:
    found.append(Entry(shrunk=result.shrink or "some examples are left out"))
  elif result.fallback:
    found.append(Entry(skipped=FOR_SHARED_MEMORY))
  return found + [Entry(gap=gap.kind.value) for gap in result.gaps]


def _of_launch(finding: results.Finding) -> Entry:
  file = paths.within_package(finding.source.rpartition(":")[0])
  return Entry(
      f"{finding.kernel} ({file})", finding.operands, finding.bytes,
      finding.cause, finding.spills_heavily, len(finding.lost), finding=finding)


def _type_of(failure: results.Failure) -> str:
  if failure.finding:
    return AN_OVERFLOW if failure.finding.is_overflow else A_REFUSAL
  return failure.type
