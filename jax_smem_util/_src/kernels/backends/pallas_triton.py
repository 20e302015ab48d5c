"""XLA's Triton, which names a kernel's need in its error for a tiny GPU."""

import dataclasses

import jax

from jax_smem_util._src.core import devices
from jax_smem_util._src.core import overflows
from jax_smem_util._src.core import refusals
from jax_smem_util._src.kernels import custom_calls
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.backends import base
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import xla

_NO_SMEM = -1  # Even a kernel that needs 0 bytes overflows this.


class PallasTriton(base.Backend):

  def read(
      self, call: custom_calls.CustomCall, device: devices.Device
  ) -> list[launches.Launch]:
    spec, settings = launches.spec_of(device), call.settings
    name, warps = settings["name"].value, settings["num_warps"].value
    if warps < 1 or warps.bit_count() != 1:  # Triton would abort.
      raise refusals.KernelError(
          f"num_warps must be a power of two, not {warps}")
    x, y, z = (settings[f"grid_{axis}"].value for axis in "xyz")
    stages = settings["num_stages"].value
    launch = launches.Launch(
        name, 0, block=(warps * spec.warp_size, 1, 1), grid=(x, y, z),
        options={"num_warps": warps, "num_stages": stages})
    if call.is_dropped or not call.has_arrays:  # It has nothing to work on.
      return [launch]

    def compile_with(limit: int) -> xla.Reply:
      config = xla.target_config(
          str(device.arch), dataclasses.replace(spec, smem=limit))
      return xla.get(device).compile(
          config, call.alone(), f"{name} for {device.kind}")

    reply = compile_with(_NO_SMEM)
    overflow = overflows.parse_smem_error(reply.error)
    if overflow is None or overflow.requested is None:
      if refusal := launches.judge(launch, spec):  # It says more.
        raise refusals.KernelError(refusal.reason)
      error = reply.error or "the compiler gave no figure"
      raise refusals.KernelError(f"{error}\n{reply.log}".strip())
    launch = dataclasses.replace(
        launch, bytes=overflow.requested,
        unassembled=assembler.why_unusable(device) or "",
        overflow_words=reply.error.replace(
            f"available: {_NO_SMEM}", f"available: {spec.smem}"))
    if launches.judge(launch, spec) or device.platform != "cuda":
      return [launch]
    reply = compile_with(spec.smem)
    # XLA checks tensor memory after shared memory, and needs no assembler.
    if launch.unassembled and "Tensor memory" not in reply.error:
      return [launch]
    return [base.assembled(launch, reply.complaint)]

  def read_error(
      self, error: BaseException, used: set[str], device: devices.Device
  ) -> None:
    if "No supported GPU devices found" in str(error):  # It names no cause.
      raise refusals.KernelError(
          f"JAX {jax.__version__} does not know a GPU of this name, on the real"
          f" one either: {error}") from error.__cause__

  def overflow_error(self, verdict: launches.Verdict) -> Exception:
    return jax.errors.JaxRuntimeError(verdict.launch.overflow_words)
