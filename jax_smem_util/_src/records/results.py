"""What a simulated run found, in a form that can leave its process."""

import dataclasses
import functools
import json
import pathlib
import re
from typing import Any

from jax_smem_util._src.core import outcomes
from jax_smem_util._src.records import parts
from jax_smem_util._src.records import paths

OUTSIDE = "(outside any test)"  # It stands in for a test's id.
XFAILED = "expected to fail"  # pytest counts that among its skips.
SHARED_MEMORY = "shared memory"
# What a test fails with if a kernel is the cause. Its finding says the rest.
AN_OVERFLOW, A_REFUSAL = "an overflow", "a refusal"
_GENERIC_WORDS = frozenset(
    "anonymous batched body call entry f fn fun func inner kernel lambda locals"
    " main module run scoped unknown wrapped wrapper".split())


def is_generic(name: str) -> bool:
  """Whether a name says nothing of which kernel it is."""
  return _GENERIC_WORDS.issuperset(re.findall(r"[^\W_]+", name.lower()))


def label(kernel: str, source: str) -> str:
  return f"{kernel} ({paths.portable(source)})" if source else kernel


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
  unassembled: str = ""
  unsized: str = ""
  buffers: tuple[parts.Buffer, ...] = dataclasses.field(
      default=(), compare=False)
  target: str = dataclasses.field(default="", compare=False)

  @classmethod
  def from_json(cls, fields: dict[str, Any]) -> "Finding":
    return dataclasses.replace(
        cls(**fields), lost=tuple(fields["lost"]), notes=tuple(fields["notes"]),
        buffers=tuple(parts.Buffer(**each) for each in fields["buffers"]))

  @property
  def breakdown(self) -> list[str]:
    """For an overflow, lines that say where its bytes go."""
    if not self.is_overflow:
      return []
    return parts.lines(self.buffers, self.bytes or 0)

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


@dataclasses.dataclass
class Result:
  """What one test did. Each string is "" unless it applies.

  Attributes:
    file: Where it is on this machine, if pytest ran it.
    numbered: Its id with "#" for its index, if it is one of numbered cases.
    findings: Its kernels.
    unchecked: What it ran, or may have run, that could not be checked.
    unchecked_kernels: The labels of the kernels among that.
    guesses: What it read that had to be guessed.
    not_run: Why this machine could not run it.
    stopped_early: The error that a placeholder's values may have caused.
    failure: What it failed with, in words that are the same on every machine.
    failure_in_full: The same with the error's own words.
    skipped: Why pytest skipped it, unless that was as it was only checked.
    is_expected_to_fail: Whether it is marked as xfail.
    shrink: Its blocks before and after, if they were shrunk.
    gave_up: "shrunk" or "skipped", if it was that for shared memory.
    ended_at_refusal: Whether an overflow or another refusal ended it.
    no_verdict: Why a compiler gave no answer.
    missing_plugin: The same, if that is since it is not installed.
  """

  file: str = ""
  numbered: str = ""
  findings: list[Finding] = dataclasses.field(default_factory=list)
  unchecked: list[str] = dataclasses.field(default_factory=list)
  unchecked_kernels: list[str] = dataclasses.field(default_factory=list)
  guesses: list[str] = dataclasses.field(default_factory=list)
  not_run: str = ""
  stopped_early: str = ""
  failure: str = ""
  failure_in_full: str = ""
  skipped: str = ""
  is_expected_to_fail: bool = False
  shrink: str = ""
  gave_up: str = ""
  ended_at_refusal: bool = False
  no_verdict: str = ""
  missing_plugin: str = ""

  @property
  def has_run(self) -> bool:
    return self.skipped in ("", XFAILED)

  def add(self, other: "Result") -> None:
    """Takes on all that `other` has, with no repeats."""
    for field in dataclasses.fields(self):
      ours, theirs = getattr(self, field.name), getattr(other, field.name)
      if isinstance(ours, list):
        ours += [item for item in theirs if item not in ours]
      elif not ours:
        setattr(self, field.name, theirs)

  def as_json(self) -> dict[str, Any]:
    return dataclasses.asdict(self)

  @classmethod
  def from_json(cls, fields: dict[str, Any]) -> "Result":
    findings = list(map(Finding.from_json, fields["findings"]))
    return dataclasses.replace(cls(**fields), findings=findings)


@dataclasses.dataclass
class Suite:
  """A run that has reached its end.

  Attributes:
    device: The simulated GPU's kind.
    tests: Each test's result by its id, and that of the code outside them.
    compilers: The version of each.
  """

  device: str
  tests: dict[str, Result]
  compilers: dict[str, str] = dataclasses.field(default_factory=dict)

  @functools.cached_property
  def users(self) -> dict[Finding, list[str]]:
    """Maps each finding, the fullest first, to the tests that have it."""
    users: dict[Finding, list[str]] = {}
    for test, result in sorted(self.tests.items()):
      for finding in result.findings:
        users.setdefault(finding, []).append(test)
    ranked = sorted(users, key=lambda each: (-each.fullness, each.label))
    return {finding: users[finding] for finding in ranked}

  def is_handled(self, tests: list[str]) -> bool:
    """Whether the tests that met a refusal all got past it."""
    return not any(self.tests[test].failure for test in tests)

  def that_gave_up(self, how: str) -> list[str]:
    return [test for test, result in sorted(self.tests.items())
            if result.gave_up == how and not result.failure]

  @property
  def unassembled(self) -> list[str]:
    """Lists why instructions went unchecked."""
    return sorted(filter(None, {each.unassembled for each in self.users}))

  @property
  def missing_plugins(self) -> list[str]:
    causes = {result.missing_plugin for result in self.tests.values()}
    return sorted(filter(None, causes))

  @property
  def notes(self) -> list[str]:
    """Lists what was guessed or supposed."""
    notes: set[str] = set()
    for result in self.tests.values():
      notes.update(result.guesses, *(each.notes for each in result.findings))
    return sorted(notes)

  def write(self, file: pathlib.Path) -> None:
    file.write_text(json.dumps(dataclasses.asdict(self)))

  @classmethod
  def read(cls, file: pathlib.Path) -> "Suite":
    fields = json.loads(file.read_text())
    tests = {test: Result.from_json(result)
             for test, result in fields["tests"].items()}
    return cls(**fields | {"tests": tests})


@dataclasses.dataclass(frozen=True)
class Progress:
  """Written as each test starts.

  Attributes:
    test: The test that is starting.
    ended: How many have ended.
    total: How many there are, or 0 if that is not known.
    compiled: How many kernels were not in the cache.
  """

  test: str = ""
  ended: int = 0
  total: int = 0
  compiled: int = 0

  def write(self, results_file: pathlib.Path) -> None:
    draft = results_file.with_suffix(".draft")
    draft.write_text(json.dumps(dataclasses.asdict(self)))
    draft.replace(results_file.with_suffix(".progress"))

  @classmethod
  def read(cls, results_file: pathlib.Path) -> "Progress":
    file = results_file.with_suffix(".progress")
    return cls(**json.loads(file.read_text())) if file.exists() else cls()
