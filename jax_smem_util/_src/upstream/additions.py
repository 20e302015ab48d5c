"""What the patch series adds to JAX's test_util.py, in that file's own idiom.

`series` copies these definitions word for word. They use only names that
test_util.py has, and like its other helpers they take regular expressions.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ContextDecorator
import functools
import inspect
import itertools
import logging
import math
import re
import sys
from typing import Any
import unittest

from jax._src import xla_bridge
from jax._src.test_util import device_kind_match
from jax._src.test_util import is_device_rocm
from jax._src.test_util import pattern_search
from jax._src.typing import DTypeLike
import numpy as np


def _wrap_tests(target: Any, wrap: Callable[[Any], Any]) -> Any:
  """Wraps a test, each case of a parameterized one, or each test of a class."""
  if isinstance(target, type):
    for name in unittest.TestLoader().getTestCaseNames(target):
      setattr(target, name, wrap(getattr(target, name)))
    return target
  if hasattr(target, "testcases"):  # What @parameterized returns.
    target._test_method = wrap(target._test_method)
    return target
  return wrap(target)


def _error_chain(error: BaseException, *links: str) -> list[BaseException]:
  """Lists `error`, and those that the attributes in `links` lead to."""
  found, pending = [], [error]
  while pending:
    other = pending.pop()
    if other is not None and other not in found:
      found.append(other)
      pending += [getattr(other, link) for link in links]
  return found


def _error_text(error: BaseException) -> str:
  """Joins the messages of `error` and its causes, if no assertion failed."""
  for other in _error_chain(error, "__cause__", "__context__"):
    if isinstance(other, (AssertionError, unittest.SkipTest)):
      return ""
  # An error that was merely being handled does not explain this one.
  return "\n".join(map(str, _error_chain(error, "__cause__")))


class _SkipOnError(ContextDecorator):
  """Skips a test if its error matches, on matching devices."""

  def __init__(
      self,
      matches: Callable[[Exception], object],
      device_patterns: str | Sequence[str] | None,
      reason: str | None = None,
  ):
    self._matches = matches
    self._device_patterns = device_patterns
    self._reason = reason

  def __call__(self, target: Any) -> Any:
    return _wrap_tests(target, super().__call__)

  def __enter__(self) -> None:
    pass

  def __exit__(self, exc_type: Any, error: Any, traceback: Any) -> None:
    if not isinstance(error, Exception) or not self._matches(error):
      return
    patterns = self._device_patterns
    if patterns is None or device_kind_match(patterns):
      hypothesis = sys.modules.get("hypothesis")
      if hypothesis and hypothesis.currently_in_test_context():
        hypothesis.reject()  # Only this example is given up.
      raise unittest.SkipTest(self._reason or str(error)) from error


def skip_if_errors(
    *,
    error_patterns: str | Sequence[str],
    device_patterns: str | Sequence[str] | None = None,
    reason: str | None = None,
) -> _SkipOnError:
  """Skips a test that raises a matching error. Also a context manager.

  A failed assertion is never skipped.

  Args:
    error_patterns: Regular expressions to search for in the error's message.
    device_patterns: The same for the device's kind. None matches any device.
    reason: Why the test is skipped. Defaults to the error's message.
  """
  def matches(error: Exception) -> object:
    text = _error_text(error)
    return text and pattern_search(error_patterns, text)

  return _SkipOnError(matches, device_patterns, reason)


# As worded by XLA, Mosaic GPU, jaxlib, Triton, ptxas and AMD's code generator.
_SMEM_ERRORS = (
    "Shared memory size limit exceeded",
    "kernel exceeds available shared memory",
    "Shared memory requested .*exceeds device resources",
    "No launchable configs",
    "out of resource: shared memory",
    "uses too much shared data",
    r"local memory \(\d+\) exceeds limit",
)


def smem_limit() -> int:
  """Returns the bytes of shared memory that a block may use on this GPU."""
  device = xla_bridge.devices()[0]
  limit = getattr(device, "shared_memory_per_block_optin", None)
  if not limit:
    raise ValueError(f"{device.device_kind} does not report its shared memory.")
  return limit


def is_smem_exceeded(error: Exception) -> bool:
  """Whether a kernel needed more shared memory than this GPU has."""
  text = _error_text(error)
  # A test that runs under artificial_shared_memory_limit is meant to fit every
  # GPU, so exceeding that limit must remain a failure.
  mosaic = sys.modules.get("jax.experimental.mosaic.gpu.core")
  cap = getattr(mosaic, "_SMEM_SIZE_BOUND", None)
  for limit in map(int, re.findall(r"max_smem_bytes=(\d+)", text)):
    if limit == cap or limit < smem_limit():
      return False
  return pattern_search(_SMEM_ERRORS, text) is not None


def skip_if_smem_exceeded(
    device_patterns: str | Sequence[str] | None = None,
) -> _SkipOnError:
  """Skips a test whose kernel needs more shared memory than this GPU has."""
  return _SkipOnError(is_smem_exceeded, device_patterns)


class _SkipOnDevice(ContextDecorator):
  """Skips a test on matching devices, before its body runs."""

  def __init__(self, device_patterns: str | Sequence[str], reason: str | None):
    self._device_patterns = device_patterns
    self._reason = reason

  def __call__(self, target: Any) -> Any:
    return _wrap_tests(target, super().__call__)

  def __enter__(self) -> None:
    if match := device_kind_match(self._device_patterns):
      raise unittest.SkipTest(self._reason or f"Not supported on {match}")

  def __exit__(self, *exc_info: Any) -> None:
    pass


def skip_if_device_kind_matches(
    device_patterns: str | Sequence[str], *, reason: str | None = None
) -> _SkipOnDevice:
  """Skips a test if a regular expression is found in the device's kind.

  Also a context manager. The device is not looked up until the test runs.
  """
  return _SkipOnDevice(device_patterns, reason)


def _halvings(sizes: Mapping[str, int]) -> list[dict[str, int]]:
  """Halves `sizes` in every way: largest product first, then squarest."""
  ladders = []
  for size in sizes.values():
    ladder = [size]
    while ladder[-1] % 2 == 0 and ladder[-1] >= 32:  # A dot needs 16.
      ladder.append(ladder[-1] // 2)
    ladders.append(ladder)
  ranked = sorted(itertools.product(*ladders),
                  key=lambda choice: (-math.prod(choice), max(choice)))
  return [dict(zip(sizes, choice)) for choice in ranked]


def adjust_blocks_for_smem(blocks: Sequence[str]) -> Callable[[Any], Any]:
  """Reruns a test with smaller blocks while they exceed shared memory.

  The test is skipped if none fit. No other failure makes it run again.

  Args:
    blocks: The test's arguments that may be halved. Names such as
      "sizes.block_q" reach into one argument: a dict or a tuple of pairs.
  """
  paths = [blocks] if isinstance(blocks, str) else blocks
  names = [path.rpartition(".")[2] for path in paths]
  holders = {path.rpartition(".")[0] for path in paths}
  if len(holders) != 1:
    raise ValueError(f"The blocks {paths} must all be arguments of the test,"
                     " or all be inside one of its arguments.")
  [holder] = holders

  def wrap(test_method: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(test_method)
    for name in [holder] if holder else names:
      if name not in signature.parameters:
        raise ValueError(f"{name!r} must be a named argument of the test, which"
                         f" takes {signature}.")

    @functools.wraps(test_method)
    def test_method_wrapper(*args: Any, **kwargs: Any) -> Any:
      call = signature.bind(*args, **kwargs)
      call.apply_defaults()
      given = call.arguments[holder] if holder else call.arguments
      try:
        sizes = dict(given)
        largest = {name: sizes[name] for name in names}
      except (KeyError, TypeError, ValueError):
        raise ValueError(f"{holder} must be a dict or a tuple of pairs that has"
                         f" {names}, not {given!r}.") from None
      for smaller in _halvings(largest):
        if holder:
          call.arguments[holder] = type(given)((sizes | smaller).items())
        else:
          call.arguments.update(smaller)
        try:
          return test_method(*call.args, **call.kwargs)
        except Exception as e:
          if not is_smem_exceeded(e):
            raise
          overflow = f"With {smaller}: {e}"
          logging.getLogger(__name__).warning("%s", overflow)
      raise unittest.SkipTest(f"No blocks fit. {overflow}")
    return test_method_wrapper

  def decorator(target: Any) -> Any:
    if isinstance(target, type):
      raise TypeError("adjust_blocks_for_smem reads a test's arguments. Put it"
                      f" on the methods of {target.__name__}.")
    return _wrap_tests(target, wrap)
  return decorator


def estimate_dot_smem(
    m: int, n: int, k: int, dtype: DTypeLike, *,
    trans_lhs: bool = False, trans_rhs: bool = False,
) -> int:
  """Bounds the shared memory of a Triton kernel that does one dot, in bytes.

  The bound is for this GPU, 4 warps, and tiles of up to 256 x 256 elements of
  float16, bfloat16 or float32.
  """
  itemsize = np.dtype(dtype).itemsize
  lhs, rhs = m * k * itemsize, k * n * itemsize
  arch = xla_bridge.devices()[0].compute_capability
  if is_device_rocm():
    # Operands pass through one at a time, as float32 if the GPU has no matrix
    # instructions, and then the result may have to be rearranged too.
    has_matrix_unit = not arch.startswith(("gfx906", "gfx10"))
    operands = max(lhs, rhs) * (1 if has_matrix_unit else 4 // itemsize)
    return max(operands, min(4 * m * n, 16 * 1024))
  # A tile changes its layout in rounds, through at most this much scratch.
  scratch = 32 * 1024
  if m >= 64 and arch.split(".")[0] in ("9", "10", "11"):
    # Hopper and Blackwell multiply straight from shared memory.
    scratch, barrier = 64 * 1024, 8
  else:
    # A transposed operand is only rearranged, on its way to registers.
    lhs = min(lhs, scratch) if trans_lhs else lhs
    rhs = min(rhs, scratch) if trans_rhs else rhs
    barrier = 0
  # float32 is rounded to TF32 in registers, one operand at a time.
  operands = max(lhs, rhs) if itemsize == 4 else lhs + rhs
  return max(operands + barrier, min(4 * m * n, scratch))
