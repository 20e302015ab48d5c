"""Finds the Pallas kernels in a function, and lowers one alone for a GPU."""

from collections.abc import Callable, Iterator, Sequence
import contextlib
import dataclasses
import re
from typing import Any
import warnings

import jax
from jax._src import core
import numpy as np

from jax_smem_util._src.core import devices

_KERNEL_PRIMITIVES = ("pallas_call", "mpmd_map", "core_map")

# JAX reads an abstract GPU's architecture off its name, and knows few names.
_KINDS = {
    75: "Tesla T4", 80: "NVIDIA A100", 86: "NVIDIA A10", 89: "NVIDIA L4",
    90: "NVIDIA H100", 100: "NVIDIA B200", 103: "NVIDIA B300",
    110: "NVIDIA Thor", 120: "NVIDIA RTX PRO 6000", 121: "NVIDIA GB10"}


@dataclasses.dataclass(frozen=True)
class Call:
  """One application of a kernel primitive."""

  primitive: Any
  avals: Sequence[Any]
  params: dict[str, Any]
  mesh: Any  # The abstract mesh around the call, as under shard_map.

  @property
  def name(self) -> str:
    jaxpr = self.params.get("jaxpr") or self.params["jaxprs"][0]
    return self.params.get("name") or jaxpr.debug_info.func_name

  @property
  def params_for_gpu(self) -> dict[str, Any]:
    return self.params | {"interpret": False, "debug": False}

  def primitives_used(self) -> set[str]:
    names, jaxprs = set(), list(core.jaxprs_in_params(self.params))
    while jaxprs:
      for eqn in jaxprs.pop().eqns:
        names.add(eqn.primitive.name)
        jaxprs.extend(core.jaxprs_in_params(eqn.params))
    return names


def capability(device: devices.Device) -> int:
  """Returns 89 for sm_89."""
  return int(str(device.arch).removeprefix("sm_"))


@dataclasses.dataclass(frozen=True)
class _AbstractGpu(jax.sharding.AbstractDevice):
  compute_capability: str  # Mosaic GPU assumes Hopper without this.


def _mesh(device: devices.Device, like: Any) -> Any:
  """Returns the mesh `like`, made of `device`s."""
  if device.platform == "rocm":
    kind = version = str(device.arch)
  else:
    number = capability(device)
    kind = _KINDS[max((n for n in _KINDS if n <= number), default=75)]
    version = f"{number // 10}.{number % 10}"
  values = {"device_kind": kind, "platform": device.platform,
            "compute_capability": version}
  gpu = _AbstractGpu(*(values.get(field.name)  # type: ignore[arg-type]
                       for field in dataclasses.fields(_AbstractGpu)))
  return jax.sharding.AbstractMesh(
      like.axis_sizes, like.axis_names, abstract_device=gpu)


_NO_MESH = jax.sharding.AbstractMesh((), ())


def find_calls(
    fn: Callable[..., Any], args: Any, kwargs: Any, device: devices.Device
) -> list[Call]:
  """Traces `fn` for `device` and returns its kernels in program order."""
  # Arrays are traced. Anything else, such as a block size, stays as it is.
  leaves, tree = jax.tree.flatten((args, kwargs))
  arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(
      leaf, (jax.Array, jax.ShapeDtypeStruct, np.ndarray))}

  def call(tracers: dict[int, Any]) -> None:
    args, kwargs = tree.unflatten(
        tracers.get(i, leaf) for i, leaf in enumerate(leaves))
    fn(*args, **kwargs)

  mesh = jax.sharding.get_abstract_mesh()
  with jax.sharding.use_abstract_mesh(
      _mesh(device, mesh) if mesh.empty else mesh):
    traced = jax.jit(call).trace(arrays)
    # High-level primitives, such as the new remat, hide what is inside them.
    is_high = getattr(traced.jaxpr, "is_high", False)
    jaxpr = (traced.lojax if is_high else traced).jaxpr
  return list(_walk(jaxpr, device.platform, _NO_MESH))


def _walk(jaxpr: Any, platform: str, mesh: Any) -> Iterator[Call]:
  for eqn in jaxpr.eqns:
    name, params = eqn.primitive.name, eqn.params
    avals = [var.aval for var in eqn.invars]
    if name in _KERNEL_PRIMITIVES:
      yield Call(eqn.primitive, avals, params, mesh)
      continue
    inner = list(core.jaxprs_in_params(params))
    if choices := params.get("branches_platforms"):  # lax.platform_dependent.
      inner = [branch for branch, platforms in zip(inner, choices)
               if platforms is None or platform in platforms][:1]
    for sub in inner:
      yield from _walk(
          sub, platform, params["mesh"] if name == "shard_map" else mesh)


def lower(call: Call, device: devices.Device) -> Any:
  """Returns a StableHLO module that holds this kernel and no other."""
  mesh = _mesh(device, call.mesh)
  is_ref = [hasattr(aval, "inner_aval") for aval in call.avals]

  def alone(*arrays: Any) -> Any:
    args = [jax.new_ref(x) if ref else x for x, ref in zip(arrays, is_ref)]
    out = call.primitive.bind(*args, **call.params_for_gpu)
    return out, [x[...] for x, ref in zip(args, is_ref) if ref]

  if not mesh.empty:  # The kernel may name the mesh's axes.
    whole = jax.sharding.PartitionSpec()
    alone = jax.shard_map(
        alone, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
  specs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in call.avals]
  # A mesh cannot replace one of another size, except by way of no mesh.
  with (jax.sharding.use_abstract_mesh(_NO_MESH),
        jax.sharding.use_abstract_mesh(mesh), _ignoring_triton_deprecation()):
    lowered = jax.jit(alone).trace(*specs).lower(
        lowering_platforms=(device.platform,))
  return lowered.compiler_ir("stablehlo")


def is_measuring() -> bool:
  """Whether what is being lowered comes from `lower`."""
  return isinstance(
      jax.sharding.get_abstract_mesh().abstract_device, _AbstractGpu)


def operations(parent: Any) -> Iterator[Any]:
  """Yields every MLIR operation inside a module or an operation."""
  for region in parent.operation.regions:
    for block in region:
      for op in block:
        yield op.operation
        yield from operations(op)


@contextlib.contextmanager
def _ignoring_triton_deprecation() -> Iterator[None]:
  # The lowering is ours, not the user's. `catch_warnings` would also undo what
  # other threads do to the filters meanwhile.
  filters: Any = warnings.filters
  ours = ("ignore", re.compile("The Pallas Triton backend is deprecated"),
          DeprecationWarning, None, 0)
  filters.insert(0, ours)
  try:
    yield
  finally:
    with contextlib.suppress(ValueError):
      filters.remove(ours)
