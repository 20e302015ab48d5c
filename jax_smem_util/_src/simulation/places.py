"""Names the line of the user's code that is behind something."""

import types

from jax_smem_util._src.common import frames
from jax_smem_util._src.results import paths


def of_frame(frame: types.FrameType, line: int | None = None) -> str:
  """Returns "path:line", by default for the line that `frame` is running."""
  return paths.portable(f"{frame.f_code.co_filename}:{line or frame.f_lineno}")


def here() -> str:
  """Returns the nearest line of the user's that is running, or ""."""
  return next(map(of_frame, frames.users_stack()), "")


def of_error(error: BaseException) -> str:
  """Returns the line of the user's that is nearest to where `error` arose."""
  for frame, line in frames.passed_by(error):
    if frames.is_users(frame):
      return of_frame(frame, line)
  return ""
