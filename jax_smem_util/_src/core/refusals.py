"""Tells when a GPU will not run a kernel, though shared memory is not why."""

import re

from jax_smem_util._src.core import overflows

# How XLA and the drivers say so, on a real GPU.
_WORDINGS = re.compile(
    "CUDA_ERROR_(?:INVALID_VALUE|INVALID_CLUSTER_SIZE|LAUNCH_OUT_OF_RESOURCES)"
    "|ptxas exited with non-zero|[Pp]ass pipeline failed"
    "|Tensor memory size limit exceeded")

# How we, JAX and the assemblers say that a GPU lacks what a kernel is built on.
_ABOUT_THE_GPU = re.compile(
    r"which \w+ lacks|is only for|support AMD|has no clusters|pre-Hopper"
    r"|not supported on (?:\.target|sm_|this GPU)"
    r"|requires \.target|Cannot select: intrinsic"
    r"|only (?:\w+ ){1,3}(?:Ampere|Hopper|Blackwell)")


class KernelError(RuntimeError):
  """A device cannot run a kernel, for a cause other than shared memory."""


class NoVerdictError(KernelError):
  """The compiler crashed or ran out of time, which says nothing of a kernel."""


def is_refusal(error: BaseException) -> bool:
  """Whether `error` is a real or a simulated GPU's refusal of a kernel."""
  for link in (error, error.__cause__):
    if isinstance(link, KernelError):
      return not isinstance(link, NoVerdictError)
  return overflows.match_error(error, _WORDINGS.search) is not None


def is_about_the_gpu(refusal: BaseException) -> bool:
  """Whether it is for want of a feature, so that no other blocks would do."""
  return _ABOUT_THE_GPU.search(str(refusal)) is not None
