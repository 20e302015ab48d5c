"""Tells when JAX has rejected a kernel for a GPU before it was even traced.

There is no call to ask then, so the kernel is found in the error's traceback.
"""

import inspect
import itertools
import re
import traceback
import types

from jax_smem_util._src.common import frames
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import refusals
from jax_smem_util._src.results import results

_NAMES_A_GPU = re.compile(r"Ampere|Hopper|Blackwell|AMD|ROCm|\bsm_?\d\d")


def find(
    error: BaseException, device: devices.Device
) -> results.Finding | None:
  """Returns the refusal that `error` is, if it is one."""
  stack = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
  if not stack or not frames.is_pallas_file(stack[-1].co_filename):
    return None
  start = next(i for i, function in enumerate(stack)
               if frames.is_pallas_file(function.co_filename))
  callers = users_functions(stack[:start])[::-1]
  inside = users_functions(stack[start:])
  is_lacking = isinstance(error, NotImplementedError) and inside
  if not (is_lacking or _NAMES_A_GPU.search(str(error))):
    return None
  if not (functions := without_wrappers(inside) or callers):
    return None

  body = functions[0]
  names = body.co_qualname.split(".")[::-1] + [
      caller.co_name for caller in callers
      if caller.co_filename == body.co_filename]
  name = next(itertools.filterfalse(results.is_generic, names), body.co_name)
  source = f"{body.co_filename}:{body.co_firstlineno}"
  limit = device.known_limit()
  return results.Finding(
      device.kind, name, source, None, limit, limit, "compiler",
      str(error), refusals.tells_of_a_missing_feature(str(error)))


def without_wrappers(functions: list[types.CodeType]) -> list[types.CodeType]:
  """Drops the outer functions that only pass their `**kwargs` on."""
  while functions[1:] and functions[0].co_flags & inspect.CO_VARKEYWORDS:
    functions = functions[1:]
  return functions


def users_functions(stack: list[types.CodeType]) -> list[types.CodeType]:
  """Drops the functions that only carry a call to a kernel."""
  return [function for function in stack
          if not frames.is_launching_file(function.co_filename)]
