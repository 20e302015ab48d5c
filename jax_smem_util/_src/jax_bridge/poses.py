"""Which GPU JAX is to answer as, and why."""

import dataclasses
import enum

import jax

from jax_smem_util._src.core import devices
from jax_smem_util._src.core import gpus
from jax_smem_util._src.core import names

# Before it lowers for Triton, JAX looks the GPU up by name. What is no product,
# such as a bare architecture, takes the nearest name that every JAX knows.
_KNOWN_TO_JAX = {
    75: "Tesla T4", 80: "NVIDIA A100", 86: "NVIDIA A10", 89: "NVIDIA L4",
    90: "NVIDIA H100", 100: "NVIDIA B200", 103: "NVIDIA B300",
    110: "NVIDIA Thor", 120: "NVIDIA RTX PRO 6000", 121: "NVIDIA GB10"}


class Purpose(enum.Enum):
  SIMULATE = enum.auto()  # The user's code is running, and is held to the GPU.
  CHECK_ONLY = enum.auto()  # It is running, but its kernels are not.
  TRACE = enum.auto()  # `measure` is looking for kernels.
  LOWER = enum.auto()  # A kernel is being lowered for the GPU.


class Guess:
  """Stands for a guessed count of cores, and hears when it is read."""

  was_read = False


_guesses: dict[devices.Device, Guess] = {}


@dataclasses.dataclass(frozen=True)
class Pose:
  """What JAX answers. Each field is part of every key in JAX's caches."""

  device: devices.Device
  purpose: Purpose
  kind: str
  core_count: int | None
  guess: Guess | None

  @classmethod
  def of(cls, device: devices.Device, purpose: Purpose) -> "Pose":
    kind, cores = device.driver_kind or device.kind, device.core_count
    if purpose is Purpose.LOWER:
      kind = kind_to_lower_for(device)
    is_guess = device.core_count_is_guess or cores is None
    if cores is None and (stand_in := gpus.stand_in(device.arch)):
      cores = stand_in.cores
    guess = None
    if is_guess and purpose is Purpose.TRACE:
      guess = Guess()  # A new one, so that no cached trace can hide a read.
    elif is_guess:
      guess = _guesses.setdefault(device, Guess())
    return cls(device, purpose, kind, cores, guess)

  @property
  def is_check_only(self) -> bool:
    return self.purpose is Purpose.CHECK_ONLY

  @property
  def has_read_a_guess(self) -> bool:
    return self.guess is not None and self.guess.was_read

  @property
  def compute_capability(self) -> str:
    """Is "8.9" for sm_89. AMD's architectures keep their names."""
    major, minor = divmod(gpus.capability(self.device.arch), 10)
    return f"{major}.{minor}" if major else str(self.device.arch)

  def read_core_count(self) -> int | None:
    if self.guess:
      self.guess.was_read = True
    return self.core_count


def kind_to_lower_for(device: devices.Device) -> str:
  if device.platform != "cuda" or not device.arch:
    return device.driver_kind or device.kind
  match = names.find_product(device.kind)
  if match and match.product.arch == device.arch and device.driver_kind:
    return device.driver_kind
  capability = gpus.capability(device.arch)
  older = [number for number in _KNOWN_TO_JAX if number <= capability]
  return _KNOWN_TO_JAX[max(older, default=75)]


# Its value is local to a thread, unless set for all.
context = jax.make_user_context(None)


def current() -> Pose | None:
  return context.value


def simulated() -> Pose | None:
  """Returns the pose if the user's code is running in it."""
  gpu = current()
  if gpu and gpu.purpose in (Purpose.SIMULATE, Purpose.CHECK_ONLY):
    return gpu
  return None


def is_lowering() -> bool:
  gpu = current()
  return gpu is not None and gpu.purpose is Purpose.LOWER
