"""A run: its mode and its results. This file imports no JAX."""

from collections.abc import Iterator
import contextlib
import dataclasses
import os
import pathlib
import threading
from typing import NoReturn

from jax_smem_util._src.core import blocks
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.records import results
from jax_smem_util._src.simulation import usages


class _Thread(threading.local):
  usage: usages.Usage | None = None


@dataclasses.dataclass
class Run:
  """Made by a runner, from its flags or from JAX_SMEM_DEVICE.

  Attributes:
    check_only: Whether kernels are checked and not run.
    strict: Whether anything unchecked fails the run.
    device_count: How many GPUs there are to be, if the user said.
    results_file: Where `check` waits for the results.
    has_flags: Whether a flag of ours asked for it, and not the variable alone.
    tests: The result of each test that has ended.
    outside: What was done outside any test.
    is_summed_up: Whether a runner that this one started has done that.
  """

  check_only: bool = False
  strict: bool = False
  device_count: int | None = None
  results_file: pathlib.Path | None = None
  has_flags: bool = False
  tests: dict[str, results.Result] = dataclasses.field(default_factory=dict)
  outside: usages.Usage = dataclasses.field(default_factory=usages.Usage)
  is_summed_up: bool = False
  _open: list[usages.Usage] = dataclasses.field(default_factory=list)
  _thread: _Thread = dataclasses.field(default_factory=_Thread)

  def insists_on(self, device: devices.Device) -> bool:
    """Whether a flag asked for `device`, whose kernels must then be checked."""
    return self.has_flags and device == gpu()

  @property
  def usage(self) -> usages.Usage:
    """The running test's. A thread that runs none works for the latest."""
    if self._thread.usage:
      return self._thread.usage
    return self._open[-1] if self._open else self.outside

  @property
  def is_in_test(self) -> bool:
    return self._thread.usage is not None

  @contextlib.contextmanager
  def tracking(self, usage: usages.Usage) -> Iterator[usages.Usage]:
    """Has `usage` hear of all that the code inside does."""
    before, self._thread.usage = self._thread.usage, usage
    self._open.append(usage)
    try:
      yield usage
    finally:
      self._thread.usage = before
      self._open = [other for other in self._open if other is not usage]

  def add_result(self, test: str, result: results.Result) -> None:
    self.tests.setdefault(test, results.Result()).add(result)

  @property
  def lacks_a_verdict(self) -> bool:
    """Whether a compiler that it insists on is missing, whoever caught that."""
    return any(result.missing_plugin and result.no_verdict
               for result in (self.outside.result, *self.tests.values()))

  def suite(self, device: devices.Device) -> results.Suite:
    tests = {results.OUTSIDE: self.outside.result} | self.tests
    return results.Suite(device.kind, tests)


_runs = [Run()]


def current() -> Run:
  """For JAX's hooks and the core's listeners, which can be passed nothing."""
  return _runs[-1]


def gpu() -> devices.Device | None:
  """Returns the GPU of the whole process. A flag sets the variable for it."""
  device = devices.process_device()
  return device if device and device.is_gpu else None


@contextlib.contextmanager
def entered(run: Run) -> Iterator[None]:
  current().is_summed_up = True
  _runs.append(run)
  try:
    yield
  finally:
    _runs.pop()


def bazels_shard() -> str:
  """Returns "1/4" in the first of four shards, and "" in a whole run."""
  total = os.environ.get("TEST_TOTAL_SHARDS", "")
  if total in ("", "0", "1"):
    return ""
  return f"{int(os.environ.get('TEST_SHARD_INDEX') or 0) + 1}/{total}"


def note_outcome(outcome: outcomes.Outcome) -> None:
  """Hears that a decorator, or a test's own skip, dealt with an overflow."""
  if outcome.need is None and not outcome.after:
    return
  usage = current().usage
  if outcome.after or outcome.one_example:
    usage.result.gave_up = usage.result.gave_up or "shrunk"
    usage.refusals.clear()
    if outcome.before and outcome.after:
      usage.result.shrink = (f"{blocks.format_blocks(outcome.before)} to"
                             f" {blocks.format_blocks(outcome.after)}")
  else:
    usage.result.gave_up = "skipped"
    usage.result.ended_at_refusal = True


def cannot_run(device: devices.Device, reason: str) -> NoReturn:
  """Skips the running test, which only a real GPU can run."""
  __tracebackhide__ = True
  current().usage.result.not_run = reason
  outcomes.skip(outcomes.Outcome(device, reason), every_example=True)
