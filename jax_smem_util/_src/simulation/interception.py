"""Meets each computation as JAX is about to run or lower it, in a simulation.

A computation with kernels is kept off JAX's fast path, so that every test that
uses it is seen to, whatever is in JAX's caches.
"""

from collections.abc import Callable, Iterator
import contextlib
import functools
import re
import types
from typing import Any
import weakref

import jax
from jax.extend import core

from jax_smem_util._src.common import patching
from jax_smem_util._src.core import overflows
from jax_smem_util._src.jax_bridge import arrays
from jax_smem_util._src.jax_bridge import disguise
from jax_smem_util._src.jax_bridge import executables
from jax_smem_util._src.jax_bridge import hooks
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import mosaic
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.kernels import discovery
from jax_smem_util._src.kernels.backends import mosaic_gpu
from jax_smem_util._src.kernels.kinds import base
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import checking
from jax_smem_util._src.simulation import placeholders
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import sandbox
from jax_smem_util._src.simulation import substitutes
from jax_smem_util._src.toolchain import cache

Shardings = list[jax.sharding.Sharding]
_shardings: weakref.WeakKeyDictionary[
    core.ClosedJaxpr, dict[object, Shardings]] = weakref.WeakKeyDictionary()


def _check(calls: list[base.Call], gpu: poses.Pose) -> list[base.Call]:
  __tracebackhide__ = True
  launched = checking.check(calls, gpu)
  for call in launched:
    if what := call.what_needs_a_gpu():
      _skip_with_no_gpu(what, gpu)
  return launched


def _skip_with_no_gpu(what: str, gpu: poses.Pose) -> None:
  __tracebackhide__ = True
  if gpu.is_check_only or checking.on_cpu():
    runs.cannot_run(f"{what} needs a real GPU")


def _go_on(gpu: poses.Pose, step: Callable[[], Any]) -> Any:
  """Lets JAX take its next step with a computation that has been checked."""
  __tracebackhide__ = True
  try:
    with substitutes.at(substitutes.Stage.CHECKED):
      return step()
  except jax.errors.JaxRuntimeError as error:
    handler = re.search(r"No FFI handler registered for (\S+)", str(error))
    if handler and checking.on_cpu():
      _skip_with_no_gpu(
          f"the FFI target {handler[1]}, which the CPU lacks,", gpu)
    # XLA passes on as text what is raised in a partitioned function.
    skip = re.search("(?s)custom_partitioner: .*(?:Skipped|Interpret): (.*)",
                     str(error))
    if skip:
      runs.cannot_run(skip[1].strip())
    raise


def _dispatch(dispatch: hooks.Dispatch) -> hooks.Answer:
  __tracebackhide__ = True
  gpu, jaxpr = poses.simulated(), dispatch.jaxpr
  if not gpu:
    return dispatch.run()
  found = checking.calls_in(jaxpr, gpu.device)
  calls = _check(discovery.with_shares(found, dispatch.trace, gpu.device), gpu)
  if placeholders.stand_in_for(jaxpr, dispatch.args, calls, gpu.is_check_only):
    outputs = placeholders.make(jaxpr, _output_shardings(dispatch))
    arrays.donate(dispatch.args, dispatch.donated, outputs)
    return dispatch.answer(outputs)
  # What a check runs is small, and compiling it takes most of the time.
  optimize = not (gpu.is_check_only and checking.on_cpu())
  watch = bool(found) or runs.current().gives_placeholders
  try:
    return _go_on(gpu, lambda: dispatch.run(optimize=optimize, watch=watch))
  except substitutes.CannotInterpret:
    with disguise.pose(gpu.device, poses.Purpose.CHECK_ONLY):
      return _dispatch(dispatch)


def _output_shardings(dispatch: hooks.Dispatch) -> Shardings:
  given = dispatch.shardings_given()
  if jax.device_count() > 1 and dispatch.may_leave_the_default_device():
    known = _shardings.setdefault(dispatch.jaxpr, {})
    if tuple(given) not in known:
      # What only a GPU can compile has to do without.
      with contextlib.suppress(NotImplementedError, jax.errors.JaxRuntimeError):
        with substitutes.at(substitutes.Stage.ONLY_FOR_SHARDINGS):
          known[tuple(given)] = dispatch.output_shardings()
    if tuple(given) in known:
      return known[tuple(given)]
  plain = placeholders.plain_shardings(dispatch.jaxpr, given)
  return [asked or guess
          for asked, guess in zip(dispatch.shardings_asked, plain)]


def _lower(
    real: Callable[..., jax.stages.Lowered], traced: jax.stages.Traced,
    **options: Any,
) -> jax.stages.Lowered:
  """Ahead-of-time lowering, and so `jax.export` too."""
  __tracebackhide__ = True
  gpu = poses.simulated()
  if not gpu or substitutes.is_only_for_shardings():
    return real(traced, **options)
  platforms = options.get("lowering_platforms")
  if _is_for_another_device(platforms, gpu):
    with disguise.as_itself():
      lowered = real(traced, **options)
    if not platforms:
      _compile_as(lowered, lambda: _lower_for(gpu, real, traced, options | {
          "lowering_platforms": (disguise.real_device().platform,)}))
    return lowered
  return _lower_for(gpu, real, traced, options, is_plain=bool(platforms))


def _compile_as(
    lowered: jax.stages.Lowered, other: Callable[[], jax.stages.Lowered]
) -> None:
  """Code for an abstract GPU is compiled for the GPU that is really there."""
  class Lowered(jax.stages.Lowered):
    __slots__ = ()

    def compile(self, *args: Any, **kwargs: Any) -> jax.stages.Compiled:
      return other().compile(*args, **kwargs)

  lowered.__class__ = Lowered


def _lower_for(
    gpu: poses.Pose, real: Callable[..., jax.stages.Lowered],
    traced: jax.stages.Traced, options: dict[str, Any], is_plain: bool = False,
) -> jax.stages.Lowered:
  """Checks and lowers. With `is_plain`, the result is JAX's own object."""
  __tracebackhide__ = True
  jaxpr = jaxprs.of_traced(traced)
  found = discovery.with_shares(
      checking.calls_in(jaxpr, gpu.device), lambda: traced, gpu.device)
  calls = _check(found, gpu)
  try:
    lowered = _go_on(gpu, lambda: real(traced, **options))
  except substitutes.CannotInterpret:
    with disguise.pose(gpu.device, poses.Purpose.CHECK_ONLY) as checker:
      assert checker
      return _lower_for(checker, real, traced, options, is_plain)
  if is_plain or not (calls or runs.current().gives_placeholders):
    return lowered
  if calls and gpu.is_check_only:  # What it compiles to has no kernels.
    runs.current().tracker.met_placeholder = True

  @functools.cache
  def for_the_gpu() -> jax.stages.Lowered:
    with contextlib.ExitStack() as stack:
      stack.enter_context(disguise.pose(gpu.device, poses.Purpose.LOWER))
      for call in calls:
        stack.enter_context(call.lowering_context(gpu.device))
      return real(
          traced, **options | {"lowering_platforms": (gpu.device.platform,)})

  class Lowered(jax.stages.Lowered):
    """Shows the GPU's code, and compiles what this machine can run."""

    __slots__ = ()

    def as_text(self, *args: Any, **kwargs: Any) -> str:
      if calls:
        return for_the_gpu().as_text(*args, **kwargs)
      return super().as_text(*args, **kwargs)

    def compiler_ir(self, *args: Any, **kwargs: Any) -> Any:
      if calls:
        return for_the_gpu().compiler_ir(*args, **kwargs)
      return super().compiler_ir(*args, **kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> jax.stages.Compiled:
      compiled = _go_on(
          gpu, functools.partial(super().compile, *args, **kwargs))
      hooks.divert_calls(compiled, functools.partial(
          _call_compiled, compiled, jaxpr, found, gpu))
      return compiled

  lowered.__class__ = Lowered
  return lowered


def _is_for_another_device(
    platforms: tuple[str, ...] | None, gpu: poses.Pose
) -> bool:
  if platforms and not {"cpu", gpu.device.platform} & set(platforms):
    return True
  target = jax.sharding.get_abstract_mesh().abstract_device
  return target is not None and target.device_kind != gpu.kind


def _call_compiled(
    compiled: jax.stages.Compiled, jaxpr: core.ClosedJaxpr,
    found: list[base.Call], gpu: poses.Pose, run: Callable[..., Any], /,
    *args: Any, **kwargs: Any,
) -> Any:
  """Has each call of a compiled function count, as one of a jitted one does."""
  __tracebackhide__ = True
  calls = _check(found, gpu)
  leaves = jax.tree.leaves((args, kwargs))
  if placeholders.stand_in_for(jaxpr, leaves, calls, gpu.is_check_only):
    shardings = jax.tree.leaves(compiled.output_shardings)
    return compiled.out_tree.unflatten(placeholders.make(jaxpr, shardings))
  return _go_on(gpu, lambda: run(*args, **kwargs))


def _build_mosaic_kernel(
    real: Callable[..., Any], body: Any, *args: Any, **kwargs: Any
) -> Any:
  """Lists a kernel of Mosaic GPU's lower-level API that overflows as built."""
  try:
    return real(body, *args, **kwargs)
  except ValueError as error:
    gpu, overflow = poses.simulated(), overflows.parse_smem_error(error)
    if gpu and overflow and overflow.requested and overflow.available:
      code = getattr(body, "__code__", None)
      finding = results.Finding(
          gpu.device.kind, getattr(body, "__name__", "kernel"),
          f"{code.co_filename}:{code.co_firstlineno}" if code else "",
          overflow.requested, gpu.device.known_limit(), overflow.available,
          results.SHARED_MEMORY, str(error))
      runs.current().tracker.note_finding(finding)
      runs.current().tracker.refusals[error] = finding
    raise


def _start_profiler(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
  if gpu := poses.simulated():
    _skip_with_no_gpu("Mosaic GPU's profiler", gpu)
  return real(*args, **kwargs)


def _mosaic_patches(module: types.ModuleType) -> Iterator[patching.Patch]:
  return mosaic.patches(module, _build_mosaic_kernel, _start_profiler)


def _make_patches() -> Iterator[patching.Patch]:
  yield hooks.on_dispatch(_dispatch)
  yield hooks.on_equation(substitutes.rule_for)
  yield patching.wrap(jax.stages.Traced, "lower", _lower)
  if runs.current().gives_placeholders:
    yield from arrays.patches(
        placeholders.note_read, placeholders.note_print, patches.undo)
    yield from executables.patches(cache.load, cache.store, sandbox.allows)
  patches.undo.enter_context(mosaic_gpu.our_ptxas)
  patches.on_import(internals.MOSAIC_CORE, _mosaic_patches)


patches = patching.Patches(_make_patches)
hooks.hide_from_tracebacks(__file__, checking.__file__, substitutes.__file__)
