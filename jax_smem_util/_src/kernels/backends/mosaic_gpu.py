"""Mosaic GPU, which settles a kernel's launch as it is lowered."""

import dataclasses
import math
import sys
import uuid

from jaxlib.mlir import ir

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import overflows
from jax_smem_util._src.jax_bridge import mosaic
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.kernels import custom_calls
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.backends import base
from jax_smem_util._src.kernels.backends import warpgroups
from jax_smem_util._src.results import results
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import plugins
from jax_smem_util._src.toolchain import xla

NAME, BUILT_FOR = "Mosaic GPU", ("cuda",)


class MosaicGpu(base.Backend):

  def read(
      self, call: custom_calls.CustomCall, device: devices.Device
  ) -> list[launches.Launch]:
    module = mosaic.parse(
        ir.StringAttr(call.settings["module"]).value_bytes, call.op.context)
    ops = custom_calls.operations(module)
    spec = launches.spec_of(device)
    found = [_launch(op, mosaic.kernel_name(module))
             for op in ops if op.name.endswith("gpu.launch")]
    launch = dataclasses.replace(
        warpgroups.with_requests(launches.deciding(found, spec), ops),
        uses_multicast=mosaic.uses_multicast(module))
    if call.is_dropped:  # It reaches no assembler, on the real GPU either.
      return [launch]

    cause = plugins.why_missing(device) or assembler.why_unusable(device) or ""
    launch = dataclasses.replace(launch, unassembled=cause.removesuffix("."))
    if not launch.unassembled and not launches.judge(launch, spec):
      launch = _assembled(launch, call, device)
      if not launch.unassembled:
        return [launch]
    used = {op.name for op in ops}
    used |= {str(op.attributes["asm_string"])
             for op in ops if op.name.endswith("inline_asm")}
    return [dataclasses.replace(launch, instructions=_telling(used))]

  def identity(self, call: custom_calls.CustomCall) -> str:
    """Leaves out a name for dumps, which JAX numbers anew at each lowering."""
    data = ir.StringAttr(call.settings["module"]).value_bytes
    code = mosaic.without_dump_name(data, call.op.context)
    return call.alone({"module": "", "kernel_hash": ""}) + code.hex()

  def read_error(
      self, error: BaseException, used: set[str]
  ) -> launches.Launch | None:
    overflow = overflows.parse_smem_error(error)
    if not (overflow and overflow.mosaic_gpu and overflow.requested):
      return None
    return launches.Launch(
        "kernel", overflow.requested, built_for=BUILT_FOR, built_by=NAME,
        instructions=_telling(used),
        unassembled="Mosaic GPU stopped at a limit on shared memory")

  def overflow_error(self, finding: results.Finding) -> Exception:
    return ValueError(
        "Mosaic GPU kernel exceeds available shared memory:"
        f" smem_bytes={finding.bytes} > max_smem_bytes={finding.limit}")

  def cap(self) -> int | None:
    return mosaic.cap()


def _ptx_version() -> int:
  """Returns the newest that will assemble, or any at all if nothing will."""
  gpu = poses.current()
  if gpu and not plugins.why_missing(gpu.device):
    if ptxas := assembler.find():
      return ptxas.ptx_version
  return sys.maxsize


# JAX itself would ask the ptxas on PATH, and only if it has the CUDA plugin.
our_ptxas = mosaic.answering_ptx_version(_ptx_version)


def _launch(op: ir.Operation, name: str) -> launches.Launch:
  """Reads a `gpu.launch`: its grid, its block, any cluster, and its bytes."""
  sizes = []
  for value in op.operands:
    if str(value.type) in ("index", "i32"):
      if "value" not in getattr(value.owner, "attributes", ()):
        raise errors.UnsizableError(
            f"The launch of {name} is known only when it runs.")
      sizes.append(ir.IntegerAttr(value.owner.attributes["value"]).value)
  grid_x, grid_y, grid_z, x, y, z, *cluster, size = sizes
  groups, rest = divmod(x, warpgroups.THREADS)
  is_pallas_like = y == z == 1 and not rest
  return launches.Launch(
      name, size, built_for=BUILT_FOR, built_by=NAME, static_bytes=1,
      block=(x, y, z), grid=(grid_x, grid_y, grid_z),
      cluster=math.prod(cluster),
      opts_in_to_large_clusters=True, cluster_option="cluster",
      block_option="num_threads" if is_pallas_like else "block",
      options={"num_threads": groups} if is_pallas_like else {})


def _assembled(
    launch: launches.Launch, call: custom_calls.CustomCall,
    device: devices.Device,
) -> launches.Launch:
  # Mosaic GPU sets up its passes once in a process, for one architecture.
  compiler = xla.get(device, for_its_arch_alone=True)
  # Under a hash that it has seen, it would compile nothing and log nothing.
  module = call.alone({"kernel_hash": f'"{uuid.uuid4().hex}"'})
  reply = compiler.compile(
      xla.target_config(str(device.arch), launches.spec_of(device)), module,
      f"{launch.name} for {device.kind}")
  return base.assembled(launch, reply.complaint, reply.log)


def _telling(used: set[str]) -> tuple[str, ...]:
  return launches.instructions_of_some_gpus("\n".join(sorted(used)))
