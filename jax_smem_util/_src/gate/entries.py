"""What each test showed on a GPU, in words that no machine changes."""

import dataclasses

from jax_smem_util._src.results import paths
from jax_smem_util._src.results import results

AN_OVERFLOW, A_REFUSAL = "an overflow", "a refusal"
FOR_SHARED_MEMORY = "for shared memory"


@dataclasses.dataclass(frozen=True)
class Entry:
  """One line of a baseline, whose keys are these fields but the last.

  Attributes:
    kernel: A launch's "name (file)". A name is no difference.
    on: Its operands' types and shapes.
    bytes: Its need, if it could be compiled.
    refused: Why the GPU refuses it, if it does.
    spills: Whether it spills heavily.
    lost: How many configurations its autotuner drops.
    fails: A failure's type. Its text could hold paths and secrets.
    shrunk: A shrink's blocks, before and after.
    skipped: What a test is skipped for.
    gap: A gap's kind.
    finding: All that is known of a launch, if it comes from this run.
  """

  kernel: str = dataclasses.field(default="", compare=False)
  on: str = ""
  bytes: int | None = None
  refused: str = ""
  spills: bool = False
  lost: int = 0
  fails: str = ""
  shrunk: str = ""
  skipped: str = ""
  gap: str = ""
  finding: results.Finding | None = dataclasses.field(
      default=None, compare=False)


Lines = dict[str, list[Entry]]  # By "file::test".


@dataclasses.dataclass
class State:
  """A suite on one GPU.

  Attributes:
    limit: The GPU's shared memory.
    device_count: How many of it were simulated, if that was asked for.
    compilers: The version of each.
    tests: The lines of each test that showed anything.
    from_format: The older format that some of those came from, if any did.
  """

  limit: int
  device_count: int | None = None
  compilers: dict[str, str] = dataclasses.field(default_factory=dict)
  tests: Lines = dataclasses.field(default_factory=dict)
  from_format: int | None = None


def of_result(result: results.Result, device: str) -> list[Entry]:
  found = [_of_launch(finding) for finding in result.findings
           if finding.device == device]
  if result.failure:
    found.append(Entry(fails=_type_of(result.failure)))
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
