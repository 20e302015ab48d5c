"""Tells when a GPU will not run a kernel, though shared memory is not why."""

import re

from jax_smem_util._src.core import overflows

# How XLA and the drivers say so, on a real GPU.
_WORDINGS = re.compile(
    "CUDA_ERROR_(?:INVALID_VALUE|INVALID_CLUSTER_SIZE|LAUNCH_OUT_OF_RESOURCES)"
    "|ptxas exited with non-zero|[Pp]ass pipeline failed"
    "|Tensor memory size limit exceeded")

# How JAX and the compilers say that a GPU lacks what a kernel is built on.
_LACK_OF_A_FEATURE = re.compile(
    r"support AMD|pre-Hopper|not supported on (?:\.target|sm_|this GPU)"
    r"|requires \.target|Cannot select: intrinsic|requires \w+ support"
    r"|expects arch to be|only (?:\w+ ){1,3}(?:Ampere|Hopper|Blackwell)")


class KernelError(RuntimeError):
  """A GPU cannot run a kernel, for a cause other than shared memory.

  `measure` raises it, for example for too many threads or for an instruction
  that the GPU lacks. It also does if a compiler crashes or runs out of time.

  Attributes:
    why: The cause alone. The message also names the GPU and the kernel.
  """

  def __init__(self, message: str = "", why: str = ""):
    super().__init__(message)
    self.why = why or str(message)


class MissingFeatureError(KernelError):
  """The GPU lacks what the kernel is built on, so no other blocks would do."""


class NoVerdictError(KernelError):
  """The compiler crashed or ran out of time, which says nothing of a kernel."""


def is_refusal(error: BaseException) -> bool:
  """Whether `error` is a real or a simulated GPU's refusal of a kernel."""
  for link in (error, error.__cause__):
    if isinstance(link, KernelError):
      return not isinstance(link, NoVerdictError)
  return overflows.match_error(error, _WORDINGS.search) is not None


def tells_of_a_missing_feature(complaint: str) -> bool:
  """Whether these words of JAX's, or of a compiler's, blame the GPU."""
  return _LACK_OF_A_FEATURE.search(complaint) is not None


def is_for_a_missing_feature(error: BaseException) -> bool:
  """Whether `error` is a refusal that no other blocks could avoid."""
  for link in (error, error.__cause__):
    if isinstance(link, KernelError):
      return isinstance(link, MissingFeatureError)
  return is_refusal(error) and tells_of_a_missing_feature(str(error))
