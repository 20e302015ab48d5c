"""Which GPU a test runs on, and how much shared memory it has."""

from collections.abc import Callable, Iterator
import contextlib
import dataclasses
import functools
import os
import re
import threading
from typing import Any, TypeVar

from jax_smem_util._src.core import gpus
from jax_smem_util._src.core import names
from jax_smem_util._src.core import wrapping

T = TypeVar("T")
DEVICE_VARIABLE = "JAX_SMEM_DEVICE"
# Where a simulated class keeps its device, for set-ups that run outside it.
CLASS_DEVICE_ATTRIBUTE = "_simulated_device"


@dataclasses.dataclass(frozen=True)
class Device:
  """A real or simulated device. `get_device` makes one from a name.

  Attributes:
    kind: The product's name, like `jax.Device.device_kind`.
    platform: "cuda", "rocm", "cpu" or "tpu".
    arch: Its architecture, such as "sm_89" or "gfx90a", or None if it is no
      GPU.
    smem_limit: The bytes of shared memory that one block of threads may use. It
      is None for a CPU or a TPU, and for a GPU that neither reports its limit
      nor is in our table.
    core_count: How many SMs or compute units it has, if that is known.
    driver_kind: What JAX answers for a simulated device, if that is not `kind`.
    core_count_is_guess: Whether `core_count` is borrowed from another product.

  Raises:
    ValueError: If `smem_limit` is not positive, or is given for no GPU.
  """

  kind: str
  platform: str
  arch: str | None
  smem_limit: int | None
  core_count: int | None = dataclasses.field(default=None, compare=False)
  driver_kind: str | None = dataclasses.field(
      default=None, compare=False, repr=False)
  core_count_is_guess: bool = dataclasses.field(
      default=False, compare=False, repr=False)

  def __post_init__(self) -> None:
    if self.smem_limit is not None and not (
        self.is_gpu and self.smem_limit > 0):
      raise ValueError(
          "smem_limit must be None, or positive on the platform 'cuda' or"
          f" 'rocm'; got {self}.")

  @property
  def is_gpu(self) -> bool:
    """Whether it is a GPU of NVIDIA's or of AMD's."""
    return self.platform in ("cuda", "rocm")

  def known_limit(self) -> int:
    """Returns `smem_limit`, or raises a ValueError that says why it is None."""
    if self.smem_limit is None:
      raise ValueError(
          f"{self.kind} has no known shared memory limit. Name a GPU, as in"
          " device='L4', or pass a Device with its smem_limit.")
    return self.smem_limit


# A Device, a jax.Device, a name, an architecture or None.
DeviceLike = Any


def get_device(device: DeviceLike = None) -> Device:
  """Describes a device, with its limit on shared memory.

  >>> get_device("L4").smem_limit
  101376

  Args:
    device: A product's name such as "L4", an architecture such as "sm_89", a
      `jax.Device` or a `Device`. None is the simulated device, or else JAX's
      default device.

  Returns:
    A `Device`.

  Raises:
    TypeError: If `device` is none of those.
    ValueError: If a name is unknown, or is that of a GPU too old for Pallas.
  """
  if device is None:
    device = _simulated.device or named_by_variable() or _default_jax_device()
  if isinstance(device, Device):
    return device
  if isinstance(device, str):
    return _from_name(device)
  if hasattr(device, "device_kind"):
    return _from_jax(device)
  raise TypeError(
      "device must be a name such as 'L4' or 'sm_89', a Device or a"
      f" jax.Device; got {device!r}.")


def _default_jax_device() -> Any:
  import jax  # Late, so that a test can still configure JAX after importing us.

  default = jax.config.jax_default_device
  if default is None:
    return jax.devices()[0]
  return jax.devices(default)[0] if isinstance(default, str) else default


@functools.lru_cache
def _from_name(name: str) -> Device:
  name = name.strip()
  if name.lower() in ("cpu", "tpu"):
    return Device(name.lower(), name.lower(), None, None)
  match = names.find_product(name)
  arch = match.product.arch if match else names.parse_arch(name)
  if arch and re.fullmatch(r"sm_[1-6]\d|gfx[6-8]\w\w|gfx900", arch):
    raise ValueError(
        f"{name} is too old: no back end of Pallas compiles for {arch}. Name a"
        " newer GPU, such as L4 or MI250.")
  stand_in = gpus.stand_in(arch)
  if stand_in is None:
    near = names.near_names(name) or ["NVIDIA L4", "AMD Instinct MI250"]
    raise ValueError(
        f"Unknown device {name!r}. Near names: {', '.join(near)}. Give one GPU"
        " or one architecture, such as 'sm_89', and no other words.")
  arch = stand_in.arch
  guess = Device(
      arch, "rocm" if "gfx" in arch else "cuda", arch, gpus.SPECS[arch].smem,
      stand_in.cores, stand_in.driver_kind, core_count_is_guess=True)
  return _as_product(guess, name, match) if match else guess


def _as_product(guess: Device, name: str, match: names.Match) -> Device:
  """Fills in what is known of a product, over what its architecture gave."""
  product = match.product
  kind, driver_kind, cores = product.kind, product.driver_kind, product.cores
  if match.mig_slice:
    kind = driver_kind = f"{driver_kind} MIG {match.mig_slice}"
    cores = product.mig.get(match.mig_slice)
  # A driver's full name is kept, since a pattern may match its details.
  is_other_radeon = name.startswith("AMD Radeon ") and not match.is_same_chip
  if name.startswith((product.kind, product.driver_kind)) or is_other_radeon:
    kind = name
    driver_kind = name if match.says_more or match.mig_slice else driver_kind
  return dataclasses.replace(
      guess, kind=kind, driver_kind=driver_kind,
      core_count=cores or product.cores or guess.core_count,
      core_count_is_guess=not (
          cores and match.is_same_chip and product.are_cores_sure))


def _from_jax(device: Any) -> Device:
  kind = device.device_kind
  if device.platform not in ("gpu", "cuda", "rocm"):
    return Device(kind, device.platform, None, None)
  # Attributes come first: ROCm's kind can be just "AMD Radeon(TM) Graphics".
  capability = str(getattr(device, "compute_capability", ""))
  arch = names.parse_arch(capability) or names.parse_arch(kind)
  if not arch and (match := names.find_product(kind)):
    arch = match.product.arch
  is_amd = "gfx" in arch if arch else device.platform == "rocm" or "AMD" in kind
  limit = getattr(device, "shared_memory_per_block_optin", None)
  if not limit:
    limit = gpus.SPECS[arch].smem if arch in gpus.SPECS else None
  return Device(kind, "rocm" if is_amd else "cuda", arch, limit,
                getattr(device, "core_count", None))


def named_by_variable() -> Device | None:
  """Returns the device that JAX_SMEM_DEVICE names, if it is set."""
  if name := os.environ.get(DEVICE_VARIABLE):
    try:
      return _from_name(name)
    except ValueError as error:
      raise ValueError(f"{DEVICE_VARIABLE}: {error}") from None
  return None


class _Simulated(threading.local):
  """Holds the simulated device. A thread's own value hides the class's."""

  device: Device | None = None


_simulated = _Simulated()


@contextlib.contextmanager
def assume(device: Device, all_threads: bool = False) -> Iterator[None]:
  """Makes `get_device` answer with `device`."""
  holder = _Simulated if all_threads else _simulated
  before = vars(holder).get("device")
  holder.device = device
  try:
    yield
  finally:
    holder.device = before
    if before is None and not all_threads:
      del holder.device


_simulator: Callable[[Device], Any] = assume


def use_simulator(simulator: Callable[[Device], Any]) -> None:
  """Has `simulate_device` enter `simulator(device)` from now on.

  By itself, the core can only change what `get_device` answers. The checker
  gives it a context in which JAX answers as the device too.
  """
  global _simulator
  _simulator = simulator


class Simulation(threading.local):
  """The context that `simulate_device` returns. Threads may share it."""

  def __init__(self, device: Device | None):
    self._device = device
    self._entered: list[Any] = []

  def __call__(self, target: T) -> T:
    if isinstance(target, type):
      setattr(target, CLASS_DEVICE_ATTRIBUTE, self._device)
    return wrapping.wrap_tests(target, self._wrap)

  def _wrap(self, test: wrapping.Test) -> wrapping.Test:
    return wrapping.attempt(test, lambda args, kwargs: [(self, args, kwargs)])

  def __enter__(self) -> Device:
    device = get_device(self._device)
    context = _simulator(device)
    context.__enter__()
    self._entered.append(context)
    return device

  def __exit__(self, *exc_info: Any) -> None:
    self._entered.pop().__exit__(None, None, None)


@wrapping.needs_parentheses
def simulate_device(device: DeviceLike) -> Simulation:
  """Has this thread run as another device would.

  JAX then answers as that device. Each kernel is compiled for it, and raises
  the error that the device would raise.

  >>> with simulate_device("MI250"):
  ...   get_device().arch
  'gfx90a'

  Args:
    device: A product's name, an architecture, a `jax.Device` or a `Device`.

  Returns:
    A context manager, which gives the `Device`. It is also a decorator for a
    test, a fixture or a class of tests.

  Raises:
    TypeError: If `device` is none of those.
    ValueError: If a name is unknown, or is that of a GPU too old for Pallas.
  """
  return Simulation(None if device is None else get_device(device))
