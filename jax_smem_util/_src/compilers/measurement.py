"""The exact shared memory of any Pallas function on any GPU, with no GPU."""

from collections.abc import Callable
import dataclasses
from typing import Any

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.core import devices


@dataclasses.dataclass(frozen=True)
class Kernel:
  """One kernel's name and its bytes of shared memory a block."""

  name: str
  bytes: int


@dataclasses.dataclass(frozen=True)
class Measurement:
  """What a function's kernels need on a device.

  Attributes:
    kernels: In program order.
    device: The device they were compiled for.
    exact: Whether the figures come from the compiler that the device would use.
  """

  kernels: tuple[Kernel, ...]
  device: devices.Device
  exact: bool

  @property
  def bytes(self) -> int:
    """The largest kernel's need; 0 if there is no kernel."""
    return max((kernel.bytes for kernel in self.kernels), default=0)

  @property
  def fits(self) -> bool:
    return self.bytes <= self.device.known_limit()


def measure(
    fn: Callable[..., Any],
    /,
    *args: Any,
    device: devices.DeviceLike = None,
    **kwargs: Any,
) -> Measurement:
  """Compiles each Pallas kernel in `fn(*args, **kwargs)`. Nothing runs.

  Args:
    fn: Any function that JAX can trace.
    *args: Arrays and `jax.ShapeDtypeStruct`s, alone or in pytrees, are traced.
      Anything else reaches `fn` unchanged.
    device: The GPU to compile for; see `get_device`.
    **kwargs: Like `args`.

  Raises:
    MissingCompilerError: If the device's compiler is not installed.
    KernelError: If the device cannot run a kernel, whatever its shared memory.
  """
  if not callable(fn):
    raise TypeError(f"measure needs a function to trace, got {fn!r}.")
  with errors.supported_jax():
    from jax_smem_util._src.compilers import kernels
    from jax_smem_util._src.compilers import plugin_logs
    from jax_smem_util._src.compilers import tracing
    from jax_smem_util._src.compilers import xla

  with plugin_logs.quiet():
    target = devices.get_device(device)
    target.known_limit()
    xla.get(target)  # A missing compiler is an error even with no kernel.
    calls = tracing.find_calls(fn, args, kwargs, target)
    found = [Kernel(c.name, kernels.need(c, target).bytes) for c in calls]
  return Measurement(tuple(found), target, exact=True)
