"""Keeps what XLA compiles for the CPU in a check, which is much of its time.

This is JAX's persistent cache, with JAX's keys, but in a store of ours. Those
keys leave out names, which `compile().as_text()` would show. So only the code
that JAX runs at once is kept, and never any that a test could look at.
"""

from collections.abc import Callable, Iterator
import contextlib
import functools
import pathlib
import re
import threading
from typing import Any

import jax
from jax._src import compiler
from jax._src import config

from jax_smem_util._src.common import patching
from jax_smem_util._src.jax_bridge import disguise


@functools.cache
def _cpu() -> str:
  """Describes this CPU, since a cache may be restored on another machine."""
  file = pathlib.Path("/proc/cpuinfo")
  first = file.read_text().partition("\n\n")[0] if file.exists() else ""
  return "".join(re.findall(r"(?m)^(?:model|flags|Features|CPU part).*", first))


class _Thread(threading.local):
  is_keeping = False


_thread = _Thread()


def keeping() -> contextlib.AbstractContextManager[None]:
  """Returns a context whose executables are cached. No test may get them."""
  return patching.setting(_thread, "is_keeping", True)


def _is_ours(backend: Any, callbacks: tuple[Any, ...]) -> bool:
  if not (_thread.is_keeping and _cpu()) or any(callbacks):
    return False
  with disguise.as_itself():
    return jax.config.jax_enable_compilation_cache and backend.platform == "cpu"


def patches(
    load: Callable[[str], bytes | None], store: Callable[[str, bytes], None],
    is_writable: Callable[[str], bool],
) -> Iterator[patching.Patch]:
  """Puts a store in front of JAX's own cache.

  Args:
    load: Returns what was stored under a key, or None.
    store: Stores it.
    is_writable: Says whether the folder of JAX's own cache may be used.
  """
  def has_jaxs_cache() -> bool:
    folder = jax.config.jax_compilation_cache_dir
    return not folder or is_writable(folder)

  # Each release of JAX tells one of these two of any calls back to Python.
  def read(
      real: Any, name: str, key: str, options: Any, backend: Any, devices: Any,
      *callbacks: Any,
  ) -> tuple[Any, int | None]:
    if _is_ours(backend, callbacks) and (data := load(key + _cpu())):
      with contextlib.suppress(jax.errors.JaxRuntimeError):
        return backend.deserialize_executable(data, devices, options), 0
    if has_jaxs_cache():
      return real(name, key, options, backend, devices, *callbacks)
    return None, None

  def write(
      real: Any, key: str, seconds: float, name: str, backend: Any,
      executable: Any, *callbacks: Any,
  ) -> None:
    if _is_ours(backend, callbacks):
      with contextlib.suppress(jax.errors.JaxRuntimeError):
        store(key + _cpu(), backend.serialize_executable(executable))
    if has_jaxs_cache():
      real(key, seconds, name, backend, executable, *callbacks)

  def options(real: Any, *args: Any, **kwargs: Any) -> Any:
    """On a GPU, XLA keeps its tunings in that folder too."""
    with contextlib.ExitStack() as stack:
      if not has_jaxs_cache():
        stack.enter_context(config.persistent_cache_enable_xla_caches("none"))
      return real(*args, **kwargs)

  yield patching.wrap(compiler, "_cache_read", read)
  yield patching.wrap(compiler, "_cache_write", write)
  yield patching.wrap(compiler, "get_compile_options", options)
