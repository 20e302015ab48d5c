"""Has JAX answer as a GPU that is not there.

The device stays the real `jax.Device`, so arrays and meshes work, and its class
gives the answers. Whoever asks sees the GPU, except JAX's own machinery, which
must see what it runs on.
"""

from collections.abc import Callable, Iterator
import contextlib
import dataclasses
import functools
import sys
from typing import Any

import jax
from jax._src import xla_bridge
from jax._src.export import _export
from jax._src.lax.control_flow import conditionals
import jax.export
import jax.extend.backend
from jaxlib import xla_client

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import frames
from jax_smem_util._src.common import patching
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import gpus
from jax_smem_util._src.jax_bridge import drivers
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.jax_bridge import users_caches
from jax_smem_util._src.jax_bridge import users_names

_GPU_PLATFORMS = ("gpu", "cuda", "rocm")
# Mosaic GPU gives up at the limit that it is told. To be sized, a kernel must
# be built whatever its size, and is lowered as far as on the largest GPU.
_MOSAIC_LIMITS = {poses.Purpose.TRACE: sys.maxsize,
                  poses.Purpose.LOWER: gpus.SPECS["sm_90"].smem}


@contextlib.contextmanager
def pose(
    device: devices.Device | None, purpose: poses.Purpose,
    all_threads: bool = False,
) -> Iterator[poses.Pose | None]:
  """Has JAX answer as `device`, or as itself if that is no GPU."""
  value = poses.Pose.of(device, purpose) if device and device.is_gpu else None
  with contextlib.ExitStack() as stack:
    if device:
      stack.enter_context(devices.assume(device, all_threads))
    try:
      stack.enter_context(_patches)
      if all_threads:
        state = poses.context._obj
        stack.callback(state.set_global, state.get_global())
        state.set_global(value)
    except AttributeError as error:
      raise errors.unsupported_jax(error) from error
    if not all_threads:
      stack.enter_context(poses.context(value))
    yield value


def as_itself() -> contextlib.AbstractContextManager[object]:
  """Has JAX answer for this machine, whatever the pose around it."""
  return poses.context(None)


def real_device() -> devices.Device:
  with as_itself():
    return devices.get_device(jax.devices()[0])


@dataclasses.dataclass(frozen=True)
class _AbstractGpu(jax.sharding.AbstractDevice):
  compute_capability: str  # Mosaic GPU assumes Hopper without this.


def abstract_mesh(gpu: poses.Pose) -> jax.sharding.AbstractMesh:
  """Returns a mesh with no axes, by which JAX knows what it compiles for."""
  values = {"device_kind": gpu.kind, "num_cores": gpu.core_count,
            "platform": "gpu", "compute_capability": gpu.compute_capability}
  fields: dict[str, Any] = {field.name: values.get(field.name)
                            for field in dataclasses.fields(_AbstractGpu)}
  return jax.sharding.AbstractMesh(
      (), (), abstract_device=_AbstractGpu(**fields))


def _shown() -> poses.Pose | None:
  """Returns the pose, if whoever is asking is to see it."""
  gpu = poses.current()
  if not gpu or frames.is_jaxs_machinery(frames.asking_module(__name__)):
    return None
  if gpu.purpose is not poses.Purpose.LOWER:  # No code of the user's asks then.
    users_caches.note_question()
  return gpu


def _is_default(thing: object) -> bool:
  """Whether a client, device or abstract device is what JAX runs on."""
  client = xla_bridge._default_backend
  if isinstance(thing, _AbstractGpu):
    return True
  if isinstance(thing, jax.sharding.AbstractDevice):
    with as_itself():
      return bool(client) and (
          thing.device_kind == client.devices()[0].device_kind)
  return getattr(thing, "client", thing) is client


def _attribute(
    cls: type, name: str, answer: Callable[[poses.Pose, Any], object]
) -> patching.Patch:
  real = vars(cls).get(name)

  def get(self: object) -> object:
    gpu = _shown()
    if gpu and _is_default(self):
      return answer(gpu, self)
    if real is not None:
      return real.__get__(self, cls)
    if name in getattr(self, "__dict__", ()):
      return self.__dict__[name]
    raise AttributeError(name)  # A real GPU's __getattr__ takes it from here.

  def put(self: object, value: object) -> None:  # For an abstract device.
    if real is None:
      self.__dict__[name] = value
    else:
      real.__set__(self, value)

  return patching.Patch(cls, name, property(get, put))


def _limit(gpu: poses.Pose, device: jax.Device) -> int | None:
  if frames.asking_module(__name__) == internals.MOSAIC_CORE:
    return _MOSAIC_LIMITS.get(gpu.purpose, gpu.device.smem_limit)
  return gpu.device.smem_limit


def _version(gpu: poses.Pose, client: object) -> str:
  if gpu.device.platform == "rocm":
    return "PJRT C API\nrocm 70000000"
  return f"PJRT C API\ncuda {drivers.cuda_version()}"


def _vendor(gpu: poses.Pose, device: jax.Device) -> str:
  is_nvidia = gpu.device.platform == "cuda"
  return "NVIDIA Corporation" if is_nvidia else "Advanced Micro Devices, Inc"


def _memory_stats(real: Any, device: jax.Device) -> dict[str, int] | None:
  """Answers with the host's memory, since a GPU's is not simulated."""
  stats = real(device)
  if stats is None and _shown() and _is_default(device):
    return drivers.host_memory_stats()
  return stats


def _text(form: str, real: Callable[..., str], device: jax.Device) -> str:
  gpu = _shown()
  if gpu and _is_default(device):
    platform = gpu.device.platform
    return form.format(name=platform, Name=platform.title(), id=device.id)
  return real(device)


def _backends(real: Callable[[], Any]) -> Any:
  """Starts JAX on the CPU, if it was told to start on a GPU that is absent."""
  if xla_bridge._default_backend:
    return real()
  asked = jax.config.jax_platforms
  is_here = {"cuda": drivers.has_nvidia_gpu(), "rocm": drivers.has_amd_gpu()}
  is_here["gpu"] = any(is_here.values())
  if all(is_here.get(name, True) for name in str(asked).split(",")):
    return real()
  jax.config.update("jax_platforms", "cpu")
  try:
    return real()
  finally:
    jax.config.update("jax_platforms", asked)  # A suite may read it back.


def _real_backend(name: str | None) -> str | None:
  """Turns a request for the GPU's back end into one for the default."""
  gpu = poses.current()
  is_selected = not name and xla_bridge._PLATFORM_NAME.value in _GPU_PLATFORMS
  if not is_selected and not (gpu and name in ("gpu", gpu.device.platform)):
    return name
  backends = xla_bridge.backends()
  return next(platform for platform, backend in backends.items()
              if backend is xla_bridge._default_backend)


def _get_backend(real: Any, platform: str | None = None) -> object:
  return real(_real_backend(platform))


def _local_devices(
    real: Any, process_index: int | None = None, backend: str | None = None,
    **kwargs: Any,
) -> list[jax.Device]:
  return real(process_index, _real_backend(backend), **kwargs)


def _platform_index(real: Any, *, platforms: Any) -> object:
  """Picks the branch of a `lax.platform_dependent`."""
  gpu = _shown()
  if not gpu:
    return real(platforms=platforms)
  for i, its_platforms in enumerate(platforms):
    if its_platforms is None or gpu.device.platform in its_platforms:
      return i
  raise NotImplementedError(
      f"platform_dependent has no branch for platform {gpu.device.platform}")


def _export_platform(real: Callable[[], str]) -> str:
  gpu = poses.current()
  return gpu.device.platform if gpu else real()


def _make_patches() -> Iterator[patching.Patch]:
  device, client = jax.Device, xla_client.Client
  abstract = jax.sharding.AbstractDevice
  for cls in (device, client, abstract):
    yield _attribute(cls, "platform", lambda gpu, _: "gpu")
  for cls, cores in ((device, "core_count"), (abstract, "num_cores")):
    yield _attribute(cls, "device_kind", lambda gpu, _: gpu.kind)
    yield _attribute(cls, cores, lambda gpu, _: gpu.read_core_count())
  for cls in (device, abstract):
    yield _attribute(
        cls, "compute_capability", lambda gpu, _: gpu.compute_capability)
  yield _attribute(device, "shared_memory_per_block_optin", _limit)
  yield _attribute(device, "device_vendor", _vendor)
  yield _attribute(device, "coords", lambda _, real: [0, 0, real.id])
  yield _attribute(device, "slice_index", lambda gpu, _: 0)
  yield _attribute(client, "platform_version", _version)
  yield patching.wrap(device, "memory_stats", _memory_stats)
  yield patching.wrap(
      device, "__str__", functools.partial(_text, "{name}:{id}"))
  yield patching.wrap(
      device, "__repr__", functools.partial(_text, "{Name}Device(id={id})"))
  for module in (xla_bridge, jax.extend.backend):
    yield patching.wrap(module, "backends", _backends)
    yield patching.wrap(module, "get_backend", _get_backend)
  for module in (xla_bridge, jax):
    yield patching.wrap(module, "local_devices", _local_devices)
  for module in (_export, jax.export):
    yield patching.wrap(module, "default_export_platform", _export_platform)
  yield patching.wrap(conditionals.platform_index_p, "bind", _platform_index)
  filters = [*xla_bridge.logger.filters, drivers.is_worth_logging]
  yield patching.Patch(xla_bridge.logger, "filters", filters)
  yield from drivers.patches()
  for module_name in internals.PLGPU:
    _patches.on_import(module_name, users_names.patches)


_patches = patching.Patches(_make_patches)
