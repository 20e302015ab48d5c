"""The kernel list: a line of JSON for each kernel that each test used."""

from collections.abc import Callable, Container, Mapping
import dataclasses
import json
import os
import pathlib

from jax_smem_util._src import errors
from jax_smem_util._src.records import paths
from jax_smem_util._src.records import reading
from jax_smem_util._src.records import results

FORMAT_VERSION = 1


def path(name: str | None) -> pathlib.Path | None:
  """Returns where the list goes, or None if none is asked for."""
  if outputs := os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR"):  # Bazel's.
    return pathlib.Path(outputs, name or "smem_kernels.jsonl")
  return pathlib.Path(name).absolute() if name else None


@dataclasses.dataclass(frozen=True)
class Writer:
  """One run's share of a list, which other shards and devices may use too.

  Attributes:
    file: The list.
    device: The simulated GPU's kind.
    program: What is run: a file, or pytest's arguments.
    shard: Such as "1/4", or "" for a whole run.
    ids_have_paths: False if tests of two files can have the same id.
  """

  file: pathlib.Path
  device: str
  program: str
  shard: str = ""
  ids_have_paths: bool = False

  def begin(self) -> None:
    """Marks the device's lines as out of date, in case this run is killed."""
    def mark(entries: list[reading.Entry]) -> list[reading.Entry]:
      for entry in entries:
        if entry["device"] == self.device:
          others = entry.get("unfinished", ())
          entry["unfinished"] = sorted({*others, self._run})
      return entries

    self._rewrite(mark)

  def end(
      self, tests: Mapping[str, results.Result], is_complete: bool = True
  ) -> None:
    """Replaces the lines of `tests`, and keeps all others."""
    def update(entries: list[reading.Entry]) -> list[reading.Entry]:
      kept = [entry for entry in entries if not self._replaces(entry, tests)]
      for entry in kept:
        if is_complete and entry["device"] == self.device:
          others = set(entry.pop("unfinished", ())) - {self._run}
          if others:
            entry["unfinished"] = sorted(others)
      for test, result in tests.items():
        # A refused kernel has no line, which a reader would take for a fit.
        kept += [self._entry(test, finding) for finding in result.findings
                 if not finding.is_refused]
      return kept

    self._rewrite(update)

  @property
  def _run(self) -> str:
    return f"{self.program} {self.shard}".strip()

  def _entry(self, test: str, finding: results.Finding) -> reading.Entry:
    entry = {"version": FORMAT_VERSION, "test": test, "device": finding.device,
             "kernel": finding.kernel, "source": paths.portable(finding.source),
             "bytes": finding.bytes, "limit": finding.device_limit}
    if finding.configurations:
      entry["configurations"] = finding.configurations
      entry["lost_configurations"] = len(finding.lost)
    if test == results.OUTSIDE or not self.ids_have_paths:
      entry["file"] = self.program
    if test == results.OUTSIDE and self.shard:
      entry["shard"] = self.shard
    return entry

  def _replaces(self, entry: reading.Entry, tests: Container[str]) -> bool:
    if entry["device"] != self.device:
      return False
    if entry.get("file", self.program) != self.program:
      return False
    shard = entry.get("shard", "")
    is_same_split = shard.partition("/")[2] == self.shard.partition("/")[2]
    if is_same_split and shard and shard != self.shard:
      return False
    module = entry["test"].partition("::")[0]  # It may be skipped as a whole.
    return entry["test"] in tests or module in tests

  def _rewrite(
      self, change: Callable[[list[reading.Entry]], list[reading.Entry]]
  ) -> None:
    try:
      with paths.locked(self.file):
        lines = {json.dumps(entry) for entry in change(self._read())}
        paths.replace(self.file, "".join(f"{line}\n" for line in sorted(lines)))
    except OSError as error:
      raise OSError(
          f"Cannot write the kernel list to {self.file}: {error.strerror}. Name"
          " a file in a writable folder.") from None

  def _read(self) -> list[reading.Entry]:
    if not self.file.is_file():
      return []
    reader = reading.Reader("kernel list", parse, "kernel")
    reader.read(str(self.file), self.file.read_bytes())
    if reader.problems:
      raise errors.InputError(
          f"{self.file} holds something other than a kernel list"
          f" ({reader.problems[0]}). Remove it, or name another file.")
    return reader.entries


def parse(entry: object) -> reading.Entry:
  """Returns `entry`, or raises a ValueError that says what is wrong with it."""
  entry = reading.check(entry, FORMAT_VERSION, {
      "kernel": str, "test": str, "device": str, "source": str | None,
      "bytes": int, "limit": int, "file": str | None, "shard": str | None,
      "lost_configurations": int | None, "unfinished": list | None})
  if entry["bytes"] < 0 or entry["limit"] < 1:
    raise ValueError("'bytes' or 'limit' is out of range")
  return entry
