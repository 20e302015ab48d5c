"""Another library's primitive, or an FFI call. Its code shows any kernels."""

import functools
import re
import sys
from typing import Any

from jax.extend import core
from jaxlib.mlir import ir

from jax_smem_util._src import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.kernels import backends
from jax_smem_util._src.kernels.kinds import base

_ASKED_THE_DRIVER = re.compile(r"operation gpu\w+.* failed|CUDA_ERROR_|libcuda")


class ForeignCall(base.Call):
  is_kernel = False

  @classmethod
  def claims(cls, primitive: core.Primitive, params: dict[str, Any]) -> bool:
    if primitive.name == "ffi_call":
      return backends.launches_a_kernel(params["target_name"])
    return not _is_plain(primitive) and not jaxprs.within(params)

  @property
  def name(self) -> str:
    return f"in {self.primitive}"

  def lower(self, device: devices.Device) -> ir.Module | None:
    if not lowering.has_rule(self.primitive, device.platform):
      return None
    try:
      return super().lower(device)
    except lowering.LoweringError as error:
      if _ASKED_THE_DRIVER.search(str(error)):
        raise errors.UnsizableError(
            f"Lowering it needs a real GPU: {error}") from error.__cause__
      raise


_plain: set[core.Primitive] = set()


@functools.cache
def _is_plain(primitive: core.Primitive) -> bool:
  """Whether JAX defines `primitive`, outside its kernel languages."""
  if primitive not in _plain:
    for name, module in list(sys.modules.items()):
      if re.match(r"jax\.(?!.*(pallas|mosaic|triton))", name):
        _plain.update(value for value in list(vars(module).values())
                      if issubclass(type(value), core.Primitive))
  return primitive in _plain
