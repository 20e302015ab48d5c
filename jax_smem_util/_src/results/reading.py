"""Reads records and kernel lists from files, folders and archives.

A file's name says what kind it is.
"""

from collections.abc import Iterator, Mapping
import dataclasses
import gzip
import io
import json
import os
import pathlib
import re
import tarfile
from typing import Any
import zipfile
import zlib

Entry = dict[str, Any]
_TARS = (".tar", ".tar.gz", ".tgz")
# In a folder or an archive, only these are read. "._" starts macOS's own files.
_NAMES = re.compile(r"(?i)(?!\._).*\.(jsonl?|ndjson|zip|tar|tgz)(\.gz)?")
_DAMAGED = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error,
            tarfile.TarError)
_SKIP: dict[str, Any] = {"test": str, "device": str, "case": str | None}
_FIELDS = {"skipped": _SKIP, "shrunk": _SKIP | {"before": dict, "after": dict}}
_KERNEL = {"test": str, "device": str, "kernel": str, "bytes": int,
           "limit": int}


def check_fields(entry: object, types: Mapping[str, Any]) -> None:
  """Raises a ValueError unless `entry` is an object with such fields."""
  if not isinstance(entry, dict):
    raise ValueError("not a JSON object")
  for field, expected in types.items():
    value = entry.get(field)
    if not isinstance(value, expected) or isinstance(value, bool):
      raise ValueError(f"{field!r} is missing or has the wrong type")


@dataclasses.dataclass
class Reader:
  """Gathers the lines of any number of files."""

  outcomes: list[Entry] = dataclasses.field(default_factory=list)
  kernels: list[Entry] = dataclasses.field(default_factory=list)
  problems: list[str] = dataclasses.field(default_factory=list)
  # The records of runs that gave nothing up.
  empty_files: list[str] = dataclasses.field(default_factory=list)
  has_unread_path: bool = False  # Whether a path gave nothing but problems.

  def read_path(self, path: str) -> None:
    found, problems = self._count(), len(self.problems)
    try:
      if os.path.isdir(path):
        for file in _files_in(path, set()):
          self._read_member(file, pathlib.Path(file).read_bytes())
      else:
        self.read(path, pathlib.Path(path).read_bytes())
    except OSError as error:
      self.problems.append(f"{error.filename}: {error.strerror}")
    if self._count() == found:
      self.has_unread_path = True
      if len(self.problems) == problems:
        self.problems.append(f"{path}: it holds no record named *.jsonl")

  def _count(self) -> int:
    return len(self.outcomes) + len(self.kernels) + len(self.empty_files)

  def _read_member(self, name: str, data: bytes) -> None:
    if _NAMES.fullmatch(os.path.basename(name)):
      self.read(name, data, is_named=False)

  def read(self, name: str, data: bytes, is_named: bool = True) -> None:
    """Adds a file. One that the user did not name may be another program's."""
    try:
      if name.lower().endswith(".zip"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
          for member in archive.namelist():
            self._read_member(f"{name}/{member}", archive.read(member))
      elif name.lower().endswith(_TARS):
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
          for info in tar:
            if info.isfile() and (stream := tar.extractfile(info)):
              self._read_member(f"{name}/{info.name}", stream.read())
      elif name.lower().endswith(".gz"):
        self.read(name[:-len(".gz")], gzip.decompress(data), is_named)
      else:
        self._read_text(name, data.decode("utf-8-sig"), is_named)
    except UnicodeDecodeError:
      self.problems.append(
          f"{name}: it is not UTF-8 text. Save it as that, or if it is an"
          " archive, end its name with .zip, .tar or .gz")
    except _DAMAGED as error:
      self.problems.append(f"{name}: a damaged archive ({error})")

  def _read_text(self, name: str, text: str, is_named: bool) -> None:
    if not text.strip():
      self.empty_files.append(name)
    for line, value in _values(text):
      is_ours = isinstance(value, dict) and "test" in value
      try:
        if isinstance(value, ValueError):
          raise value
        if is_named or is_ours:
          self._add(value)
      except ValueError as error:
        self.problems.append(f"{name}, line {line}: {error}")

  def _add(self, entry: Any) -> None:
    check_fields(entry, {})
    if entry.get("version", 1) != 1:
      raise ValueError(
          f"format version {entry['version']!r} is not the number 1; a newer"
          " jax_smem_util may read it")
    if "kernel" in entry:
      check_fields(entry, _KERNEL)
      self.kernels.append(entry)
    elif entry.get("outcome") in ("skipped", "shrunk"):
      check_fields(entry, _FIELDS[entry["outcome"]])
      self.outcomes.append(entry)
    else:
      raise ValueError("'outcome' must be 'skipped' or 'shrunk'")


def _files_in(folder: str, seen: set[str]) -> Iterator[str]:
  seen.add(os.path.realpath(folder))  # Bazel's folders are full of links.
  for name in sorted(os.listdir(folder)):
    path = os.path.join(folder, name)
    if os.path.isdir(path):
      if os.path.realpath(path) not in seen:
        yield from _files_in(path, seen)
    elif _NAMES.fullmatch(name):
      yield path


def _values(text: str) -> Iterator[tuple[int, Any]]:
  """Yields each JSON value with its line, or an error in place of a bad one."""
  decoder, line, at = json.JSONDecoder(), 1, 0
  while found := _NOT_SPACE.search(text, at):
    start = found.start()
    line += text.count("\n", at, start)
    try:
      value, at = decoder.raw_decode(text, start)
    except (ValueError, RecursionError):
      value = ValueError("cut off, or not JSON")
      at = text.find("\n{", start) + 1 or len(text)
    for item in value if isinstance(value, list) else [value]:
      yield line, item
    line += text.count("\n", start, at)


_NOT_SPACE = re.compile(r"[^\s\ufeff]")
