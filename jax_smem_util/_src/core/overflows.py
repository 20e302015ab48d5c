"""Tells a shared memory overflow from every other error."""

from collections.abc import Callable
import dataclasses
import re
from typing import TypeVar
import unittest

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class SmemOverflow:
  """A compiler's report of an overflow.

  Attributes:
    requested: Bytes needed, or None if the message has no numbers.
    available: The limit in bytes, likewise.
    mosaic_gpu: Whether Mosaic GPU reported it, rather than Triton or a tool
      that compiles or launches Triton's kernels.
  """

  requested: int | None
  available: int | None
  mosaic_gpu: bool = dataclasses.field(default=False, compare=False)


# Each wording starts with a literal and repeats nothing without a bound, so a
# search takes linear time. Old releases give no numbers.
_N = r"(0x[\da-fA-F]{1,16}|-?\d{1,19})"
_MOSAIC_GPU = ("kernel exceeds available shared memory"
               rf"(?:: smem_bytes={_N} > max_smem_bytes={_N})?")
_WORDINGS = (
    _MOSAIC_GPU,
    # XLA.
    "Shared memory size limit exceeded"
    rf"(?:: requested {_N}, available:? {_N})?",
    # jaxlib, for jax-triton.
    rf"Shared memory requested (?:\({_N} b\) )?exceeds device resources"
    rf"(?: \({_N} b\))?",
    # Triton.
    "out of resource: shared memory"
    rf"(?:, Required: {_N}, Hardware limit: {_N})?",
    # ptxas.
    rf"uses too much shared data(?: \({_N} bytes, {_N} max\))?",
    # AMD's code generator.
    rf"local memory \({_N}\) exceeds limit \({_N}\)",
)


def parse_smem_error(error: BaseException | str) -> SmemOverflow | None:
  """Returns the overflow that `error` reports, or None if it is anything else.

  Exceptions are read as `match_error` reads them.
  """
  if isinstance(error, BaseException):
    return match_error(error, parse_smem_error)
  if not isinstance(error, str):
    raise TypeError(f"Expected an exception or a string, got {error!r}.")
  for wording in _WORDINGS:
    if match := re.search(wording, error):
      requested, available = (
          None if n is None else int(n, 16 if "x" in n else 10)
          for n in match.groups())
      return SmemOverflow(requested, available, wording is _MOSAIC_GPU)
  return None


def match_error(
    error: BaseException, match: Callable[[str], T | None]
) -> T | None:
  """Returns `match(message)` for the message that explains `error`, or None.

  An error is explained by its own message or by its `__cause__`. `__context__`
  does not count: that is a new bug, hit while handling the old error. A group
  matches only if all its members do. A failed assertion, a skip and an
  interrupt never match, whatever they quote.
  """
  def visit(error: BaseException | None, seen: set[int]) -> T | None:
    found = None
    while error is not None and id(error) not in seen:
      seen = seen | {id(error)}
      if not isinstance(error, Exception) or isinstance(
          error, (AssertionError, unittest.SkipTest)):
        return None
      if isinstance(error, ExceptionGroup):
        members = [visit(member, seen) for member in error.exceptions]
        return None if None in members else members[0]
      found = found or match(str(error))
      error = error.__cause__
    return found

  return visit(error, set())
