"""Keeps what XLA compiles for this CPU, which is most of a check's time.

This is JAX's persistent cache, with JAX's keys, but in a store of ours. So no
setting of the user's changes, and a damaged entry raises no warning.
"""

from collections.abc import Callable, Iterator
import contextlib
import functools
import pathlib
import re
from typing import Any

import jax
from jax._src import compiler

from jax_smem_util._src.jax_bridge import disguise
from jax_smem_util._src.jax_bridge import patching


@functools.cache
def _cpu() -> str:
  """CI restores caches on other machines, where this code may not run."""
  file = pathlib.Path("/proc/cpuinfo")
  first = file.read_text().partition("\n\n")[0] if file.exists() else ""
  return "".join(re.findall(r"(?m)^(?:model|flags|Features|CPU part).*", first))


def _is_ours(backend: Any) -> bool:
  if jax.config.jax_compilation_cache_dir or not _cpu():
    return False
  with disguise.as_itself():
    return jax.config.jax_enable_compilation_cache and backend.platform == "cpu"


def patches(
    load: Callable[[str], bytes | None], store: Callable[[str, bytes], None]
) -> Iterator[patching.Patch]:
  """Each release of JAX tells one of these two of any calls back to Python."""
  def read(
      real: Any, name: str, key: str, options: Any, backend: Any, devices: Any,
      *callbacks: Any,
  ) -> tuple[Any, int | None]:
    if _is_ours(backend) and not any(callbacks):
      if data := load(key + _cpu()):
        with contextlib.suppress(jax.errors.JaxRuntimeError):
          return backend.deserialize_executable(data, devices, options), 0
    return real(name, key, options, backend, devices, *callbacks)

  def write(
      real: Any, key: str, seconds: float, name: str, backend: Any,
      executable: Any, *callbacks: Any,
  ) -> None:
    if _is_ours(backend) and not any(callbacks):
      with contextlib.suppress(jax.errors.JaxRuntimeError):
        store(key + _cpu(), backend.serialize_executable(executable))
    real(key, seconds, name, backend, executable, *callbacks)

  yield patching.wrap(compiler, "_cache_read", read)
  yield patching.wrap(compiler, "_cache_write", write)
