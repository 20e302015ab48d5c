"""The back ends: one file for each, and its entry here."""

import re

from jax_smem_util._src.kernels.backends import base
from jax_smem_util._src.kernels.backends import mosaic_gpu
from jax_smem_util._src.kernels.backends import pallas_triton
from jax_smem_util._src.kernels.backends import triton_call

# By the target of the custom call that launches their kernels.
BACKENDS: dict[str, base.Backend] = {
    "__gpu$xla.gpu.triton": pallas_triton.PallasTriton(),
    "mosaic_gpu_v2": mosaic_gpu.MosaicGpu(),
    "triton_kernel_call": triton_call.TritonCall(),
    "triton_kernel_call_ffi": triton_call.TritonCall(),
}
# Another target with one of these words launches a kernel that we cannot size.
_UNSIZABLE = {"cute", "cutedsl", "cutlass", "mosaic", "pallas", "triton"}


def launches_a_kernel(target: str) -> bool:
  """Whether a custom call launches a kernel of the user's, sizable or not."""
  parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", target)
  words = re.findall(r"[a-z]+", f"{target} {parted}".lower())
  return target in BACKENDS or not _UNSIZABLE.isdisjoint(words)
