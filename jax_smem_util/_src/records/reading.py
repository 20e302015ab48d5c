"""Reads records and kernel lists from files, folders and archives."""

from collections.abc import Callable, Iterator, Mapping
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
_DAMAGED = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error,
            tarfile.TarError)
_OUR_NAMES = re.compile(r"\.(jsonl|ndjson|zip|tgz|tar)(\.gz)?$|^smem_.*\.json")
_OUR_START = re.compile(r'[\s\[]*\{[^{}]*"test"\s*:')


def check(entry: object, version: int, types: Mapping[str, Any]) -> Entry:
  """Returns `entry` if it has this version and these fields, or raises."""
  if not isinstance(entry, dict):
    raise ValueError("not a JSON object")
  if "version" not in entry and version > 1:
    raise ValueError("it has no 'version'")
  if entry.get("version", 1) != version:
    raise ValueError(
        f"format version {entry['version']!r} is not the number {version}; a"
        " newer jax_smem_util may read it")
  for field, expected in types.items():
    value = entry.get(field)
    if not isinstance(value, expected) or isinstance(value, bool):
      raise ValueError(f"{field!r} is missing or has the wrong type")
  return entry


@dataclasses.dataclass
class Reader:
  """Gathers one kind of entry, and what could not be read.

  Attributes:
    kind: What such a file is called.
    parse: Checks an entry.
    key: The field that only this kind of entry has.
  """

  kind: str
  parse: Callable[[Any], Entry]
  key: str
  entries: list[Entry] = dataclasses.field(default_factory=list)
  problems: list[str] = dataclasses.field(default_factory=list)
  empty_files: list[str] = dataclasses.field(default_factory=list)
  has_unread_path: bool = False

  def read_path(self, path: str) -> None:
    before = len(self.entries) + len(self.empty_files), len(self.problems)
    if os.path.isdir(path):
      for file in self._files_in(path, set()):
        self._read_file(file, is_named=False)
    else:
      self._read_file(path, is_named=True)
    if len(self.entries) + len(self.empty_files) == before[0]:
      self.has_unread_path = True
      if len(self.problems) == before[1]:
        self.problems.append(f"{path}: it holds no {self.kind}")

  def _files_in(self, folder: str, seen: set[str]) -> Iterator[str]:
    seen.add(os.path.realpath(folder))  # Bazel's folders are full of links.
    try:
      paths = sorted(entry.path for entry in os.scandir(folder))
    except OSError as error:
      self.problems.append(f"{folder}: {error.strerror}")
      return
    for path in paths:
      if os.path.isdir(path):
        if os.path.realpath(path) not in seen:
          yield from self._files_in(path, seen)
      elif os.path.isfile(path) or _OUR_NAMES.search(os.path.basename(path)):
        yield path

  def _read_file(self, path: str, is_named: bool) -> None:
    try:
      self.read(path, pathlib.Path(path).read_bytes(), is_named)
    except OSError as error:
      self.problems.append(f"{path}: {error.strerror}")

  def read(self, name: str, data: bytes, is_named: bool = True) -> None:
    """Adds a file. One that the user did not name may be something else."""
    try:
      if data.startswith(b"\x1f\x8b"):
        self.read(name.removesuffix(".gz"), gzip.decompress(data), is_named)
      elif data.startswith((b"PK\3\4", b"PK\5\6")):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
          for info in archive.infolist():
            self.read(f"{name}/{info.filename}", archive.read(info), False)
      elif data[257:262] == b"ustar":
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
          for member in tar:
            if member.isfile() and (stream := tar.extractfile(member)):
              self.read(f"{name}/{member.name}", stream.read(), False)
      else:
        text = data.decode(json.detect_encoding(data), errors="replace")
        self._read_text(name, text, is_named)
    except _DAMAGED as error:
      self.problems.append(f"{name}: a damaged archive ({error})")

  def _read_text(self, name: str, text: str, is_named: bool) -> None:
    text = re.sub("\r\n?", "\n", text).replace("\ufeff", "")
    base = os.path.basename(name)
    if not is_named and (base.startswith("._") or not (  # That is macOS's.
        _OUR_NAMES.search(base) or _OUR_START.match(text[:4096]))):
      return
    if not text.strip():
      is_the_other = base.startswith("smem_") and (
          ("kernel" in base) != (self.key == "kernel"))
      if is_named or not is_the_other:
        self.empty_files.append(name)
    has_other_kind = False
    for line, value in _values(text):
      try:
        if isinstance(value, ValueError):
          raise value
        if self._is_of_another_kind(value, is_named):
          has_other_kind = True
        else:
          self.entries.append(self.parse(value))
      except ValueError as error:
        self.problems.append(f"{name}, line {line}: {error}")
    if has_other_kind and is_named:
      other = "record" if self.key == "kernel" else "kernel list"
      self.problems.append(
          f"{name}: it has the lines of a {other}, not of a {self.kind}")

  def _is_of_another_kind(self, value: object, is_named: bool) -> bool:
    """Records and kernel lists lie side by side among a test's outputs."""
    if not isinstance(value, dict) or self.key in value:
      return False
    if is_named:
      return "kernel" in value or "outcome" in value
    return value.get("version", 1) == 1


def _values(text: str) -> Iterator[tuple[int, Any]]:
  """Yields each JSON value with its line, or an error in place of a bad one."""
  decoder, line = json.JSONDecoder(), 1
  # As in jq's output, a value starts in the first column and may span lines.
  is_array = re.match(r"\s*\[\s*\n", text)
  for chunk in [text] if is_array else re.split(r"(?m)^(?=[{\[])", text):
    at = 0
    while start := _NOT_SPACE.search(chunk, at):
      line += chunk.count("\n", at, start.start())
      try:
        value, at = decoder.raw_decode(chunk, start.start())
      except (ValueError, RecursionError):
        value, at = ValueError("cut off, or not JSON"), len(chunk)
      for item in value if isinstance(value, list) else [value]:
        yield line, item
      line += chunk.count("\n", start.start(), at)
    line += chunk.count("\n", at)


_NOT_SPACE = re.compile(r"\S")
