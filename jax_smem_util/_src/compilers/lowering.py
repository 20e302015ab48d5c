"""Lowers one call alone for a GPU, and reads the MLIR that comes out."""

from collections.abc import Iterator, Sequence
import contextlib
import dataclasses
import functools
import os
import re
from typing import Any, NamedTuple
import warnings

import jax
from jax._src import callback
from jax._src import config
from jax._src import debugging
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir

from jax_smem_util._src.compilers import posing
from jax_smem_util._src.core import devices

NO_MESH = jax.sharding.AbstractMesh((), ())

# JAX reads an abstract GPU's architecture off its name, and knows few names.
_KINDS = {
    75: "Tesla T4", 80: "NVIDIA A100", 86: "NVIDIA A10", 89: "NVIDIA L4",
    90: "NVIDIA H100", 100: "NVIDIA B200", 103: "NVIDIA B300",
    110: "NVIDIA Thor", 120: "NVIDIA RTX PRO 6000", 121: "NVIDIA GB10"}


class Figure(NamedTuple):
  """A kernel's need, the limit that applies, and the words for an overflow."""

  name: str
  bytes: int
  limit: int
  overflow_message: str


def capability(device: devices.Device) -> int:
  """Returns 89 for sm_89."""
  return int(str(device.arch).removeprefix("sm_"))


def warp_size(device: devices.Device) -> int:
  return 64 if str(device.arch).startswith("gfx9") else 32


@dataclasses.dataclass(frozen=True)
class _AbstractGpu(jax.sharding.AbstractDevice):
  compute_capability: str  # Mosaic GPU assumes Hopper without this.


def mesh_of(device: devices.Device, like: Any, kind: str | None = None) -> Any:
  """Returns the mesh `like`, made of the `device` that JAX now poses as."""
  pose: Any = posing.current()
  values = {"device_kind": kind or posing.kind(pose), "platform": "gpu",
            "num_cores": pose.core_count,
            "compute_capability": posing.compute_capability(device)}
  gpu = _AbstractGpu(*(values.get(field.name)  # type: ignore[arg-type]
                       for field in dataclasses.fields(_AbstractGpu)))
  return jax.sharding.AbstractMesh(
      like.axis_sizes, like.axis_names, abstract_device=gpu)


def lower(
    primitive: Any, avals: Sequence[Any], params: dict[str, Any], mesh: Any,
    device: devices.Device, rule: Any = None,
) -> Any:
  """Returns a StableHLO module of this call alone, lowered by any `rule`."""
  is_ref = [hasattr(aval, "inner_aval") for aval in avals]

  def alone(*arrays: Any) -> Any:
    args = [jax.new_ref(x) if ref else x for x, ref in zip(arrays, is_ref)]
    out = primitive.bind(*args, **params)
    return out, [x[...] for x, ref in zip(args, is_ref) if ref]

  kind = device.arch if device.platform == "rocm" else _KINDS[
      max((n for n in _KINDS if n <= capability(device)), default=75)]
  specs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
  # A call back to Python holds no kernel, and needs the GPU's own back end.
  rules = [(callback_p, zeros) for callback_p in (
      debugging.debug_callback_p, callback.pure_callback_p,
      callback.io_callback_p)] + ([(primitive, rule)] if rule else [])
  if primitive.name in ("pallas_call", "mpmd_map"):
    rules += [(primitive, functools.partial(
        _passing_tokens, mlir._lowerings[primitive].rule))]
  options = mlir.LoweringParameters(override_lowering_rules=tuple(rules))
  with posing.pose(device, "lower"), _as_on_a_gpu():
    mesh = mesh_of(device, mesh, kind)
    if not mesh.empty:  # The kernel may name the mesh's axes.
      whole = jax.sharding.PartitionSpec()
      alone = jax.shard_map(
          alone, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
    # A mesh cannot replace one of another size, except by way of no mesh.
    with (jax.sharding.use_abstract_mesh(NO_MESH),
          jax.sharding.use_abstract_mesh(mesh), jax.disable_jit(False)):
      return jax.jit(alone).trace(*specs).lower(
          lowering_platforms=(device.platform,), _private_parameters=options
      ).compiler_ir("stablehlo")


_dead_pools: list[Any] = []  # Freeing one would wait for its threads.


def _replace_thread_pool() -> None:
  """A forked child has none of the threads that MLIR would wait for."""
  if pool := getattr(mlir, "global_thread_pool", None):
    _dead_pools.append(pool)
    mlir.global_thread_pool = type(pool)()


os.register_at_fork(after_in_child=_replace_thread_pool)


def _passing_tokens(rule: Any, ctx: Any, /, *args: Any, **params: Any) -> Any:
  """Parts of a kernel may have been traced with an interpreter's effects."""
  results = rule(ctx, *args, **params)
  if ctx.tokens_in and ctx.tokens_out is None:
    ctx.set_tokens_out(ctx.tokens_in)
  return results


def zeros(ctx: Any, *operands: Any, **params: Any) -> Any:
  """A lowering rule for any primitive."""
  return _passing_tokens(
      lambda ctx: [mlir.full_like_aval(ctx, 0, a) for a in ctx.avals_out], ctx)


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


def operations(module: Any) -> list[Any]:
  """Lists every operation in an MLIR module."""
  found = []

  def visit(op: Any) -> Any:
    found.append(op)
    return ir.WalkResult.ADVANCE

  module.operation.walk(visit)
  return found


def setting(op: Any, name: str) -> Any:
  """Returns one entry of a custom call's configuration."""
  return ir.DictAttr(op.attributes["mhlo.backend_config"])[name]


def mosaic_name(module: Any) -> str:
  """Returns the name of the kernel in a Mosaic GPU module."""
  symbols = (op.attributes["sym_name"].value for op in module.body
             if "sym_name" in op.attributes)
  return next((symbol.removesuffix("_mosaic_gpu") for symbol in symbols
               if symbol.endswith("_mosaic_gpu")), "kernel")
