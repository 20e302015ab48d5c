"""The kernel list: a line of JSON for each kernel that each test used."""

from collections.abc import Iterable, Mapping
import json
import os
import pathlib
import re
from typing import Any, NamedTuple

from jax_smem_util._src.records import reading

FORMAT_VERSION = 1
_START = pathlib.Path.cwd()  # A test may change directory.


class Kernel(NamedTuple):
  device: str
  kernel: str
  source: str
  bytes: int
  limit: int


def path(name: str | None) -> pathlib.Path | None:
  """Returns where the list goes, or None if none is asked for."""
  if outputs := os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR"):  # Bazel's.
    return pathlib.Path(outputs, name or "smem_kernels.jsonl")
  return pathlib.Path(name).absolute() if name else None


def portable(source: str) -> str:
  """Drops the part of a "path:line" that belongs to this machine."""
  installed = r".*(?:(?:site|dist)-packages|\.runfiles/[^/]+)/"
  file = pathlib.Path(re.sub(installed, "", source))
  if not file.is_absolute():
    return file.as_posix() if source else ""
  if file.is_relative_to(_START) and _START != _START.parent:
    return file.relative_to(_START).as_posix()
  root = next(p for p in file.parents if not (p / "__init__.py").exists())
  return file.relative_to(root).as_posix()


def update(
    file: pathlib.Path, device: str, tests: Mapping[str, Iterable[Kernel]]
) -> None:
  """Replaces the lines of `tests` on `device`, and keeps all others.

  Shards and devices can thus share a file, and a rerun repeats nothing.
  """
  import fcntl

  lines = {json.dumps({"version": FORMAT_VERSION, "test": test} | k._asdict())
           for test, kernels in tests.items() for k in kernels}
  try:
    with open(file, "a+", encoding="utf-8", errors="surrogateescape") as stream:
      fcntl.flock(stream, fcntl.LOCK_EX)
      stream.seek(0)
      for line in filter(str.strip, stream):
        try:
          old = parse(json.loads(line))
        except ValueError as error:
          raise ValueError(
              f"{file} holds something other than a kernel list ({error})."
              " Remove it, or name another file.") from None
        if old["device"] != device or old["test"] not in tests:
          lines.add(line.strip())
      if tests:
        stream.truncate(0)
        stream.writelines(f"{line}\n" for line in sorted(lines))
  except OSError as error:
    raise OSError(f"Cannot write the kernel list to {file}: {error.strerror}."
                  " Name a file in a writable folder.") from None


def parse(entry: Any) -> dict[str, Any]:
  """Returns `entry`, or raises a ValueError that says what is wrong with it."""
  reading.check(entry, FORMAT_VERSION, {
      "kernel": str, "test": str, "device": str, "source": str | None,
      "bytes": int, "limit": int})
  if entry["bytes"] < 0 or entry["limit"] < 1:
    raise ValueError("'bytes' or 'limit' is out of range")
  return entry
