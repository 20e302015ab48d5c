"""Keeps the compiler's figures on disk. Every entry is disposable."""

import atexit
import contextlib
import functools
import hashlib
import json
import os
import pathlib
import shutil
import tempfile
from typing import Any

CACHE_VARIABLE = "JAX_SMEM_CACHE_DIR"
stored_keys: set[str] = set()  # Of what this process had to compile.


def writable_folder(name: str) -> pathlib.Path:
  """Returns a folder in the cache, or a temporary one if that is read-only."""
  folder = _root() / name
  with contextlib.suppress(OSError):
    folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
      return folder
  folder = _temporary_root() / name
  folder.mkdir(parents=True, exist_ok=True)
  return folder


def load(key: str) -> Any:
  """Returns the JSON that was stored under `key`, or None."""
  for folder in (_root() / "kernels", writable_folder("kernels")):
    with contextlib.suppress(OSError, ValueError):
      checksum, text = (folder / key).read_text().split(" ", 1)
      if checksum == _checksum(key, text):
        return json.loads(text)
  return None


def store(key: str, value: object) -> None:
  # A torn write fails its checksum, so parallel writers need no lock.
  text = json.dumps(value)
  stored_keys.add(key)
  with contextlib.suppress(OSError):
    path = writable_folder("kernels") / key
    path.write_text(f"{_checksum(key, text)} {text}")


def _checksum(key: str, text: str) -> str:
  return hashlib.sha256((key + text).encode()).hexdigest()[:16]


def _root() -> pathlib.Path:
  if folder := os.environ.get(CACHE_VARIABLE):
    return pathlib.Path(folder).absolute()
  caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
  return pathlib.Path(caches, "jax_smem_util")


@functools.cache
def _temporary_root() -> pathlib.Path:
  folder = tempfile.mkdtemp(prefix="jax_smem_util-")
  atexit.register(shutil.rmtree, folder, ignore_errors=True)
  return pathlib.Path(folder)
