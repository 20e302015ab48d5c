"""What a simulated run found. It is pickled to leave its process."""

from collections.abc import Iterable
import dataclasses
import enum
import functools
import re
from typing import Any

from jax_smem_util._src.common import text
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.core import refusals
from jax_smem_util._src.results import paths

OUTSIDE = "(outside any test)"  # It stands in for a test's id.
SHARED_MEMORY = "shared memory"
PLUGINS_FAILURE = "a failure"  # The type of one that no error came with.
_GENERIC_WORDS = frozenset(
    "anonymous batched body call decorator entry f fn fun func inner kernel"
    " lambda locals main module run scoped unknown wrapped wrapper".split())


def is_generic(name: str) -> bool:
  """Whether a name says nothing of which kernel it is."""
  return _GENERIC_WORDS.issuperset(re.findall(r"[^\W_]+", name.lower()))


def label(kernel: str, source: str) -> str:
  return f"{kernel} ({paths.portable(source)})" if source else kernel


def name_in(its_label: str) -> str:
  """Returns the kernel's name from a label, such as one in a baseline."""
  return its_label.partition(" (")[0]


@dataclasses.dataclass(frozen=True)
class Buffer:
  """An array in a kernel's shared memory.

  Attributes:
    name: What the kernel's code calls it.
    type: Its type and shape, as in "float16[4,128,64]".
    bytes: Its size.
    stages: For a pipeline's buffer, its first axis.
  """

  name: str
  type: str
  bytes: int
  stages: int | None = None


def total_bytes(buffers: Iterable[Buffer]) -> int:
  return sum(buffer.bytes for buffer in buffers)


@dataclasses.dataclass(frozen=True)
class Finding:
  """What became of one kernel on one GPU."""

  device: str  # The GPU's kind.
  kernel: str
  source: str  # Its "path:line" on this machine.
  bytes: int | None  # None if it could not be compiled.
  device_limit: int
  limit: int  # What it was held to, which is less under JAX's cap for tests.
  cause: str = ""  # In a word or two, why the GPU refuses it, or "" if it fits.
  why: str = dataclasses.field(default="", compare=False)  # The cause in full.
  lacks_a_feature: bool = dataclasses.field(default=False, compare=False)
  operands: str = ""
  details: str = dataclasses.field(default="", compare=False)
  configurations: int = 0  # How many its autotuner has, if it has one.
  lost: tuple[str, ...] = ()  # The configurations that the autotuner drops.
  spilled_bytes: int | None = None  # By each thread, if that is known.
  notes: tuple[str, ...] = ()  # What its compiler's figures rest on.
  doubts: tuple[str, ...] = ()  # The limits that we only suppose it is within.
  is_exact: bool = True
  unassembled: str = ""  # If it fits, why no assembler has judged it.
  unsized: str = ""  # A sentence that names it, if nothing is known of it.
  buffers: tuple[Buffer, ...] = dataclasses.field(default=(), compare=False)
  target: str = dataclasses.field(default="", compare=False)  # Its back end's.

  @property
  def spills_heavily(self) -> bool:
    return outcomes.is_heavy(self.spilled_bytes)

  @property
  def is_overflow(self) -> bool:
    return self.cause == SHARED_MEMORY

  @property
  def is_refused(self) -> bool:
    """Whether it cannot run for a cause other than an overflow."""
    return bool(self.cause) and not self.is_overflow

  @property
  def reason(self) -> str:
    """A sentence that names the GPU, the kernel and why it is refused."""
    return f"{self.device} {self.refusal}"

  @property
  def refusal(self) -> str:
    """The reason without the GPU's name, for a list under that name."""
    return f"cannot run the kernel {self.label}: {self.why}"

  @property
  def remarks(self) -> list[str]:
    """Its notes and its doubts, as sentences that stand alone."""
    doubts = [f"On {self.device}, {doubt}" for doubt in self.doubts]
    return [*self.notes, *doubts]

  def as_error(self) -> refusals.KernelError:
    """Returns what `measure` raises for this refusal."""
    if self.lacks_a_feature:
      return refusals.MissingFeatureError(self.reason, self.why)
    return refusals.KernelError(self.reason, self.why)

  @property
  def fullness(self) -> float:
    return (self.bytes or 0) / max(self.limit, 1)

  @property
  def under_a_cap(self) -> str:
    """Words to add if the limit is JAX's cap for tests, and not the GPU's."""
    is_capped = self.limit < self.device_limit
    return f" under JAX's cap of {self.limit} B" if is_capped else ""

  @property
  def label(self) -> str:
    return label(self.kernel, self.source)

  @property
  def description(self) -> str:
    """Its operands and settings, which the user could change to shrink it."""
    operands = f"operands {self.operands}" if self.operands else ""
    return ", ".join(filter(None, [operands, self.details]))


class GapKind(enum.Enum):
  """Why a kernel could hide somewhere. A baseline stores the value."""

  FOREIGN_CODE = "code that cannot be sized"
  INTERPRETED = "a kernel that is only interpreted"
  CALLBACK = "a callback that was not called"
  CHILD_PROCESS = "a child process"
  NEEDS_A_GPU = "a need for a real GPU"
  CHOICE = "a read of a placeholder that could choose a kernel"
  READ_UNDER_TEST = "a read of a placeholder by the code under test"
  READ_ON_IMPORT = "a read of a placeholder on import"


@dataclasses.dataclass(frozen=True)
class Gap:
  """A place where a kernel could hide."""

  kind: GapKind
  where: str = ""  # The user's "path:line".
  detail: str = dataclasses.field(default="", compare=False)
  kernel: str = ""  # The label of the kernel that went unchecked, if any.

  def __str__(self) -> str:
    where = f" at {self.where}" if self.where else ""
    detail = f" ({text.shortened(self.detail)})" if self.detail else ""
    return self.kind.value + where + detail


@dataclasses.dataclass(frozen=True)
class Failure:
  """What a test failed with."""

  type: str  # The name of the error's class.
  detail: str = ""
  finding: Finding | None = None  # The overflow or refusal behind it, if any.
  is_caught: bool = False  # Whether the test went on after that overflow.


class Fallback(enum.Enum):
  """What a test did about an overflow."""

  SHRUNK = enum.auto()
  SKIPPED = enum.auto()


@dataclasses.dataclass
class Result:
  """What one test did."""

  file: str = ""  # Where it is on this machine, if pytest ran it.
  findings: list[Finding] = dataclasses.field(default_factory=list)
  gaps: list[Gap] = dataclasses.field(default_factory=list)
  guesses: list[str] = dataclasses.field(default_factory=list)
  failure: Failure | None = None  # After any xfail mark and rerun.
  skipped: str = ""  # Why its runner skipped it, unless it was only checked.
  fallback: Fallback | None = None
  shrink: str = ""  # Its blocks before and after, if they were shrunk.
  # The record's line for each of its skips and shrinks.
  recorded: list[dict[str, Any]] = dataclasses.field(default_factory=list)
  no_verdict: str = ""  # Why a compiler gave no answer.

  def add(self, other: "Result") -> None:
    """Takes on all that `other` has and this lacks."""
    for field in dataclasses.fields(self):
      ours, theirs = getattr(self, field.name), getattr(other, field.name)
      if isinstance(ours, list):
        ours += [item for item in theirs if item not in ours]
      elif not ours:
        setattr(self, field.name, theirs)


@dataclasses.dataclass
class Suite:
  """A run that is over."""

  device: str  # The simulated GPU's kind.
  tests: dict[str, Result]  # By their ids, and OUTSIDE.
  trouble: str = ""  # Why it did not reach its end, if it did not.
  script: str = ""  # The file that was run, if it had no tests.
  compilers: dict[str, str] = dataclasses.field(default_factory=dict)
  root: str = ""  # pytest's, if a file of settings marks it.
  # All that pytest collected, selected or not. Each test has its id and its
  # file, and so has each class that pytest did not look into.
  files: list[str] = dataclasses.field(default_factory=list)
  collected: list[tuple[str, str]] = dataclasses.field(default_factory=list)

  @functools.cached_property
  def tests_by_finding(self) -> dict[Finding, list[str]]:
    """Maps each finding, the fullest first, to the tests that have it."""
    users: dict[Finding, list[str]] = {}
    for test, result in sorted(self.tests.items()):
      for finding in dict.fromkeys(result.findings):
        users.setdefault(finding, []).append(test)
    ranked = sorted(users, key=lambda found: (-found.fullness, found.label))
    return {finding: users[finding] for finding in ranked}

  def is_handled(self, finding: Finding) -> bool:
    """Whether the tests that met a refusal all got past it."""
    return not any(self.tests[test].failure
                   for test in self.tests_by_finding[finding])

  @property
  def unassembled(self) -> list[str]:
    """Lists why instructions went unchecked."""
    return sorted(filter(
        None, {finding.unassembled for finding in self.tests_by_finding}))

  @property
  def notes(self) -> list[str]:
    """Lists what was guessed or supposed."""
    notes: set[str] = set()
    for result in self.tests.values():
      notes.update(result.guesses)
      for finding in result.findings:
        notes.update(finding.notes, finding.doubts)
    return sorted(notes)
