"""A kernel of Mosaic GPU's lower-level API, `as_gpu_kernel`."""

from typing import Any

from jax.extend import core

from jax_smem_util._src.jax_bridge import mosaic
from jax_smem_util._src.kernels.kinds import base


class MosaicGpuCall(base.Call):

  @classmethod
  def claims(cls, primitive: core.Primitive, params: dict[str, Any]) -> bool:
    return primitive.name == "mosaic_gpu_p" and "module" in params

  @property
  def name(self) -> str:
    return mosaic.kernel_name(self.params["module"])

  def what_needs_a_gpu(self) -> str | None:
    return base.mosaic_dump_variable()
