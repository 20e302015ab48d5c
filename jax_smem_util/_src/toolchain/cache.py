"""Keeps what compilers made on disk. Every entry is disposable."""

import atexit
import contextlib
import functools
import hashlib
import os
import pathlib
import shutil
import tempfile

CACHE_VARIABLE = "JAX_SMEM_CACHE_DIR"
MOST_BYTES = 2**30
_compiled: set[int] = set()


def store_kernel(key: str, data: bytes) -> None:
  """Stores what a compiler has said of a kernel, and counts that kernel."""
  store(key, data)
  _compiled.add(hash(key))


def kernels_compiled() -> int:
  """Returns how many kernels this process did not find in the cache."""
  return len(_compiled)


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


@functools.cache
def _library_version() -> str:
  """A digest of this library's source, which decides what an entry means."""
  files = sorted(pathlib.Path(__file__).parents[2].rglob("*.py"))
  return _digest(b"".join(file.read_bytes() for file in files))


def _name_for(key: str) -> str:
  return _digest((_library_version() + key).encode(errors="backslashreplace"))


def load(key: str) -> bytes | None:
  """Returns what was stored under `key`, if it is whole."""
  name = _name_for(key)
  return (_read(_root() / name[:2] / name)
          or _read(writable_folder(name[:2]) / name))


def _read(file: pathlib.Path) -> bytes | None:
  with contextlib.suppress(OSError):
    checksum, _, data = file.read_bytes().partition(b" ")
    if checksum == _digest(file.name.encode() + data).encode():
      return data
  return None


def store(key: str, data: bytes) -> None:
  # A torn write fails its checksum, so parallel writers need no lock.
  name = _name_for(key)
  checksum = _digest(name.encode() + data).encode()
  with contextlib.suppress(OSError):
    folder = writable_folder(name[:2])
    (folder / name).write_bytes(checksum + b" " + data)
    _trim(folder)


def _trim(folder: pathlib.Path) -> None:
  """Deletes the oldest entries of one of the 256 folders, down to its share."""
  files = [(entry.stat(), entry.path) for entry in os.scandir(folder)]
  size = 0
  for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
    if size + status.st_size > MOST_BYTES // 256:
      os.remove(path)
    else:
      size += status.st_size


def _digest(data: bytes) -> str:
  return hashlib.sha256(data).hexdigest()


def _root() -> pathlib.Path:
  caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
  folder = os.environ.get(CACHE_VARIABLE) or f"{caches}/jax_smem_util"
  # A check may write here, so it must not be a folder with the user's files.
  return pathlib.Path(folder, "entries").absolute()


@functools.cache
def _temporary_root() -> pathlib.Path:
  folder = tempfile.mkdtemp(prefix="jax_smem_util-")
  atexit.register(shutil.rmtree, folder, ignore_errors=True)
  return pathlib.Path(folder)
