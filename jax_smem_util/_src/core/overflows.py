"""Tells a shared memory overflow from every other error."""

from collections.abc import Callable
import dataclasses
import re
from typing import TypeVar
import unittest

from jax_smem_util._src.core import chains

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class SmemOverflow:
  """A compiler's report that a kernel needs too much shared memory.

  `parse_smem_error` returns one.

  Attributes:
    requested: The bytes needed, or None if the message does not say.
    available: The limit in bytes, or None if the message does not say.
    mosaic_gpu: Whether Mosaic GPU reported it.
    cute_dsl: Whether CuTe DSL reported it.
  """

  requested: int | None
  available: int | None
  mosaic_gpu: bool = dataclasses.field(default=False, compare=False)
  cute_dsl: bool = dataclasses.field(default=False, compare=False)


# Each wording starts with a literal, so a search takes linear time. In them, #
# is a number, and a space is any that a log may have wrapped or indented.
_WORDINGS = [
    wording.replace(" ", r"\s+(?:E\s+)?").replace(
        "#", r"(0x[\da-fA-F]{1,16}|-?\d{1,19})(?![\dx])")
    for wording in (
        "kernel exceeds available shared memory"  # Mosaic GPU.
        "(?:[:.]? smem_bytes=#(?: > (?:max_smem_bytes=)?#)?)?",
        "Allocated smem size in bytes #"  # CuTe DSL, as it compiles.
        "(?: exceeds the accessible capacity(?: #)?|(?: exceeds)?\\s*$)",
        "launch shared memory exceeds current GPU arch"  # And as it launches.
        r"(?:(?: \w+)? allowed\. Allocated: #(?: bytes\. Max: #)?)?",
        "Shared memory size limit exceeded"  # XLA.
        "(?:: requested #(?:, available:? #)?)?",
        r"Shared memory requested (?:exceeds device resources"  # jaxlib.
        r"|\(#(?: b\) exceeds device resources \(#)?)",
        r"No launchable configs\.()()",  # Its autotuner.
        "out of resource: shared memory"  # Triton.
        "(?:, Required: #(?:, Hardware limit: #)?)?",
        r"uses too much shared data"  # ptxas.
        r"(?: \(#(?: bytes(?: \+ # bytes system)?(?:, #)?)?)?",
        r"local memory \(#\)"  # AMD's code generator.
        r"(?: exceeds limit(?: \(#)?|(?: exceeds)?\s*$)",
    )]


def parse_smem_error(error: BaseException | str) -> SmemOverflow | None:
  """Reads an overflow of shared memory from an error or from its message.

  It knows the messages of XLA, Mosaic GPU, CuTe DSL, Triton, jaxlib, ptxas and
  AMD's code generator.

  >>> parse_smem_error("local memory (81920) exceeds limit (65536)").requested
  81920

  Args:
    error: An exception, whose causes are read too, or a string.

  Returns:
    A `SmemOverflow`. For anything else, such as exhausted device memory or a
    failed assertion, it returns None.

  Raises:
    TypeError: If `error` is neither an exception nor a string.
  """
  if isinstance(error, BaseException):
    return match_error(error, parse_smem_error)
  if not isinstance(error, str):
    raise TypeError(f"Expected an exception or a string, got {error!r}.")
  for wording in _WORDINGS:
    if match := re.search(wording, error):
      *parts, available = (
          int(n, 16 if "x" in n else 10) if n else None for n in match.groups())
      requested = None if parts[0] is None else sum(filter(None, parts))
      return SmemOverflow(requested, available, wording is _WORDINGS[0],
                          wording in _WORDINGS[1:3])
  return None


def match_error(
    error: BaseException, match: Callable[[str], T | None]
) -> T | None:
  """Returns `match(message)` for the message that explains `error`, or None.

  An error is explained by its own message or by its `__cause__`. `__context__`
  does not count: that is a new bug, hit while handling the old error. A group
  matches only if all its members do. A skip never matches, nor does anything
  with a failed assertion or an interrupt behind it.
  """
  def visit(error: BaseException, groups: list[BaseException]) -> T | None:
    found = None
    for link in chains.causes(error):
      if link in groups:  # A member was raised from its own group.
        break
      if isinstance(link, unittest.SkipTest):
        return None
      if isinstance(link, ExceptionGroup):
        members = [visit(member, [*groups, link]) for member in link.exceptions]
        return None if None in members else members[0]
      found = found or match(str(link))
    return found

  for other in chains.everything(error):
    if isinstance(other, AssertionError) or not isinstance(other, Exception):
      return None
  return visit(error, [])


def handled_error(error: BaseException) -> str:
  """Names any other error that `error` interrupted, for a skip's reason."""
  for link in chains.everything(error):
    other = link.__context__
    if other and other is not link.__cause__ and not parse_smem_error(other):
      return f" (raised while handling {other!r:.200})"
  return ""
