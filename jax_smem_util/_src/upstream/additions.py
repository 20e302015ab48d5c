"""What the patch series adds to JAX's test_util.py, in that file's own idiom.

`series` copies these definitions word for word. They use only names that
test_util.py has, and they read a pattern as the library does.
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
from jax._src.test_util import is_device_rocm
from jax._src.typing import DTypeLike
import numpy as np


def smem_limit() -> int:
  """Returns the bytes of shared memory that a block may use on this GPU."""
  device = xla_bridge.devices()[0]
  limit = getattr(device, "shared_memory_per_block_optin", None)
  if not limit:
    raise ValueError(f"{device.device_kind} does not report its shared memory.")
  return limit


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


def _device_matches(patterns: Any) -> bool:
  """Searches the device's kind and its architecture, such as "sm_90"."""
  device = xla_bridge.devices()[0]
  names = [device.device_kind]
  if arch := str(getattr(device, "compute_capability", "")).partition(":")[0]:
    names.append(arch if "gfx" in arch else "sm_" + arch.replace(".", ""))
  is_one = isinstance(patterns, str | re.Pattern)
  for pattern in [patterns] if is_one else patterns:
    if isinstance(pattern, str) and any(pattern in name for name in names):
      return True
    try:
      # One that only excludes, such as "^(?!.*H100)", must hold for each name.
      among = all if re.search(pattern, "") else any
    except re.error:  # A literal need not be a regular expression.
      continue
    if among(re.search(pattern, name) for name in names):
      return True
  return False


class _SkipOnDevice(ContextDecorator):
  """Skips a test on matching devices, before its body runs."""

  def __init__(self, device_patterns: Any, reason: str | None):
    self._device_patterns = device_patterns
    self._reason = reason

  def __call__(self, func: Any) -> Any:
    return _wrap_tests(func, super().__call__)

  def __enter__(self) -> None:
    if _device_matches(self._device_patterns):
      raise unittest.SkipTest(self._reason or "Not supported on this device")

  def __exit__(self, *exc_info: Any) -> None:
    pass


def skip_if_device_kind_matches(
    device_patterns: Any, *, reason: str | None = None
) -> _SkipOnDevice:
  """Skips a test on some devices. Also a context manager.

  A pattern is a literal or a regular expression, and is looked for in the kind
  and the architecture. The device is not looked up until the test runs.
  """
  return _SkipOnDevice(device_patterns, reason)


def _error_text(error: BaseException | None) -> str:
  """Joins the messages of `error` and its causes, if no assertion failed."""
  seen, messages, is_cause = [], [], True
  while error is not None and error not in seen:
    if isinstance(error, (AssertionError, unittest.SkipTest)):
      return ""
    seen.append(error)
    if is_cause:
      messages.append(str(error))
    # An error that was merely being handled does not explain this one.
    is_cause = is_cause and error.__cause__ is not None
    error = error.__cause__ or error.__context__
  return "\n".join(messages)


class _SkipOnError(ContextDecorator):
  """Skips a test if its error matches, on matching devices."""

  def __init__(self, patterns: Any, device_patterns: Any, reason: str | None):
    is_one = isinstance(patterns, str | re.Pattern)
    self._patterns = [re.escape(each) if isinstance(each, str) else each
                      for each in ([patterns] if is_one else patterns)]
    self._device_patterns = device_patterns
    self._reason = reason

  def __call__(self, func: Any) -> Any:
    return _wrap_tests(func, super().__call__)

  def __enter__(self) -> None:
    pass

  def __exit__(self, exc_type: Any, error: Any, traceback: Any) -> None:
    text = _error_text(error) if isinstance(error, Exception) else ""
    if text and any(re.search(each, text) for each in self._patterns):
      patterns = self._device_patterns
      if patterns is None or _device_matches(patterns):
        raise unittest.SkipTest(self._reason or str(error)) from error


def skip_if_errors(
    *, error_patterns: Any, device_patterns: Any = None,
    reason: str | None = None,
) -> _SkipOnError:
  """Skips a test that raises a matching error. Also a context manager.

  A failed assertion is never skipped.

  Args:
    error_patterns: Literals or compiled patterns, for the error's message.
    device_patterns: As for `skip_if_device_kind_matches`. None is any device.
    reason: Why the test is skipped. Defaults to the error's message.
  """
  return _SkipOnError(error_patterns, device_patterns, reason)


def _is_smem_exceeded(error: Exception) -> bool:
  """Whether XLA or Mosaic GPU found a kernel too large for this GPU."""
  text = _error_text(error)
  # A test that runs under artificial_shared_memory_limit is meant to fit every
  # GPU, so exceeding that limit must remain a failure.
  mosaic = sys.modules.get("jax.experimental.mosaic.gpu.core")
  cap = getattr(mosaic, "_SMEM_SIZE_BOUND", None)
  if limit := re.search(r"max_smem_bytes=(\d+)", text):
    return int(limit[1]) != cap and int(limit[1]) >= smem_limit()
  return "Shared memory size limit exceeded" in text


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
      given: Any = call.arguments[holder] if holder else call.arguments
      try:
        sizes = dict(given)
        largest = {name: sizes[name] for name in names}
      except (KeyError, TypeError, ValueError):
        raise ValueError(f"{holder} must be a dict or a tuple of pairs that has"
                         f" {names}, not {given!r}.") from None
      overflow = ""
      for smaller in _halvings(largest):
        if holder:
          call.arguments[holder] = type(given)((sizes | smaller).items())
        else:
          call.arguments.update(smaller)
        try:
          return test_method(*call.args, **call.kwargs)
        except Exception as e:
          if not _is_smem_exceeded(e):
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
