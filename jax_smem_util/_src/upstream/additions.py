"""What the patch series adds to JAX's test_util.py, in that file's own idiom.

`series` copies these definitions word for word. They use only names that
test_util.py has, and like its other helpers they take regular expressions.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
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


def _match_error(patterns: str | Sequence[str], error: Exception) -> str | None:
  """Returns a pattern in `error` or its causes, unless an assertion failed."""
  def follow(link: Any, *attributes: str) -> list[BaseException]:
    seen, pending = [], [link]
    while pending:
      if (link := pending.pop()) is not None and link not in seen:
        seen.append(link)
        pending += [getattr(link, name) for name in attributes]
    return seen

  if any(isinstance(e, (AssertionError, unittest.SkipTest))
         for e in follow(error, "__cause__", "__context__")):
    return None
  messages = map(str, follow(error, "__cause__"))
  return pattern_search(patterns, "\n".join(messages))


@contextmanager
def skip_if_errors(
    *,
    error_patterns: str | Sequence[str],
    device_patterns: str | Sequence[str] | None = None,
    reason: str | None = None,
) -> Generator[None]:
  """Skips a test that raises a matching error. Also a context manager.

  Args:
    error_patterns: Regular expressions to search for in the error's message.
    device_patterns: The same for the device's kind. None matches any device.
    reason: Why the test is skipped. Defaults to the error's message.
  """
  try:
    yield
  except Exception as e:
    if _match_error(error_patterns, e) and (
        device_patterns is None or device_kind_match(device_patterns)):
      raise unittest.SkipTest(reason or str(e)) from e
    raise


# As worded by XLA, Mosaic GPU, jaxlib, Triton, ptxas and AMD's code generator.
_SMEM_ERRORS = (
    "Shared memory size limit exceeded",
    "kernel exceeds available shared memory",
    "Shared memory requested .*exceeds device resources",
    "out of resource: shared memory",
    "uses too much shared data",
    r"local memory \(\d+\) exceeds limit",
)


def smem_limit() -> int:
  """Returns the bytes of shared memory that a block may use on this GPU."""
  device = xla_bridge.devices()[0]
  # If a device does not say, assume the least that any supported GPU has.
  return getattr(device, "shared_memory_per_block_optin", 0) or 64 * 1024


def _exceeds_device_smem(error: Exception) -> bool:
  if not _match_error(_SMEM_ERRORS, error):
    return False
  # A test that runs under artificial_shared_memory_limit is meant to fit every
  # GPU, so exceeding that limit must remain a failure.
  if limit := re.search(r"max_smem_bytes=(\d+)", str(error)):
    mosaic = sys.modules.get("jax.experimental.mosaic.gpu.core")
    bound = getattr(mosaic, "_SMEM_SIZE_BOUND", None)
    return int(limit[1]) != bound and int(limit[1]) >= smem_limit()
  return True


@contextmanager
def skip_if_smem_exceeded(
    device_patterns: str | Sequence[str] | None = None,
) -> Generator[None]:
  """Skips a test whose kernel needs more shared memory than this GPU has."""
  try:
    yield
  except Exception as e:
    if not _exceeds_device_smem(e):
      raise
    with skip_if_errors(
        error_patterns=_SMEM_ERRORS, device_patterns=device_patterns):
      raise


@contextmanager
def skip_if_device_kind_matches(
    device_patterns: str | Sequence[str], *, reason: str | None = None
) -> Generator[None]:
  """Skips a test if a regular expression is found in the device's kind.

  Also a context manager. The device is not looked up until the test runs.
  """
  if match := device_kind_match(device_patterns):
    raise unittest.SkipTest(reason or f"Not supported on {match}")
  yield


def _halvings(
    sizes: Mapping[str, int], names: Sequence[str], floor: int,
    scale: Mapping[str, str],
) -> list[dict[str, int]]:
  """Halves `names` in every way: largest product first, then squarest."""
  def ladder(size: int) -> list[int]:
    can_halve = size % 2 == 0 and size // 2 >= floor
    return [size, *(ladder(size // 2) if can_halve else [])]

  ranked = []
  for choice in itertools.product(*(ladder(sizes[name]) for name in names)):
    halved = dict(zip(names, choice))
    for name, leader in scale.items():
      steps = ladder(sizes[leader]).index(halved[leader])
      halved[name] = ladder(sizes[name])[:steps + 1][-1]
    rank = (-math.prod(choice), max(choice) / min(choice), sum(choice),
            -math.prod(halved.values()))
    ranked.append((rank, {**sizes, **halved}))
  return [halved for _, halved in sorted(ranked, key=lambda pair: pair[0])]


def adjust_blocks_for_smem(
    blocks: str | Sequence[str],
    *,
    floor: int = 16,
    scale: Mapping[str, str] | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
  """Reruns a test with smaller blocks while they exceed shared memory.

  The test is skipped if none fit. No other failure makes it run again.

  Args:
    blocks: The test's arguments that may be halved. Names such as
      "sizes.block_q" reach into one argument: a dict or a tuple of pairs.
    floor: The smallest size to try.
    scale: Maps further sizes to the block that each is halved along with.
  """
  paths = [blocks] if isinstance(blocks, str) else blocks
  names = [path.rpartition(".")[2] for path in paths]
  [holder] = {path.rpartition(".")[0] for path in paths}

  def decorator(test_method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(test_method)
    def test_method_wrapper(*args: Any, **kwargs: Any) -> Any:
      call = inspect.signature(test_method).bind(*args, **kwargs)
      call.apply_defaults()
      given = call.arguments[holder] if holder else dict(call.arguments)
      overflow = None
      for sizes in _halvings(dict(given), names, floor, scale or {}):
        if overflow:
          logging.getLogger(__name__).warning(
              "Retrying with %s: %s", {n: sizes[n] for n in names}, overflow)
          call.arguments.update(
              {holder: type(given)(sizes.items())} if holder else sizes)
        try:
          return test_method(*call.args, **call.kwargs)
        except Exception as e:
          if not _exceeds_device_smem(e):
            raise
          overflow = str(e)
      raise unittest.SkipTest(f"No blocks fit: {overflow}")
    return test_method_wrapper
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
