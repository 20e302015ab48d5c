"""What each test of a simulated run did, and so how it ends."""

from collections.abc import Iterator
import contextlib
import dataclasses
import re
import threading
import traceback
from typing import Any, NoReturn

from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.records import kernel_list

OUTSIDE = "(outside any test)"
_ABOUT_A_SHAPE = r"assert \S+\.(shape|dtype|ndim|size) == (?!.* and )"


@dataclasses.dataclass
class Usage:
  """What one test, or one shared fixture, has done so far."""

  # Each with the limit that applied, which may be lower than the device's.
  kernels: set[tuple[kernel_list.Kernel, int]] = dataclasses.field(
      default_factory=set)
  unchecked: set[str] = dataclasses.field(default_factory=set)
  not_run: str = ""  # Why this machine could not run the test.
  got_placeholder: bool = False
  # Whether Python has seen a placeholder's values. Until it has, no failure
  # can come from them.
  saw_values: bool = False
  failed_for_real: bool = False  # A comparison failed on more than values.
  stopped_early: bool = False

  def inherit(self, other: "Usage") -> None:
    self.got_placeholder |= other.got_placeholder
    self.saw_values |= other.saw_values

  def add_kernels(self, rows: list[list[Any]]) -> None:
    self.kernels |= {(kernel_list.Kernel(*row[:-1]), row[-1]) for row in rows}

  def excuse(self, error: BaseException | None) -> str | None:
    """Returns a reason if a test that ends with `error` is only "checked"."""
    if not self.got_placeholder:
      return None
    sizes = [kernel.bytes for kernel, limit in self.kernels
             if kernel.bytes <= limit]
    reason = "checked: no kernel, and placeholders stood in for large arrays"
    if sizes:
      reason = (f"checked: {count(len(sizes), 'kernel')} not run; the largest"
                f" fits in {max(sizes)} B")
    if error is None:
      return reason
    if self.saw_values and not self.failed_for_real and _is_from_values(error):
      self.stopped_early = True
      text = str(error).strip().partition("\n")[0][:100]
      return (f"{reason}; stopped early by a placeholder's values"
              f" ({type(error).__name__}: {text})")
    return None

  def as_json(self) -> dict[str, Any]:
    """What the summary needs, in a form that can leave an xdist worker."""
    return {"kernels": [[*kernel, limit] for kernel, limit in self.kernels],
            "unchecked": sorted(self.unchecked), "not_run": self.not_run,
            "stopped_early": self.stopped_early}


def _is_from_values(error: BaseException) -> bool:
  if isinstance(error, BaseExceptionGroup):
    return all(map(_is_from_values, error.exceptions))
  if (behind := error.__context__) and not _is_from_values(behind):
    return False
  frames = traceback.extract_tb(error.__traceback__)
  if frames and re.match(_ABOUT_A_SHAPE, frames[-1].line or ""):
    return False
  return type(error).__name__ == "Failed" or isinstance(  # That is pytest's.
      error, AssertionError | ArithmeticError | RuntimeWarning)


def count(number: int, noun: str) -> str:
  return f"{number} {noun}{'' if number == 1 else 's'}"


@dataclasses.dataclass
class Run:
  """A run's options, and the `Usage.as_json` of each test that has ended."""

  check_only: bool = False
  kernel_file: str | None = None
  tests: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
  outside: Usage = dataclasses.field(default_factory=Usage)
  is_summed_up: bool = False  # By a runner that this one started.


run = Run()
_threads = threading.local()
_open: list[Usage] = []


def current() -> Usage:
  """The running test's usage. A thread that runs none works for the latest."""
  return getattr(_threads, "usage", None) or (_open[-1:] or [run.outside])[0]


def is_in_test() -> bool:
  return getattr(_threads, "usage", None) is not None


@contextlib.contextmanager
def tracking() -> Iterator[Usage]:
  """Gives the code inside a usage of its own."""
  before, usage = getattr(_threads, "usage", None), Usage()
  usage.inherit(run.outside)
  _threads.usage = usage
  _open.append(usage)
  try:
    yield usage
  finally:
    _threads.usage = before
    _open[:] = [other for other in _open if other is not usage]


def cannot_run(device: devices.Device, reason: str) -> NoReturn:
  """Skips the running test, which only a real GPU can run."""
  __tracebackhide__ = True
  current().not_run = reason
  outcomes.skip(outcomes.Outcome(device, reason), every_example=True)
