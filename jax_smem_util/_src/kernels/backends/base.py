"""What every back end can be asked."""

import abc
import dataclasses

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.kernels import custom_calls
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.results import results
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import logs


class Backend(abc.ABC):
  """Whatever turns one kind of custom call into a launch on a real GPU."""

  def read(
      self, call: custom_calls.CustomCall, device: devices.Device
  ) -> list[launches.Launch]:
    """Returns the launch, or those that an autotuner chooses among."""
    raise errors.UnsizableError(f"It is launched through {call.target}.")

  def identity(self, call: custom_calls.CustomCall) -> str:
    """Returns all of a call that `read` depends on, for the cache's key."""
    return call.alone()

  @abc.abstractmethod
  def overflow_error(self, finding: results.Finding) -> Exception:
    """Returns what a real GPU raises for this overflow."""

  def read_error(
      self, error: BaseException, used: set[str]
  ) -> launches.Launch | None:
    """Returns the launch, if lowering ended with `error` for its size alone.

    Args:
      error: What JAX raised.
      used: The names of the primitives in the kernel.
    """
    return None

  def is_exact_on(self, device: devices.Device) -> bool:
    """False if real GPUs of this kind have contradicted its figures."""
    return True

  def cap(self) -> int | None:
    """Returns a limit on shared memory that applies besides the GPU's."""
    return None


def assembled(
    launch: launches.Launch, complaint: str, log: str
) -> launches.Launch:
  """Adds what came of compiling `launch` to machine code."""
  words = assembler.tidy(complaint)
  if assembler.is_about_the_toolchain(complaint):
    return dataclasses.replace(launch, unassembled=" ".join(words.split("\n")))
  if complaint:
    return dataclasses.replace(launch, complaint=words)
  spilled_bytes = logs.spilled_bytes(log)
  if spilled_bytes is None:  # As for Mosaic GPU before JAX 0.10.
    return dataclasses.replace(
        launch, unassembled="the compiler gave no report on machine code")
  return dataclasses.replace(launch, spilled_bytes=spilled_bytes)
