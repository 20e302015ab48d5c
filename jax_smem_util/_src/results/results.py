"""What a simulated run found. It is pickled to leave its process."""

from collections.abc import Iterable
import dataclasses
import enum
import functools
import re
from typing import Any

from jax_smem_util._src.core import outcomes
from jax_smem_util._src.results import paths

OUTSIDE = "(outside any test)"  # It stands in for a test's id.
SHARED_MEMORY = "shared memory"
PLUGINS_FAILURE = "a failure"  # The type of one that no error came with.
_GENERIC_WORDS = frozenset(
    "anonymous batched body call entry f fn fun func inner kernel lambda locals"
    " main module run scoped unknown wrapped wrapper".split())


def is_generic(name: str) -> bool:
  """Whether a name says nothing of which kernel it is."""
  return _GENERIC_WORDS.issuperset(re.findall(r"[^\W_]+", name.lower()))


def label(kernel: str, source: str) -> str:
  return f"{kernel} ({paths.portable(source)})" if source else kernel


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
  """What became of one kernel on one GPU.

  Attributes:
    device: The GPU's kind.
    kernel: The kernel's name.
    source: Its "path:line" on this machine.
    bytes: Its need, or None if it could not be compiled.
    device_limit: The GPU's shared memory.
    limit: What it was held to, which is less under JAX's cap for tests.
    cause: In a word or two, why the GPU refuses it. It is "" if it fits.
    reason: The same in full, in the compiler's own words if it has any.
    operands: Their types and shapes.
    details: Its blocks and options.
    configurations: How many its autotuner has, or 0 with no autotuner.
    lost: The configurations that the autotuner drops.
    spilled_bytes: What each thread spills, if that is known.
    notes: What keeps it from being sure that it launches.
    is_exact: Whether `bytes` is what the real GPU would ask for.
    unassembled: If it fits, why no assembler has judged it, if none has.
    unsized: A sentence that names it, if nothing is known of it.
    buffers: What it keeps in shared memory, as far as that is known.
    target: The key of its back end.
  """

  device: str
  kernel: str
  source: str
  bytes: int | None
  device_limit: int
  limit: int
  cause: str = ""
  reason: str = dataclasses.field(default="", compare=False)
  operands: str = ""
  details: str = dataclasses.field(default="", compare=False)
  configurations: int = 0
  lost: tuple[str, ...] = ()
  spilled_bytes: int | None = None
  notes: tuple[str, ...] = ()
  is_exact: bool = True
  unassembled: str = ""
  unsized: str = ""
  buffers: tuple[Buffer, ...] = dataclasses.field(default=(), compare=False)
  target: str = dataclasses.field(default="", compare=False)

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
  def fullness(self) -> float:
    return (self.bytes or 0) / max(self.limit, 1)

  @property
  def label(self) -> str:
    return label(self.kernel, self.source)

  @property
  def description(self) -> str:
    """What the user could change to make it smaller."""
    operands = f"operands {self.operands}" if self.operands else ""
    return ", ".join(filter(None, [operands, self.details]))


class GapKind(enum.Enum):
  """Why a kernel could hide somewhere. A baseline stores the value."""

  FOREIGN_CODE = "code that cannot be sized"
  INTERPRETED = "a kernel that is only interpreted"
  CALLBACK = "a callback that was not called"
  CHILD_PROCESS = "a child process"
  NEEDS_A_GPU = "a need for a real GPU"
  BRANCH = "a branch on a placeholder"
  READ = "a read of a placeholder"
  STOPPED = "an early stop on a placeholder"
  XFAIL = "an early stop that is marked as expected"
  WRITE = "a stop before a change to a file"


@dataclasses.dataclass(frozen=True)
class Gap:
  """A place where a kernel could hide.

  Attributes:
    kind: Why.
    where: The user's "path:line".
    detail: An error, a program's name or the like.
    kernel: The label of the kernel that went unchecked, if there is one.
  """

  kind: GapKind
  where: str = ""
  detail: str = dataclasses.field(default="", compare=False)
  kernel: str = ""


@dataclasses.dataclass(frozen=True)
class Failure:
  """What a test failed with.

  Attributes:
    type: The name of the error's class.
    detail: Its message.
    finding: The kernel whose overflow or refusal is behind it, if any.
  """

  type: str
  detail: str = ""
  finding: Finding | None = None


class Fallback(enum.Enum):
  """What a test did about an overflow."""

  SHRUNK = enum.auto()
  SKIPPED = enum.auto()


@dataclasses.dataclass
class Result:
  """What one test did.

  Attributes:
    file: Where it is on this machine, if pytest ran it.
    findings: Its kernels.
    gaps: What it ran, or might have run, that was not checked.
    guesses: What it read that had to be guessed.
    failure: Why it failed, by its runner's last word.
    skipped: Why its runner skipped it, unless it was only checked.
    fallback: What it did about an overflow.
    shrink: Its blocks before and after, if they were shrunk.
    recorded: The record's line for each of its skips and shrinks.
    no_verdict: Why a compiler gave no answer.
  """

  file: str = ""
  findings: list[Finding] = dataclasses.field(default_factory=list)
  gaps: list[Gap] = dataclasses.field(default_factory=list)
  guesses: list[str] = dataclasses.field(default_factory=list)
  failure: Failure | None = None
  skipped: str = ""
  fallback: Fallback | None = None
  shrink: str = ""
  recorded: list[dict[str, Any]] = dataclasses.field(default_factory=list)
  no_verdict: str = ""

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
  """A run that is over.

  Attributes:
    device: The simulated GPU's kind.
    tests: Each test's result by its id, and that of the code outside them.
    trouble: Why it did not reach its end, if it did not.
    script: The file that was run, if it had no tests.
    compilers: The version of each.
    root: pytest's root, if a file of settings marks it.
    files: The files that pytest collected.
    collected: The id and the file of each test in them, selected or not, and of
      each class that pytest did not look into.
  """

  device: str
  tests: dict[str, Result]
  trouble: str = ""
  script: str = ""
  compilers: dict[str, str] = dataclasses.field(default_factory=dict)
  root: str = ""
  files: list[str] = dataclasses.field(default_factory=list)
  collected: list[tuple[str, str]] = dataclasses.field(default_factory=list)

  @functools.cached_property
  def users(self) -> dict[Finding, list[str]]:
    """Maps each finding, the fullest first, to the tests that have it."""
    users: dict[Finding, list[str]] = {}
    for test, result in sorted(self.tests.items()):
      for finding in dict.fromkeys(result.findings):
        users.setdefault(finding, []).append(test)
    ranked = sorted(users, key=lambda each: (-each.fullness, each.label))
    return {finding: users[finding] for finding in ranked}

  def is_handled(self, finding: Finding) -> bool:
    """Whether the tests that met a refusal all got past it."""
    return not any(self.tests[test].failure for test in self.users[finding])

  @property
  def unassembled(self) -> list[str]:
    """Lists why instructions went unchecked."""
    return sorted(filter(None, {each.unassembled for each in self.users}))

  @property
  def notes(self) -> list[str]:
    """Lists what was guessed or supposed."""
    notes: set[str] = set()
    for result in self.tests.values():
      notes.update(result.guesses, *(each.notes for each in result.findings))
    return sorted(notes)
