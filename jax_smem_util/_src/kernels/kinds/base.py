"""What every kind of kernel can be asked."""

import abc
from collections.abc import Sequence
import contextlib
import dataclasses
import os
from typing import Any, ClassVar

import jax
from jax.extend import core
from jaxlib.mlir import ir

from jax_smem_util._src.core import devices
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.results import results


@dataclasses.dataclass(frozen=True, eq=False)
class Call(abc.ABC):
  """One application of a primitive. Each kind of kernel is a subclass."""

  primitive: core.Primitive
  avals: Sequence[jax.core.AbstractValue]
  params: dict[str, Any]
  mesh: lowering.Mesh  # The one around it, as under shard_map.
  tracebacks: tuple[jaxprs.Traceback, ...] = ()  # Its own and its callers'.

  # False if it may hold any number of kernels, which only its code can name.
  is_kernel: ClassVar[bool] = True

  @classmethod
  @abc.abstractmethod
  def claims(cls, primitive: core.Primitive, params: dict[str, Any]) -> bool:
    """Whether an application of `primitive` is of this kind."""

  @property
  @abc.abstractmethod
  def name(self) -> str:
    """What a message calls it."""

  @property
  def source(self) -> str:
    """The "path:line" of the kernel's definition, or else of its call."""
    return jaxprs.users_line(self.tracebacks)

  @property
  def operands(self) -> str:
    return " ".join(f"{aval.dtype}[{','.join(map(str, aval.shape))}]"
                    for aval in self.avals if hasattr(aval, "shape"))

  @property
  def buffers(self) -> tuple[results.Buffer, ...]:
    """What it keeps in shared memory, as far as its own code says."""
    return ()

  def details(self) -> list[str]:
    """Describes the settings that decide its size."""
    return []

  def unlowered(self) -> launches.Launch:
    """Returns what is known of its launch before it is lowered."""
    return launches.Launch(self.name, None)

  def lowering_context(
      self, device: devices.Device
  ) -> contextlib.AbstractContextManager[object]:
    """What must be in force for JAX to lower it with no GPU."""
    return contextlib.nullcontext()

  def lower(self, device: devices.Device) -> ir.Module:
    """Returns its code for `device`, or raises UnsizableError."""
    with self.lowering_context(device):
      return lowering.lower(
          self.primitive, self.avals, self.params, self.mesh, device)

  def compile(self, device: devices.Device) -> list[launches.Launch] | None:
    """Returns its launches, or None if they are to be read from its code."""
    return None

  # The rest is for a simulation, which must run the kernel or stand in for it.

  @property
  def is_for_tpu(self) -> bool:
    return False

  @property
  def is_callback(self) -> bool:
    """Whether it calls Python, where a simulation would meet any kernel."""
    return False

  @property
  def asks_to_be_interpreted(self) -> bool:
    return False

  def for_the_other_back_end(self) -> "Call | None":
    """Returns it as Triton's, if it is interpreted and names no back end."""
    return None

  @property
  def must_be_interpreted(self) -> bool:
    """Whether a test is about the interpreter, so that it runs in any mode."""
    return False

  @property
  def prints(self) -> bool:
    return False

  def what_needs_a_gpu(self) -> str | None:
    """Names any output of the kernel's that only really running it gives."""
    return None

  def what_the_interpreter_lacks(self) -> str | None:
    """Names a feature on which an interpreter would fail obscurely, or err."""
    return "only Pallas has an interpreter"


def describing() -> contextlib.suppress:
  """Returns a context for code that only finds words for a kernel.

  Such code reads internals that vary from kernel to kernel. If it fails, the
  description is left out, and the kernel is sized all the same.
  """
  return contextlib.suppress(Exception)


def mosaic_dump_variable() -> str | None:
  """Returns a variable that asks Mosaic GPU to print its compiled code."""
  for name in ("PTX", "PTXAS", "SASS", "LLVM", "RESOURCES"):
    if os.environ.get(f"MOSAIC_GPU_DUMP_{name}"):
      return f"MOSAIC_GPU_DUMP_{name}"
  return None
