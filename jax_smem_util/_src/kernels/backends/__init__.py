"""The back ends: one file for each, and its entry here."""

from jax_smem_util._src.jax_bridge import primitives
from jax_smem_util._src.kernels.backends import base
from jax_smem_util._src.kernels.backends import cute_dsl
from jax_smem_util._src.kernels.backends import mosaic_gpu
from jax_smem_util._src.kernels.backends import pallas_triton
from jax_smem_util._src.kernels.backends import triton_call

# By the target of the custom call that launches their kernels.
BACKENDS: dict[str, base.Backend] = {
    "__gpu$xla.gpu.triton": pallas_triton.PallasTriton(),
    "mosaic_gpu_v2": mosaic_gpu.MosaicGpu(),
    cute_dsl.TARGET: cute_dsl.CuteDsl(),
    "triton_kernel_call": triton_call.TritonCall(),
    "triton_kernel_call_ffi": triton_call.TritonCall(),
}


def launches_a_kernel(target: str) -> bool:
  """Whether a custom call may launch a kernel of the user's, sizable or not."""
  return target in BACKENDS or not primitives.is_jaxs_target(target)
