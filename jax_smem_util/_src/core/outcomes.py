"""Announces the coverage that a test gave up: a skip, or smaller blocks."""

from collections.abc import Callable, Mapping
import dataclasses
import logging
import sys
from typing import Any, NoReturn
import unittest

from jax_smem_util._src.core import chains
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import overflows

# Bytes a thread. On an H100, kernels that spilled more were at best half as
# fast as with other blocks, and one that spilled less was the fastest.
HEAVY_SPILL = 256
_DEALT_WITH = "_jax_smem_util_dealt_with"  # An attribute of an exception.

logger = logging.getLogger(__name__)


def is_heavy(spilled_bytes: int | None) -> bool:
  """Whether a spill of registers is large enough to make a kernel slow."""
  return spilled_bytes is not None and spilled_bytes > HEAVY_SPILL


@dataclasses.dataclass(frozen=True)
class Need:
  """How much shared memory a test's kernel needs, and how much there is.

  Attributes:
    device: The GPU that it is needed on.
    requested: The bytes needed, if they are known.
    available: The limit that applied, if it is known.
    exact: Whether a compiler gave `requested`, and not an estimate.
    note: Words to add to a skip's reason.
    spilled_bytes: What each thread spills, if that is known.
    not_checked: Sentences that name the code which `requested` leaves out.
  """

  device: devices.Device
  requested: int | None
  available: int | None
  exact: bool
  note: str = ""
  spilled_bytes: int | None = None
  not_checked: tuple[str, ...] = ()

  @classmethod
  def of(cls, error: BaseException, device: devices.Device) -> "Need | None":
    """Reads the need from `error`, if that is an overflow."""
    if not (found := overflows.parse_smem_error(error)):
      return None
    return cls(device, found.requested, found.available or device.smem_limit,
               exact=True, note=overflows.handled_error(error))

  @property
  def fits(self) -> bool:
    return (self.requested is not None and self.available is not None
            and self.requested <= self.available)

  def explain(self, detail: str = "") -> str:
    """Returns the need and the limit in words, as the reason for a skip."""
    device = self.device
    amount = "more" if self.requested is None else f"{self.requested} B of"
    limit = "too little" if self.available is None else f"{self.available} B"
    owner = f"{device.kind} has {limit}"
    if device.smem_limit and self.available != device.smem_limit:
      owner = (f"a limit of {limit} applied, though {device.kind} has"
               f" {device.smem_limit} B")  # As under JAX's own cap for tests.
    return (f"needs {amount} shared memory; {owner}{detail}{self.note}"
            + ("" if self.exact else " [estimated]"))


@dataclasses.dataclass(frozen=True)
class Outcome:
  """A test's skip. If it has `before` and `after`, it is a shrink instead."""

  device: devices.Device
  reason: str
  need: Need | None = None
  test: Callable[..., Any] | None = None
  before: Mapping[str, int] | None = None
  after: Mapping[str, int] | None = None
  arguments: Mapping[str, Any] | None = None  # What a shrunk test ran with.
  one_example: bool = False  # Of a hypothesis test, which goes on.


_listeners: list[Callable[[Outcome], None]] = []


def add_listener(listener: Callable[[Outcome], None]) -> Callable[[], None]:
  """Has `listener` hear of each skip and shrink. Returns what removes it."""
  _listeners.append(listener)
  return lambda: _listeners.remove(listener)


class Skipped(unittest.SkipTest):
  """A skip that the listeners have been told of."""


def note_dealt_with(error: BaseException) -> None:
  """Marks an error as one that a decorator answered with smaller blocks."""
  for link in chains.walk(error, chains.CAUSE, chains.MEMBERS):
    vars(link)[_DEALT_WITH] = True


def is_dealt_with(error: BaseException) -> bool:
  return _DEALT_WITH in vars(error)


def announce(outcome: Outcome) -> None:
  """Logs a skip or a shrink, and tells the listeners."""
  level = logging.WARNING if outcome.after else logging.INFO
  name = getattr(outcome.test, "__qualname__", "test")
  logger.log(level, "%s: %s", name, outcome.reason)
  for listener in _listeners:
    listener(outcome)


def skip(outcome: Outcome, *, every_example: bool = False) -> NoReturn:
  """Skips the running test, or under hypothesis only the running example."""
  __tracebackhide__ = True
  hypothesis = sys.modules.get("hypothesis")
  if hypothesis and not every_example and (
      hypothesis.currently_in_test_context()):
    announce(dataclasses.replace(outcome, one_example=True))
    hypothesis.reject()
  announce(outcome)
  raise Skipped(outcome.reason)
