"""Finds the line of the user's code that is behind something."""

from collections.abc import Iterable, Iterator
import re
import sys
import traceback
import types

from jax_smem_util._src.jax_bridge import patching
from jax_smem_util._src.results import paths

# These choose no kernel, so whoever calls them answers for what they do.
_HELPERS = re.compile(
    r"(_pytest|pluggy|absl|chex|hypothesis|numpy|jax_smem_util|jaxlib"
    r"|jax(?!\.exp))\b")
# What a runner calls a test, its set-up, its teardown or an exit handler from.
_RUNNERS = re.compile(
    r"pytest_\w+|_call(TestMethod|SetUp|TearDown|Cleanup)|exit_as_python_does")


def is_helper(module: str) -> bool:
  is_standard = module.partition(".")[0] in sys.stdlib_module_names
  return is_standard or _HELPERS.match(module) is not None


def frames_of_the_test() -> Iterator[types.FrameType]:
  """Yields the frames that led here, the nearest first, as far as a runner."""
  for frame in patching.callers(skipping=__name__):
    if _RUNNERS.fullmatch(frame.f_code.co_name):
      return
    yield frame


def users_frames() -> list[types.FrameType]:
  return [frame for frame in frames_of_the_test()
          if not is_helper(patching.module_of(frame))]


def here() -> str:
  return _first((frame, frame.f_lineno) for frame in users_frames())


def of_error(error: BaseException) -> str:
  return _first(reversed(list(traceback.walk_tb(error.__traceback__))))


def _first(steps: Iterable[tuple[types.FrameType, int]]) -> str:
  for frame, line in steps:
    if not is_helper(patching.module_of(frame)):
      return paths.portable(f"{frame.f_code.co_filename}:{line}")
  return ""
