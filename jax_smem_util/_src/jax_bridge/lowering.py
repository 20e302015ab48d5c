"""Lowers one call alone for a GPU, to StableHLO."""

from collections.abc import Callable, Iterator, Mapping, Sequence
import contextlib
import functools
import importlib.util
import inspect
import os
import re
import sys
import traceback
from typing import Any, TypeAlias
import warnings

import jax
from jax._src import config
from jax._src.interpreters import mlir
from jax.extend import core
from jax.interpreters import mlir as public_mlir
from jaxlib.mlir import ir

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import text
from jax_smem_util._src.core import chains
from jax_smem_util._src.core import devices
from jax_smem_util._src.jax_bridge import disguise
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.jax_bridge import primitives

Mesh: TypeAlias = jax.sharding.Mesh | jax.sharding.AbstractMesh
Rule = Callable[..., Any]
NO_MESH = jax.sharding.AbstractMesh((), ())
UNOPTIMIZED = {"xla_backend_optimization_level": 0}
# Errors that nobody raises in order to tell a user what is wrong.
_SLIPS = (AssertionError, AttributeError, LookupError, NameError)


class LoweringError(Exception):
  """JAX would not lower a call. The cause is JAX's own error."""


class FaultInJaxError(LoweringError):
  """JAX broke down as it lowered a call, which no GPU is to blame for."""


def has_rule(primitive: core.Primitive, platform: str) -> bool:
  return (primitive in mlir._lowerings
          or rule_only_for(primitive, platform) is not None)


def rule_only_for(primitive: core.Primitive, platform: str) -> Rule | None:
  """Returns the rule that was registered for that very platform, if any."""
  entry = mlir._platform_specific_lowerings[platform].get(primitive)
  return entry.rule if entry else None


def default_rule(primitive: core.Primitive) -> Rule:
  return mlir._lowerings[primitive].rule


def lower(
    primitive: core.Primitive, avals: Sequence[jax.core.AbstractValue],
    params: Mapping[str, Any], mesh: Mesh, device: devices.Device,
    *, has_interpreters_effects: bool = False,
) -> ir.Module:
  """Returns a module of this call alone, or raises LoweringError."""
  if "_private_parameters" not in inspect.signature(
      jax.stages.Traced.lower).parameters:
    raise errors.unsupported_jax("its lower() has no _private_parameters")
  # To lower a call back to Python needs the GPU's own back end.
  rules: list[tuple[core.Primitive, Rule]] = [
      (callback, zeros) for callback in primitives.CALLBACKS]
  if has_interpreters_effects and primitive in mlir._lowerings:
    jaxs_rule = default_rule(primitive)
    rules.append((primitive, functools.partial(_passing_tokens, jaxs_rule)))
  options = public_mlir.LoweringParameters(override_lowering_rules=tuple(rules))

  with disguise.pose(device, poses.Purpose.LOWER) as gpu, _as_on_a_gpu():
    assert gpu
    # With no lines in it, a kernel's code is the same from wherever it is
    # called, and so has one entry in the cache.
    with (_in_mesh(mesh, gpu), jax.disable_jit(False),
          _without_futile_imports(),
          config.traceback_in_locations_limit(0)):
      traced = _trace(primitive, avals, params, mesh)
      try:
        lowered = traced.lower(lowering_platforms=(device.platform,),
                               _private_parameters=options)
      except (errors.MissingCompilerError, MemoryError):
        raise
      except Exception as error:
        raise _explained(error) from error
      return lowered.compiler_ir("stablehlo")


def compile_with(
    traced: jax.stages.Traced, rules: Mapping[core.Primitive, Rule]
) -> None:
  """Compiles for this machine, with some primitives' rules replaced."""
  options = public_mlir.LoweringParameters(
      override_lowering_rules=tuple(rules.items()))
  # A compile that JAX has stored would call none of the user's functions.
  with config.enable_compilation_cache(False):
    traced.lower(_private_parameters=options).compile(UNOPTIMIZED)


def _explained(error: BaseException) -> LoweringError:
  """Finds the reason, which libraries wrap in errors that say only where."""
  chain = chains.causes(error)
  # JAX adds causes that are no errors, and only carry a stack trace.
  root = [link for link in chain if "StackTrace" not in type(link).__name__][-1]
  reason = text.without_colors(str(root)).strip()
  frames = traceback.extract_tb(root.__traceback__)
  if frames and (isinstance(root, _SLIPS) or not reason):
    last = frames[-1]
    file = re.sub(r".*/(?=jax/(_src|experimental)/)", "", last.filename)
    reason = f"{root!r} in {last.name} ({file}:{last.lineno})"
    if file != last.filename and isinstance(root, _SLIPS):
      return FaultInJaxError(reason)
  if "No supported GPU devices found" in str(error):  # It names no cause.
    return LoweringError(
        f"JAX {jax.__version__} does not know a GPU of this name, on the real"
        f" one either: {error}")
  if root is error:
    return LoweringError(reason)
  outer = text.without_colors(str(error))
  return LoweringError(outer if reason in outer else f"{outer}\n{reason}")


def _trace(
    primitive: core.Primitive, avals: Sequence[jax.core.AbstractValue],
    params: Mapping[str, Any], mesh: Mesh,
) -> jax.stages.Traced:
  def alone(*arrays: jax.Array) -> object:
    args = [jax.new_ref(array) if jaxprs.is_ref(aval) else array
            for array, aval in zip(arrays, avals)]
    results = primitive.bind(*args, **params)
    refs = [arg for arg, aval in zip(args, avals) if jaxprs.is_ref(aval)]
    return results, [ref[...] for ref in refs]

  function = alone
  if not mesh.empty:  # The kernel may name the mesh's axes.
    whole = jax.sharding.PartitionSpec()
    function = jax.shard_map(
        alone, mesh=_as_outside(mesh), in_specs=whole, out_specs=whole,
        check_vma=False)
  specs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
  return jax.jit(function).trace(*specs)


def _as_outside(mesh: Mesh) -> Mesh:
  """Returns `mesh` as it is before shard_map makes its axes manual."""
  types = (jax.sharding.AxisType.Auto,) * len(mesh.axis_names)
  if isinstance(mesh, jax.sharding.Mesh):  # The order of its devices counts.
    return jax.sharding.Mesh(mesh.devices, mesh.axis_names, types)
  return mesh.update(axis_types=types)


@contextlib.contextmanager
def _in_mesh(mesh: Mesh, gpu: poses.Pose) -> Iterator[None]:
  if mesh.empty:
    abstract = disguise.abstract_mesh(gpu)
  else:
    abstract = _as_outside(mesh).abstract_mesh
  # A mesh cannot replace one of another size, except by way of no mesh.
  with (jax.sharding.use_abstract_mesh(NO_MESH),
        jax.sharding.use_abstract_mesh(abstract)):
    yield


_dead_pools: list[object] = []  # Freeing one would wait for its threads.


def _replace_thread_pool() -> None:
  """Gives a forked child a new pool, since the old one's threads are gone."""
  if pool := getattr(mlir, "global_thread_pool", None):  # Not in every release.
    _dead_pools.append(pool)
    mlir.global_thread_pool = type(pool)()


os.register_at_fork(after_in_child=_replace_thread_pool)


def _pass_tokens(ctx: public_mlir.LoweringRuleContext) -> None:
  if ctx.tokens_in and ctx.tokens_out is None:
    ctx.set_tokens_out(ctx.tokens_in)


def _passing_tokens(
    rule: Rule, ctx: public_mlir.LoweringRuleContext, /, *args: Any,
    **params: Any,
) -> Sequence[ir.Value]:
  results = rule(ctx, *args, **params)
  _pass_tokens(ctx)
  return results


def zeros(
    ctx: public_mlir.LoweringRuleContext, /, *operands: Any, **params: Any
) -> Sequence[ir.Value]:
  """A lowering rule for any primitive."""
  _pass_tokens(ctx)
  return [mlir.full_like_aval(ctx, 0, aval) for aval in ctx.avals_out]


@functools.cache
def _absent_dialects() -> list[str]:
  names = ("jaxlib.mlir.dialects.tt", "jaxlib.mosaic.python.tt", "jax.jaxlib")
  absent = []
  for name in names:
    with contextlib.suppress(ImportError):
      if not importlib.util.find_spec(name):
        absent.append(name)
  return absent


@contextlib.contextmanager
def _without_futile_imports() -> Iterator[None]:
  """Keeps MLIR from searching the disk for Triton's dialect at each value."""
  modules: dict[str, Any] = sys.modules
  absent = _absent_dialects()
  modules.update(dict.fromkeys(absent))  # None makes an import fail at once.
  try:
    yield
  finally:
    for name in absent:
      modules.pop(name, None)


@contextlib.contextmanager
def _as_on_a_gpu() -> Iterator[None]:
  """Turns off forced interpreting, and a warning that is not the user's."""
  # `catch_warnings` would also undo what other threads do to the filters.
  filters: Any = warnings.filters
  ours = ("ignore", re.compile("The Pallas Triton backend is deprecated"),
          DeprecationWarning, None, 0)
  filters.insert(0, ours)
  forced = config.pallas_tpu_interpret_mode_context_manager
  before = forced.swap_local(None)
  try:
    yield
  finally:
    forced.set_local(before)
    with contextlib.suppress(ValueError):
      filters.remove(ours)
