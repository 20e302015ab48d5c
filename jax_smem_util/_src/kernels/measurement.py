"""The exact shared memory of any function's kernels, on any GPU."""

from collections.abc import Callable, Iterator
import contextlib
import dataclasses
import logging
from typing import TYPE_CHECKING, Any

from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.jax_bridge import users_caches
from jax_smem_util._src.kernels import rejections
from jax_smem_util._src.results import caveats
from jax_smem_util._src.results import results
from jax_smem_util._src.toolchain import plugins

if TYPE_CHECKING:
  from jax_smem_util._src.jax_bridge import poses

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Kernel:
  """The shared memory that one kernel needs. A `Measurement` lists these.

  Attributes:
    name: The kernel's name.
    bytes: The shared memory that its launch asks for.
    source: The "path:line" of its definition, or else of its call.
    configurations: How many its autotuner has, or 0 with no autotuner.
    lost_configurations: Those that the autotuner drops, as they overflow.
    spilled_bytes: The registers that each thread spills to slower memory. It is
      None if the kernel was not assembled, as when it overflows.
    buffers: What a Pallas Mosaic GPU kernel keeps in shared memory at its
      fullest. Barriers, padding and scratch space make up the rest of `bytes`.
  """

  name: str
  bytes: int
  source: str = dataclasses.field(default="", compare=False)
  configurations: int = dataclasses.field(default=0, compare=False)
  lost_configurations: tuple[str, ...] = dataclasses.field(
      default=(), compare=False)
  spilled_bytes: int | None = dataclasses.field(default=None, compare=False)
  buffers: tuple[results.Buffer, ...] = dataclasses.field(
      default=(), compare=False, repr=False)


@dataclasses.dataclass(frozen=True)
class Measurement:
  """What a function's kernels need on a device. `measure` returns one.

  Attributes:
    kernels: In program order.
    device: The device they were compiled for.
    exact: Whether the figures are the device's own, and all that there are. It
      is false if anything is `not_checked`, if the function read a count of
      cores that had to be guessed, and for Pallas-Triton on a Radeon.
    notes: What was not checked, was guessed, was lost or spills, in sentences.
    not_checked: Those of the notes that name code which could not be sized.
  """

  kernels: tuple[Kernel, ...]
  device: devices.Device
  exact: bool
  notes: tuple[str, ...] = dataclasses.field(default=(), compare=False)
  not_checked: tuple[str, ...] = dataclasses.field(default=(), compare=False)

  @property
  def bytes(self) -> int:
    """The largest kernel's need; 0 if there is no kernel."""
    return max((kernel.bytes for kernel in self.kernels), default=0)

  @property
  def spilled_bytes(self) -> int | None:
    """The most that any kernel spills; None unless that is known of each."""
    known = [kernel.spilled_bytes for kernel in self.kernels
             if kernel.spilled_bytes is not None]
    return max(known, default=None) if len(known) == len(self.kernels) else None

  @property
  def fits(self) -> bool:
    """Whether all of it was sized, and is within the device's limit."""
    return not self.not_checked and self.bytes <= self.device.known_limit()


@contextlib.contextmanager
def posing(device: devices.Device) -> Iterator["poses.Pose"]:
  """Has JAX and `get_device` answer as `device`, while code is traced."""
  internals.check()
  # Late, as these import JAX.
  from jax_smem_util._src.jax_bridge import disguise
  from jax_smem_util._src.jax_bridge import poses
  from jax_smem_util._src.kernels.backends import mosaic_gpu

  with (users_caches.kept_apart(), mosaic_gpu.our_ptxas,
        disguise.pose(device, poses.Purpose.TRACE) as gpu):
    assert gpu
    yield gpu


@users_caches.keeps_answers_to_itself
def measure(
    fn: Callable[..., Any],
    /,
    *args: Any,
    device: devices.DeviceLike = None,
    **kwargs: Any,
) -> Measurement:
  """Finds the shared memory that each kernel of a function needs on a GPU.

  It traces `fn(*args, **kwargs)` while JAX answers as that GPU, and compiles
  each kernel for it. Nothing runs, so no GPU is needed.

  >>> x = jax.ShapeDtypeStruct((32, 128), "float32")
  >>> measure(double, x, device="H100").bytes  # A function with a kernel.
  16384

  Args:
    fn: Any function that JAX can trace.
    *args: Its arguments. Arrays and `jax.ShapeDtypeStruct`s are traced, alone
      or in pytrees. Anything else reaches `fn` unchanged.
    device: A GPU's name, an architecture, a `jax.Device` or a `Device`. None is
      the simulated device, or else JAX's default device.
    **kwargs: Its keyword arguments, which are treated like `args`.

  Returns:
    A `Measurement`. An overflow is no error: the result's `fits` is then false.

  Raises:
    KernelError: If the GPU cannot run a kernel, whatever its shared memory.
    MissingCompilerError: If a kernel needs a compiler that is not installed.
      Mosaic GPU's kernels need none.
    TypeError: If `fn` is not callable.
    ValueError: If `device` is unknown, or is no GPU.
  """
  if not callable(fn):
    raise TypeError(f"measure needs a function to trace, got {fn!r}.")
  internals.check()
  # Late, as these import JAX.
  from jax_smem_util._src.jax_bridge import disguise
  from jax_smem_util._src.jax_bridge import poses
  from jax_smem_util._src.kernels import discovery
  from jax_smem_util._src.kernels import findings
  from jax_smem_util._src.kernels import sizing

  if device is None:
    with disguise.pose(None, poses.Purpose.TRACE):  # JAX then starts quietly.
      device = devices.get_device()
  target = devices.get_device(device)
  target.known_limit()
  plugins.check_known(target)
  with posing(target) as gpu:
    try:
      calls = discovery.in_function(fn, args, kwargs, gpu)
    except Exception as error:
      if rejection := rejections.find(error, target):
        raise rejection.as_error() from error
      raise

  kernels: list[Kernel] = []
  unsized: list[str] = []
  notes: list[str] = []
  is_exact = not gpu.has_read_a_guess
  for call in calls:
    for choices in sizing.compile_call(call, target):
      found = findings.of_kernel(call, choices, target)
      if found.is_refused:
        raise found.as_error()
      if found.unsized:
        unsized.append(found.unsized)
        continue
      assert found.bytes is not None
      kernels.append(Kernel(
          found.kernel, found.bytes, found.source, found.configurations,
          found.lost, found.spilled_bytes, found.buffers))
      notes += found.remarks
      is_exact &= found.is_exact
      if found.unassembled:
        notes.append(caveats.unassembled(found.unassembled))
      if found.lost:
        notes.append(caveats.lost(
            found.kernel, target.kind, found.lost, found.configurations))
  notes += unsized
  if gpu.has_read_a_guess:
    notes.append(caveats.guessed_cores(target.kind, gpu.core_count))
  for note in notes:
    caveats.warn_once(note)
  # These are not logged, since a search meets many that it passes over.
  notes += [caveats.spill(kernel.name, target.kind, kernel.spilled_bytes)
            for kernel in kernels if outcomes.is_heavy(kernel.spilled_bytes)]
  if not kernels and not unsized:
    logger.warning("%s has no kernel on %s, so nothing was measured.",
                   getattr(fn, "__name__", "The function"), target.kind)
  return Measurement(tuple(kernels), target, is_exact and not unsized,
                     tuple(dict.fromkeys(notes)), tuple(dict.fromkeys(unsized)))
