"""The exact shared memory of any function's kernels, on any GPU."""

from collections.abc import Callable
import dataclasses
import logging
from typing import Any

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.core import devices

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Kernel:
  """One kernel's name, its bytes of shared memory, and its "path:line"."""

  name: str
  bytes: int
  source: str = dataclasses.field(default="", compare=False)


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
  """Compiles each kernel in `fn(*args, **kwargs)`. Nothing runs.

  >>> x = jax.ShapeDtypeStruct((64, 64), "float32")
  >>> measure(transpose, x, device="L4").bytes  # A function with a kernel.
  16384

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
  import jax  # noqa: F401  First, as a simulation may be waiting for it.

  with errors.supported_jax():
    from jax_smem_util._src.compilers import finding
    from jax_smem_util._src.compilers import kernels
    from jax_smem_util._src.compilers import posing
    from jax_smem_util._src.compilers import xla

  if device is None:
    with posing.pose(None, "trace"):  # So that JAX starts quietly.
      device = devices.get_device()
  target = devices.get_device(device)
  target.known_limit()
  xla.get(target)  # A missing compiler is an error even with no kernel.
  found = tuple(Kernel(figure.name, figure.bytes, call.source)
                for call in finding.in_function(fn, args, kwargs, target)
                for figure in kernels.need(call, target))
  if not found:
    logger.warning("%s has no kernel on %s, so nothing was measured.",
                   getattr(fn, "__name__", "The function"), target.kind)
  return Measurement(found, target, exact=True)
