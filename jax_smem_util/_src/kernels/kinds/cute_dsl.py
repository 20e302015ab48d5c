"""A call of NVIDIA's CuTe DSL, through `cutlass.jax.cutlass_call`.

Its compiler runs as JAX lowers the call, and needs no GPU. The package is the
user's own: it is in `sys.modules` by the time that such a call exists.
"""

from collections.abc import Iterator
import contextlib
import dataclasses
import math
import re
import sys
import threading
from typing import Any

from jax.extend import core

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import frames
from jax_smem_util._src.common import patching
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import gpus
from jax_smem_util._src.core import overflows
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.backends import cute_dsl
from jax_smem_util._src.kernels.kinds import base

_lock = threading.RLock()  # The DSL's state is shared by all threads.


class CuteDslCall(base.Call):
  """One call, which may launch any number of kernels."""

  @classmethod
  def claims(cls, primitive: core.Primitive, params: dict[str, Any]) -> bool:
    return primitive.name == "cutlass_call_inner"

  @property
  def name(self) -> str:
    function = getattr(self.params.get("lowering_target"), "fn", None)
    return getattr(function, "__name__", "cutlass_call")

  def unlowered(self) -> launches.Launch:
    options = getattr(self.params.get("spec"), "compile_options", None) or ""
    # An architecture that ends in "f" stands for a whole family.
    arch = re.search(r"--gpu-arch[ =](sm_\d+)a?\b", str(options))
    if arch:
      return launches.Launch(self.name, None, built_for=(arch[1],),
                             built_by="the --gpu-arch of its compile_options")
    return launches.Launch(
        self.name, None, built_for=("cuda",), built_by="CuTe DSL")

  @contextlib.contextmanager
  def lowering_context(self, device: devices.Device) -> Iterator[None]:
    """Has the DSL compile anew for `device`, and keep nothing of it."""
    suffix = "a" if gpus.capability(device.arch) >= 90 else ""
    arch = f"{device.arch}{suffix}"
    with _lock, contextlib.ExitStack() as stack:
      with _reading_the_package():
        driver = sys.modules["cutlass.jax.compile"]
        changes = [(driver, "_CUTLASS_COMPILE_CACHE", {}),
                   (driver.logger, "disabled", True)]  # It logs each overflow.
        # Each of these has read the variable once, on import.
        for language in (driver.CuTeDSL, driver.CuteExperimentalDSL):
          changes.append((language._get_dsl().envar, "_arch", arch))
        for change in changes:
          stack.enter_context(patching.setting(*change))
      stack.enter_context(patching.variable("CUTE_DSL_ARCH", arch))
      yield

  def compile(self, device: devices.Device) -> list[launches.Launch]:
    recorder = _Recorder()
    try:
      with _lock, recorder.listening():
        self.lower(device)
    except lowering.LoweringError as error:
      overflow = overflows.parse_smem_error(error)
      if not (overflow and overflow.requested and recorder.launches):
        raise
      # The compiler stops at the first kernel that allocates too much.
      names = recorder.function_names
      symbol = next((symbol for symbol in names
                     if f"function `{names[symbol]}(" in str(error)), None)
      launch = recorder.launches[symbol or next(iter(names))]
      return [dataclasses.replace(launch, bytes=overflow.requested)]
    found = cute_dsl.completed(recorder.launches, recorder.host_code)
    if not found:
      raise errors.UnsizableError(cute_dsl.UNREADABLE)
    return found


@contextlib.contextmanager
def _reading_the_package() -> Iterator[None]:
  """Keeps a change in the DSL's private names from counting as a refusal."""
  try:
    yield
  except (AttributeError, KeyError) as error:
    raise errors.UnsizableError(f"{cute_dsl.UNREADABLE} ({error!r})") from None


class _Recorder:
  """Notes what the DSL traces and compiles.

  Attributes:
    launches: What tracing shows of each launch, by its kernel's symbol.
    function_names: The name of each kernel's Python function, likewise.
    host_code: The compiled code that launches the kernels, as MLIR.
  """

  def __init__(self) -> None:
    self.launches: dict[str, launches.Launch] = {}
    self.function_names: dict[str, str] = {}
    self.host_code = ""
    self._has_static_memory = False  # Of the kernel that is being traced.

  @contextlib.contextmanager
  def listening(self) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
      with _reading_the_package():
        for owner, name, listener in (
            (sys.modules["cutlass.cutlass_dsl.cutlass"].KernelLauncher,
             "launch", self._launch),
            (sys.modules["cutlass._mlir.dialects.cute_nvgpu"],
             "arch_alloc_smem", self._allocate_statically),
            (sys.modules["cutlass.cute"], "compile", self._compile)):
          patch = patching.wrap(owner, name, listener)
          stack.enter_context(patching.setting(*patch))
      yield

  def _allocate_statically(self, real: Any, *args: Any, **kwargs: Any) -> Any:
    self._has_static_memory = True
    return real(*args, **kwargs)

  def _compile(self, real: Any, *args: Any, **kwargs: Any) -> Any:
    compiled = real(*args, **kwargs)
    self.host_code = str(getattr(compiled, "ir_module", ""))
    return compiled

  def _launch(self, real: Any, launcher: Any, *args: Any, **kwargs: Any) -> Any:
    self._has_static_memory = False
    result = real(launcher, *args, **kwargs)
    symbol = getattr(launcher, "_launch_name", "")
    function = getattr(launcher, "funcBody", None)
    self.function_names[symbol] = getattr(function, "__name__", "kernel")
    cluster = kwargs.get("fallback_cluster") or kwargs.get("cluster") or ()
    sizes = cluster if isinstance(cluster, list | tuple) else [cluster]
    caller = next(frame for frame in frames.stack()
                  if not frames.is_launching_file(frame.f_code.co_filename))
    self.launches[symbol] = launches.Launch(
        re.sub(r".*<locals>\.", "", getattr(function, "__qualname__", symbol)),
        None, target=cute_dsl.TARGET,
        source=f"{caller.f_code.co_filename}:{caller.f_lineno}",
        cluster=math.prod(size for size in sizes if isinstance(size, int)),
        opts_in_to_large_clusters=True, cluster_option="cluster",
        block_option="block",
        unsized=cute_dsl.STATIC if self._has_static_memory else "")
    return result
