"""Keeps the user's names for a kernel and its buffers, which Pallas drops."""

from collections.abc import Callable, Iterator
import contextlib
import functools
import inspect
import sys
import types
from typing import Any

import jax
from jax.extend import core

from jax_smem_util._src.common import patching
from jax_smem_util._src.core import wrapping
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.jax_bridge import poses

_EMITTERS = ("emit_pipeline", "emit_pipeline_warp_specialized")
# A variable takes no weak reference, but it is small and holds no array.
_in_pipelines: dict[core.Var, str] = {}


def in_its_pipeline(buffer: core.Var) -> str | None:
  """Returns what a pipeline's body calls `buffer`, if it is a pipeline's."""
  return _in_pipelines.get(buffer)


def patches(plgpu: types.ModuleType) -> Iterator[patching.Patch]:
  internals.check_module(internals.PLGPU_CORE)
  yield patching.wrap(sys.modules[internals.PLGPU_CORE], "kernel", _kernel)
  for emitter in _EMITTERS:
    if hasattr(plgpu, emitter):
      yield patching.wrap(plgpu, emitter, _emit_pipeline)


def _kernel(real: Any, *args: Any, **kwargs: Any) -> Any:
  """Wraps `plgpu.kernel`, so that a kernel keeps its name under vmap."""
  if args and getattr(args[0], "__name__", "") == "batched_body":
    if body := inspect.getclosurevars(args[0]).nonlocals.get("body"):
      _name_after(args[0], body)
  return real(*args, **kwargs)


def _name_after(wrapper: Any, body: Any) -> None:
  wrapper.__name__ = getattr(body, "__name__", "anonymous")  # As with no vmap.
  with contextlib.suppress(ValueError):  # Not all that is callable has one.
    wrapper.__signature__ = wrapping.signature(body)
  while isinstance(body, functools.partial):
    body = body.func
  wrapper.__wrapped__ = body


def _emit_pipeline(real: Any, body: Callable[..., Any], **options: Any) -> Any:
  @functools.wraps(body)
  def step(*args: Any) -> Any:
    __tracebackhide__ = True
    with contextlib.suppress(TypeError, ValueError):  # Signatures can lie.
      for name, value in wrapping.signature(body).bind(*args).arguments.items():
        _note(name, value)
    return body(*args)

  # A module that is imported during a pose may keep this function for good.
  return real(step if poses.current() else body, **options)


def _note(name: str, value: object) -> None:
  def is_view(node: object) -> bool:
    return hasattr(node, "transforms")

  for path, leaf in jax.tree.leaves_with_path(value, is_view):
    tracer = getattr(leaf, "ref", leaf)
    if isinstance(var := getattr(tracer, "val", None), core.Var):
      _in_pipelines[var] = name + jax.tree_util.keystr(path)
