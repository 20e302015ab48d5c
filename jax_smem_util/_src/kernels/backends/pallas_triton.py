"""XLA's Triton, which names a kernel's need in its log, and on an overflow."""

import dataclasses

import jax

from jax_smem_util._src.core import devices
from jax_smem_util._src.core import gpus
from jax_smem_util._src.core import overflows
from jax_smem_util._src.kernels import custom_calls
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.backends import base
from jax_smem_util._src.results import results
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import logs
from jax_smem_util._src.toolchain import xla

_NO_SMEM = -1  # Even a kernel that needs 0 bytes overflows this.


class PallasTriton(base.Backend):

  def read(
      self, call: custom_calls.CustomCall, device: devices.Device
  ) -> list[launches.Launch]:
    spec, settings = launches.spec_of(device), call.settings
    name, warps = settings["name"].value, settings["num_warps"].value
    x, y, z = (settings[f"grid_{axis}"].value for axis in "xyz")
    stages = settings["num_stages"].value
    launch = launches.Launch(
        name, None, block=(warps * spec.warp_size, 1, 1), grid=(x, y, z),
        options={"num_warps": warps, "num_stages": stages})
    if call.is_dropped or not call.has_arrays:  # It has nothing to work on.
      return [dataclasses.replace(launch, bytes=0)]

    # A refused launch is compiled no further than to its figure.
    refusal = launches.judge(launch, spec)
    if refusal and refusal.cause == "warps":  # Triton would abort.
      return [launch]
    reply = _compile(call, device, _NO_SMEM if refusal else spec.smem)
    size = _need(reply)
    if size is None:  # This release may log none.
      size = _need(_compile(call, device, _NO_SMEM))
    if size is None:
      complaint = assembler.tidy(reply.complaint or "XLA gave no figure")
      return [dataclasses.replace(launch, complaint=complaint)]
    launch = dataclasses.replace(launch, bytes=size)
    if launches.judge(launch, spec):
      return [dataclasses.replace(launch, overflow_words=reply.error)]
    return [_assembled(launch, reply, device)]

  def is_exact_on(self, device: devices.Device) -> bool:
    return not gpus.is_radeon(device.arch)

  def overflow_error(self, finding: results.Finding) -> Exception:
    return jax.errors.JaxRuntimeError(finding.why)


def _compile(
    call: custom_calls.CustomCall, device: devices.Device, limit: int
) -> xla.Reply:
  name = call.settings["name"].value
  spec = dataclasses.replace(launches.spec_of(device), smem=limit)
  return xla.get(device).compile(
      xla.target_config(str(device.arch), spec), call.alone(),
      f"{name} for {device.kind}")


def _need(reply: xla.Reply) -> int | None:
  if overflow := overflows.parse_smem_error(reply.error):
    return overflow.requested
  return logs.shared_bytes(reply.log)


def _assembled(
    launch: launches.Launch, reply: xla.Reply, device: devices.Device
) -> launches.Launch:
  complaint, doubt = reply.complaint, assembler.why_unusable(device)
  if device.platform == "rocm" and not complaint:
    complaint, doubt = logs.llvm_verdict(reply.log)
  # XLA checks tensor memory after shared memory, and needs no assembler.
  if doubt and "Tensor memory" not in complaint:
    return dataclasses.replace(launch, unassembled=doubt)
  return base.assembled(launch, complaint, reply.log)
