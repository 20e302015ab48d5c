"""Meets each computation as JAX is about to run or lower it, in a simulation.

A computation with kernels is kept off JAX's fast path, so that every test that
uses it is seen to, whatever is in JAX's caches.
"""

from collections.abc import Iterator
import contextlib
import functools
import re
import sys
import threading
from typing import Any

import jax
from jax._src import lib
from jax._src import pjit
from jax._src import stages
from jax._src.interpreters import mlir

from jax_smem_util._src.compilers import finding
from jax_smem_util._src.compilers import lowering
from jax_smem_util._src.compilers import patching
from jax_smem_util._src.compilers import posing
from jax_smem_util._src.core import overflows
from jax_smem_util._src.simulation import checking
from jax_smem_util._src.simulation import imports
from jax_smem_util._src.simulation import ledger
from jax_smem_util._src.simulation import placeholders
from jax_smem_util._src.simulation import substitutes


def _simulated() -> posing.Pose | None:
  pose = posing.current()
  return pose if pose and pose.purpose in ("run", "check") else None


def _on_cpu() -> bool:
  return not posing.real_device().is_gpu


class _Thread(threading.local):
  is_checked = False  # Whether what is being lowered has been checked.


_thread = _Thread()


@contextlib.contextmanager
def _checked(jaxpr: Any, pose: posing.Pose) -> Iterator[list[finding.Call]]:
  __tracebackhide__ = True
  calls = checking.calls_in(jaxpr, pose.device)
  checked = calls and checking.check(calls, pose.device, _on_cpu())
  for call in checked:
    what = checking.what_needs_a_gpu(call)
    if what and (pose.purpose == "check" or _on_cpu()):
      _needs_a_gpu(what, pose)
  before, _thread.is_checked = _thread.is_checked, True
  try:
    yield checked
  except jax.errors.JaxRuntimeError as error:
    handler = re.search(r"No FFI handler registered for (\S+)", str(error))
    if handler and _on_cpu():
      _needs_a_gpu(f"the FFI target {handler[1]}, which the CPU lacks,", pose)
    raise
  finally:
    _thread.is_checked = before


def _needs_a_gpu(what: str, pose: posing.Pose) -> None:
  __tracebackhide__ = True
  ledger.cannot_run(pose.device, f"{what} needs a real GPU")


def _dispatch(real: Any, *args: Any, jaxpr: Any, **params: Any) -> Any:
  __tracebackhide__ = True
  if not (pose := _simulated()):
    return real(*args, jaxpr=jaxpr, **params)
  with _checked(jaxpr, pose) as calls:
    if pose.purpose == "check" and (outputs := placeholders.instead_of(
        jaxpr, args, calls, params["out_shardings"], params["ctx_mesh"])
    ) is not None:
      placeholders.donate(args, params["donated_invars"], outputs)
      return outputs, None, None, []
    if pose.purpose == "check" and _on_cpu():
      # What is left is small, and compiling it takes most of a run's time.
      params["compiler_options_kvs"] += (("xla_backend_optimization_level", 0),)
    outputs, executable, *rest = real(*args, jaxpr=jaxpr, **params)
  if pose.purpose == "check" or checking.calls_in(jaxpr, pose.device):
    executable = None
  return outputs, executable, *rest


def _lower(real: Any, traced: Any, **options: Any) -> Any:
  """Ahead-of-time lowering, and so `jax.export` too."""
  __tracebackhide__ = True
  if not (pose := _simulated()):
    return real(traced, **options)
  platforms = options.get("lowering_platforms")
  target = jax.sharding.get_abstract_mesh().abstract_device
  if platforms and not {"cpu", pose.device.platform} & set(platforms) or (
      target and target.device_kind != posing.kind(pose)):
    with posing.pose(None, "run"):  # It is meant for quite another device.
      return real(traced, **options)
  jaxpr = finding.jaxpr_of(traced)
  with _checked(jaxpr, pose) as calls:
    lowered = real(traced, **options)
  if calls and pose.purpose == "check":
    placeholders.note_untraceable()  # What it compiles to has no kernels.
  if platforms or not (calls or pose.purpose == "check"):
    return lowered

  @functools.cache
  def for_gpu() -> Any:
    with posing.pose(pose.device, "lower"):
      return real(traced, **options | {
          "lowering_platforms": (pose.device.platform,)})

  def compile_here(*args: Any, **kwargs: Any) -> Any:
    return _watched(stages.Lowered.compile(*args, **kwargs), jaxpr, pose)

  # It shows the GPU's code, and compiles what this machine can run.
  methods = {"compile": compile_here} | {
      name: lambda _, *args, name=name, **kwargs: getattr(
          for_gpu(), name)(*args, **kwargs)
      for name in ("as_text", "compiler_ir") if calls}
  lowered.__class__ = type(
      "Lowered", (stages.Lowered,), {"__slots__": (), **methods})
  return lowered


def _watched(compiled: Any, jaxpr: Any, pose: posing.Pose) -> Any:
  """Has each call of a compiled function count, as one of a jitted one does."""
  def call(*args: Any, **kwargs: Any) -> Any:
    with _checked(jaxpr, pose) as calls:
      if pose.purpose == "check" and (outputs := placeholders.instead_of(
          jaxpr, jax.tree.leaves((args, kwargs)), calls,
          jax.tree.leaves(compiled.output_shardings))) is not None:
        return compiled.out_tree.unflatten(outputs)
      return stages.Compiled.call(compiled._params, *args, **kwargs)[0]

  compiled._call = call
  return compiled


def _lower_equation(
    real: Any, ctx: Any, name: str, rules: Any, default: Any, /, *args: Any,
    **params: Any,
) -> Any:
  __tracebackhide__ = True
  # A rule may call this again, to choose among its own variants.
  if (pose := _simulated()) and (
      sys._getframe(2).f_code is mlir._uncached_lowering.__code__):
    rule = substitutes.rule_for(
        ctx, rules, default, params, pose, _thread.is_checked)
    rules, default = ({}, rule) if rule else (rules, default)
  return real(ctx, name, rules, default, *args, **params)


def _build_mosaic_kernel(real: Any, body: Any, *args: Any, **kw: Any) -> Any:
  """Lists a kernel of Mosaic GPU's lower-level API that overflows as built."""
  try:
    return real(body, *args, **kw)
  except ValueError as error:
    pose, found = _simulated(), overflows.parse_smem_error(error)
    if pose and found and found.requested and found.available:
      code = getattr(body, "__code__", None)
      checking.note(
          lowering.Figure(getattr(body, "__name__", "kernel"), found.requested,
                          found.available, ""),
          f"{code.co_filename}:{code.co_firstlineno}" if code else "",
          pose.device)
    raise


def _only_on_a_gpu(what: str, real: Any, *args: Any, **kwargs: Any) -> Any:
  if (pose := _simulated()) and (pose.purpose == "check" or _on_cpu()):
    _needs_a_gpu(what, pose)
  return real(*args, **kwargs)


def _patch_mosaic(module: Any) -> None:
  patches.add(
      [patching.wrap(module, "_kernel_to_module", _build_mosaic_kernel)])
  if extension := getattr(
      getattr(lib, "mosaic_gpu", None), "_mosaic_gpu_ext", None):
    patches.add([patching.wrap(extension, "_cupti_init", functools.partial(
        _only_on_a_gpu, "Mosaic GPU's profiler"))])


def _make_patches() -> Iterator[patching.Patch]:
  yield patching.wrap(pjit, "_pjit_call_impl_python", _dispatch)
  yield patching.wrap(stages.Traced, "lower", _lower)
  yield patching.wrap(mlir, "lower_per_platform", _lower_equation)
  if ledger.run.check_only:
    yield from placeholders.patches(patches.undo)
  patches.undo.callback(
      imports.when_imported("jax.experimental.mosaic.gpu.core", _patch_mosaic))


patches = patching.Patches(_make_patches)
