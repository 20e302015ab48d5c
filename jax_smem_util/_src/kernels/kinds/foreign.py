"""Whatever is no known kernel and no plain operation. Its code is read."""

import re
from typing import Any

from jax.extend import core
from jaxlib.mlir import ir

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.jax_bridge import primitives
from jax_smem_util._src.kernels import backends
from jax_smem_util._src.kernels.kinds import base

_ASKED_THE_DRIVER = re.compile(r"operation gpu\w+.* failed|CUDA_ERROR_|libcuda")


class ForeignCall(base.Call):
  is_kernel = False

  @classmethod
  def claims(cls, primitive: core.Primitive, params: dict[str, Any]) -> bool:
    if primitive.name == "ffi_call":
      return backends.launches_a_kernel(params["target_name"])
    return not primitives.is_plain(primitive, params)

  @property
  def name(self) -> str:
    return f"in {self.primitive}"

  @property
  def is_callback(self) -> bool:
    return self.primitive in primitives.CALLBACKS

  def lower(self, device: devices.Device) -> ir.Module:
    if self.is_callback:
      raise errors.UnsizableError("It calls Python, which may launch anything.")
    if not lowering.has_rule(self.primitive, device.platform):
      raise errors.UnsizableError("JAX has no code for it alone on this GPU.")
    try:
      return super().lower(device)
    except lowering.LoweringError as error:
      if _ASKED_THE_DRIVER.search(str(error)):
        raise errors.UnsizableError(
            f"Lowering it needs a real GPU: {error}") from error.__cause__
      raise
