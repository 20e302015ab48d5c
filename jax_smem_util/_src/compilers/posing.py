"""Has JAX answer as a GPU that is not there.

The device stays the real `jax.Device`, so arrays and meshes work. Its class
gives the GPU's answers to callers outside JAX's machinery, which must still see
what it runs on.
"""

from collections.abc import Callable, Iterator
import contextlib
import functools
import re
import sys
from typing import Any, Literal, NamedTuple

import jax
from jax._src import hardware_utils
from jax._src import lib
from jax._src import xla_bridge
from jax._src.export import _export
from jax._src.lax.control_flow import conditionals
from jax._src.lib import xla_client
import jax.export
import jax.extend.backend

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import patching
from jax_smem_util._src.compilers import plugin_logs
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import gpus

Purpose = Literal["run", "check", "trace", "lower"]
_GPU_PLATFORMS = ("gpu", "cuda", "rocm")
# Mosaic GPU gives up at the limit that it is told. To be sized, a kernel must
# be built whatever its size, and is lowered as far as on the largest GPU.
_MOSAIC_LIMITS = {"trace": sys.maxsize, "lower": gpus.LIMITS["sm_90"]}
# Parts of JAX that ask about the device as a user's code does.
_JAXS_OWN_USERS = r"test_util|gpu_info|\.cudnn|\.pallas|\.mosaic"
_MESSENGERS = ("default_backend", "platform_dependent")  # Ask for their caller.
# No driver reports these by their short names, and libraries such as tokamax
# look up their tuned blocks by the full one.
_DRIVERS_NAMES: dict[Any, str] = {
    ("NVIDIA H100", 132): "NVIDIA H100 80GB HBM3",
    ("NVIDIA H100", 114): "NVIDIA H100 PCIe",
    ("NVIDIA A100", 108): "NVIDIA A100-SXM4-40GB"}


class Pose(NamedTuple):
  device: devices.Device
  purpose: Purpose
  core_count: int | None  # Devices that differ only in this are equal.


# Part of every key in JAX's caches, so that nothing traced for one device is
# reused for another. Its value is local to a thread, unless set for all.
_pose = jax.make_user_context(None)


def current() -> Pose | None:
  return _pose.value


@contextlib.contextmanager
def pose(
    device: devices.Device | None, purpose: Purpose, all_threads: bool = False
) -> Iterator[None]:
  """Has JAX answer as `device`, or as itself if that is no GPU."""
  value = None
  if device and device.is_gpu:
    cores = device.core_count or gpus.core_count(device.kind, device.arch)
    value = Pose(device, purpose, cores)
  with contextlib.ExitStack() as stack:
    with errors.supported_jax():
      stack.enter_context(_patches)
    if all_threads:
      stack.callback(_pose._obj.set_global, _pose._obj.get_global())
      _pose._obj.set_global(value)
    else:
      stack.enter_context(_pose(value))
    yield


def real_device() -> devices.Device:
  with _pose(None):
    return devices.get_device(jax.devices()[0])


def compute_capability(device: devices.Device) -> str:
  """Returns "8.9" for sm_89. AMD's architectures keep their names."""
  return re.sub(r"sm_(\d+)(\d)", r"\1.\2", str(device.arch))


def kind(gpu: Pose) -> str:
  product = gpus.STAND_INS.get(gpu.device.kind, gpu.device.kind)
  return _DRIVERS_NAMES.get((product, gpu.core_count), product)


def _version(gpu: Pose) -> str:
  if gpu.device.platform == "cuda" and lib.cuda_versions:
    return f"cuda {lib.cuda_versions.cuda_runtime_build_version()}"
  return {"cuda": "cuda 13000", "rocm": "rocm 70000000"}[gpu.device.platform]


def _limit(gpu: Pose) -> int | None:
  if sys._getframe(2).f_globals["__name__"].endswith("mosaic.gpu.core"):
    return _MOSAIC_LIMITS.get(gpu.purpose, gpu.device.smem_limit)
  return gpu.device.smem_limit


@functools.cache
def _is_machinery(module: str) -> bool:
  return module == patching.__name__ or bool(
      re.match(r"jax(lib)?\.", module)
      and not re.search(_JAXS_OWN_USERS, module))


def _shown_to(frame: Any) -> Pose | None:
  """Returns the pose, if the code in `frame` is to see it."""
  if not (gpu := _pose.value):
    return None
  asks_for_caller = False
  while frame and _is_machinery(frame.f_globals.get("__name__", "")):
    name = frame.f_code.co_name
    if name not in _MESSENGERS and not (
        asks_for_caller and name == "reraise_with_filtered_traceback"):
      return None
    frame, asks_for_caller = frame.f_back, True
  return gpu


def _is_default(thing: Any) -> bool:
  """Whether a client, device or abstract device is what JAX runs on."""
  client = xla_bridge._default_backend
  if isinstance(thing, jax.sharding.AbstractDevice):
    with _pose(None):
      return bool(client) and type(thing) is jax.sharding.AbstractDevice and (
          thing.device_kind == client.devices()[0].device_kind)
  return getattr(thing, "client", thing) is client


def _attribute(
    cls: type, name: str, answer: Callable[[Pose], Any]
) -> patching.Patch:
  real = vars(cls).get(name)

  def get(self: Any) -> Any:
    if (gpu := _shown_to(sys._getframe(1))) and _is_default(self):
      return answer(gpu)
    if real is not None:
      return real.__get__(self, cls)
    if name in getattr(self, "__dict__", ()):
      return self.__dict__[name]
    raise AttributeError(name)  # A real GPU's __getattr__ takes it from here.

  def put(self: Any, value: Any) -> None:  # For an abstract device's __init__.
    if real is None:
      self.__dict__[name] = value
    else:
      real.__set__(self, value)

  return cls, name, property(get, put)


def _text(real: Any, device: Any, form: str) -> str:
  if not ((gpu := _shown_to(sys._getframe(3))) and _is_default(device)):
    return real(device)
  platform = gpu.device.platform
  return form.format(platform, platform.title(), device.id)


def _real_backend(name: Any) -> Any:
  """Turns a request for the GPU's back end into one for the default."""
  if not (gpu := _pose.value):
    return name
  asked = str(jax.config.jax_platforms).split(",")
  if not (xla_bridge._default_backend or set(asked) - set(_GPU_PLATFORMS)
          or hardware_utils.has_visible_nvidia_gpu()
          or plugin_logs.has_amd_gpu()):
    jax.config.update("jax_platforms", "cpu")  # Or JAX could not start at all.
  return None if name in ("gpu", gpu.device.platform) else name


def _get_backend(real: Any, platform: Any = None) -> Any:
  return real(_real_backend(platform))


def _local_devices(
    real: Any, process_index: Any = None, backend: Any = None, **kwargs: Any
) -> Any:
  return real(process_index, _real_backend(backend), **kwargs)


def _platform_index(real: Any, *, platforms: Any) -> Any:
  """Picks the branch of a `lax.platform_dependent`."""
  if not (gpu := _shown_to(sys._getframe(2))):
    return real(platforms=platforms)
  for i, names in enumerate(platforms):
    if names is None or gpu.device.platform in names:
      return i
  raise NotImplementedError(
      f"platform_dependent has no branch for platform {gpu.device.platform}")


def _make_patches() -> Iterator[patching.Patch]:
  device, client = xla_client.Device, xla_client.Client
  abstract = jax.sharding.AbstractDevice
  # An AttributeError, here or below, tells of a JAX that has changed.
  _ = (device.platform, device.device_kind, client.platform,
       client.platform_version, xla_bridge._default_backend)
  for cls in (device, client, abstract):
    yield _attribute(cls, "platform", lambda gpu: "gpu")
  for cls, cores in ((device, "core_count"), (abstract, "num_cores")):
    yield _attribute(cls, "device_kind", kind)
    yield _attribute(cls, cores, lambda gpu: gpu.core_count)
  yield _attribute(
      device, "compute_capability", lambda gpu: compute_capability(gpu.device))
  yield _attribute(device, "shared_memory_per_block_optin", _limit)
  yield _attribute(client, "platform_version", _version)
  for name, form in (("__str__", "{0}:{2}"), ("__repr__", "{1}Device(id={2})")):
    yield patching.wrap(
        device, name, lambda real, self, form=form: _text(real, self, form))
  for module in (xla_bridge, jax.extend.backend):
    yield patching.wrap(module, "get_backend", _get_backend)
  for module in (xla_bridge, jax):
    yield patching.wrap(module, "local_devices", _local_devices)
  yield patching.wrap(conditionals.platform_index_p, "bind", _platform_index)
  for module in (_export, jax.export):
    yield patching.wrap(module, "default_export_platform", lambda real: (
        _pose.value.device.platform if _pose.value else real()))
  yield xla_bridge.logger, "filters", [
      *xla_bridge.logger.filters, plugin_logs.is_news]
  # With no GPU, CUDA's libraries are taken to be those that JAX was built for.
  if lib.cuda_versions and not hardware_utils.has_visible_nvidia_gpu():
    for name, built in vars(lib.cuda_versions).items():
      if name.endswith("_build_version"):
        yield patching.wrap(
            lib.cuda_versions, name.replace("build", "get"),
            lambda real, built=built: built() if _pose.value else real())


_patches = patching.Patches(_make_patches)
