"""Judges a fleet's runs, and puts that into words."""

import dataclasses

from jax_smem_util._src.gate import baselines
from jax_smem_util._src.gate import changes
from jax_smem_util._src.gate import fleet
from jax_smem_util._src.records import caveats
from jax_smem_util._src.records import results
from jax_smem_util._src.records import text

_SHOWN = 20  # Of what does not fail the check.


@dataclasses.dataclass
class Section:
  title: str
  items: list[str]
  fails: bool = False

  def shown(self) -> list[str]:
    if self.fails or len(self.items) <= _SHOWN:
      return self.items
    return [*self.items[:_SHOWN], f"and {len(self.items) - _SHOWN} more"]


@dataclasses.dataclass
class Verdict:
  """What is to be said of one GPU."""

  sections: list[Section] = dataclasses.field(default_factory=list)
  is_worse: bool = False  # Than the baseline, so that --update would accept it.
  is_better: bool = False
  is_stale: bool = False  # Whether --update would change the baseline at all.

  @property
  def fails(self) -> bool:
    return any(section.fails for section in self.sections)

  def add(self, title: str, items: list[str], fails: bool = False) -> None:
    if items:
      self.sections.append(Section(title, items, fails))


def state_of(job: fleet.Job) -> baselines.State:
  assert job.suite
  return baselines.state_of(job.suite, job.gpu.known_limit(), job.device_count)


def judge(
    job: fleet.Job, old: baselines.State | None, max_growth: float, strict: bool
) -> Verdict:
  verdict, suite, gpu = Verdict(), job.suite, job.gpu.kind
  if suite is None:
    verdict.add(f"No verdict on {gpu}", job.trouble.splitlines(), fails=True)
    return verdict

  new = state_of(job)
  if old is None:
    verdict.add(f"Failing on {gpu}", _failures(suite), fails=True)
    if not suite.users():
      verdict.add(f"Nothing checked on {gpu}", ["no test reached a kernel"],
                  fails=True)
  else:
    found = changes.compare(old, new, suite, max_growth)
    worse = [change.words for change in found if change.is_worse]
    better = [change.words for change in found if not change.is_worse]
    verdict.is_worse, verdict.is_better = bool(worse), bool(better)
    verdict.is_stale = old != new
    verdict.add(f"Worse on {gpu}", worse, fails=True)
    verdict.add(f"Better on {gpu}", better)
    verdict.add(f"Set up otherwise than for the baseline, on {gpu}",
                _set_up_changes(old, new))
    verdict.add(f"Failing on {gpu}", _failures(suite))

  for how in ("skipped", "shrunk"):
    verdict.add(f"{how.title()} for shared memory on {gpu}",
                suite.that_gave_up(how))
  for title, gaps in suite.gaps().items():
    verdict.add(f"{title}, on {gpu}", gaps, fails=strict)
  verdict.add(f"Unchecked on {gpu}",
              list(map(caveats.unassembled, suite.unassembled)), fails=strict)
  verdict.add(f"Not sure on {gpu}", suite.notes)
  return verdict


def _failures(suite: results.Suite) -> list[str]:
  return [f"{test}: {text.shortened(result.failure_in_full)}"
          for test, result in sorted(suite.tests.items()) if result.failure]


def _set_up_changes(old: baselines.State, new: baselines.State) -> list[str]:
  before = old.compilers | {"the device count": str(old.device_count or 1)}
  after = new.compilers | {"the device count": str(new.device_count or 1)}
  return [f"{name} went from {before.get(name, 'none')} to"
          f" {after.get(name, 'none')}, which may explain a change"
          for name in before | after if before.get(name) != after.get(name)]
