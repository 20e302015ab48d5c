"""The baseline: what a team has accepted, in a file beside its tests.

It holds no line numbers, no paths of a machine and no names of passing tests.
"""

import collections
import dataclasses
import json
import pathlib
import re
from typing import Any

from jax_smem_util._src.records import files
from jax_smem_util._src.records import kernel_list
from jax_smem_util._src.records import reading
from jax_smem_util._src.records import results

FORMAT_VERSION = 1


@dataclasses.dataclass
class Kernel:
  """The kernels of one name in one file. A case is one need in one test.

  Attributes:
    needs: The bytes of each case that could be compiled, the largest first.
    refused: How many cases are refused for another cause than their size.
    lost: For each autotuned case, the configurations that it loses.
  """

  needs: list[int] = dataclasses.field(default_factory=list)
  refused: int = 0
  lost: list[int] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class State:
  """A suite on one GPU.

  Attributes:
    limit: The GPU's shared memory.
    device_count: How many of it were simulated, if that was asked for.
    compilers: The version of each.
    kernels: By "name (file)".
    shrunk: How many tests were shrunk for shared memory.
    skipped: How many were skipped for it.
    failing: What each failing test fails with.
  """

  limit: int
  device_count: int | None
  compilers: dict[str, str]
  kernels: dict[str, Kernel]
  shrunk: int
  skipped: int
  failing: dict[str, str]


def key_of(finding: results.Finding) -> str:
  file = kernel_list.within_package(finding.source.rpartition(":")[0])
  return f"{finding.kernel} ({file})"


def cases(suite: results.Suite) -> list[tuple[str, results.Finding]]:
  """Lists each test's kernels, with only the first overflow of each.

  The others are steps in a search for smaller blocks.
  """
  found = []
  for test, result in sorted(suite.tests.items()):
    searched = set()
    for finding in result.findings:
      if finding.device != suite.device:
        continue
      if finding.is_overflow and result.gave_up:
        if finding.label in searched:
          continue
        searched.add(finding.label)
      found.append((test, finding))
  return found


def state_of(
    suite: results.Suite, limit: int, device_count: int | None
) -> State:
  kernels: dict[str, Kernel] = collections.defaultdict(Kernel)
  for _, finding in cases(suite):
    kernel = kernels[key_of(finding)]
    if finding.bytes is not None:
      kernel.needs = sorted([*kernel.needs, finding.bytes], reverse=True)
    kernel.refused += finding.is_refused
    if finding.configurations:
      kernel.lost = sorted([*kernel.lost, len(finding.lost)], reverse=True)
  return State(
      limit, device_count, suite.compilers, dict(sorted(kernels.items())),
      shrunk=len(suite.that_gave_up("shrunk")),
      skipped=len(suite.that_gave_up("skipped")),
      failing={test: result.failure
               for test, result in sorted(suite.tests.items())
               if result.failure})


def write(file: pathlib.Path, states: dict[str, State]) -> None:
  devices = {device: _as_json(states[device]) for device in sorted(states)}
  text = json.dumps({"version": FORMAT_VERSION, "devices": devices}, indent=2)
  try:
    files.replace(file, text + "\n")
  except OSError as error:
    raise OSError(f"Cannot write the baseline to {file}: {error.strerror}. Name"
                  " a file in a writable folder.") from None


def read(file: pathlib.Path) -> dict[str, State]:
  """Returns each GPU's state, or raises a ValueError that names the fix."""
  try:
    data = file.read_bytes()
  except OSError as error:
    raise ValueError(f"Cannot read the baseline {file}: {error.strerror}. To"
                     " make one, add --update.") from None
  if re.search(rb"(?m)^(<{7}|>{7})", data):
    raise ValueError(
        f"The baseline {file} has git's conflict markers. Take either side's"
        " version of it, and then run this with --update.")
  try:
    return _parse(json.loads(data, object_pairs_hook=_with_no_repeats))
  except (ValueError, RecursionError) as error:
    raise ValueError(
        f"{file} cannot be read as a baseline: {error}. Restore it, or remove"
        " it and run this with --update.") from None


def _as_json(state: State) -> dict[str, Any]:
  fields = dataclasses.asdict(state)
  fields["compilers"] = ", ".join(map(" ".join, state.compilers.items()))
  fields["kernels"] = {
      key: _describe(kernel) for key, kernel in state.kernels.items()}
  if state.device_count is None:
    del fields["device_count"]
  return fields


def _describe(kernel: Kernel) -> str:
  """Gives a kernel one line, as in "65536 x2, 0; refused 1; lost 1, 0"."""
  def listed(numbers: list[int]) -> str:
    return ", ".join(f"{number} x{times}" if times > 1 else str(number)
                     for number, times in collections.Counter(numbers).items())

  parts = [listed(kernel.needs) or "none"]
  if kernel.refused:
    parts.append(f"refused {kernel.refused}")
  if kernel.lost:
    parts.append(f"lost {listed(kernel.lost)}")
  return "; ".join(parts)


def _parse_kernel(key: str, line: object) -> Kernel:
  def numbers(listed: str) -> list[int]:
    found = []
    for number, times in re.findall(r"(\d+)(?: x(\d+))?", listed):
      found += [int(number)] * int(times or 1)
    return sorted(found, reverse=True)

  number = r"\d+(?: x[1-9]\d{0,5})?"
  several = f"{number}(?:, {number})*"
  match = isinstance(line, str) and re.fullmatch(
      rf"({several}|none)(?:; refused (\d+))?(?:; lost ({several}))?", line)
  if not match:
    raise ValueError(f"the line for {key} is not a list of needs")
  return Kernel(numbers(match[1]), int(match[2] or 0), numbers(match[3] or ""))


def _with_no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
  for key, times in collections.Counter(key for key, _ in pairs).items():
    if times > 1:
      raise ValueError(f"it has {key!r} twice, as after a bad merge")
  return dict(pairs)


def _parse(document: object) -> dict[str, State]:
  fields = reading.check(
      document, FORMAT_VERSION, {"version": int, "devices": dict})
  states = {}
  for device, entry in fields["devices"].items():
    entry = reading.check(entry, FORMAT_VERSION, {
        "limit": int, "device_count": int | None, "compilers": str,
        "kernels": dict, "shrunk": int, "skipped": int, "failing": dict})
    if not all(isinstance(cause, str) for cause in entry["failing"].values()):
      raise ValueError("'failing' must map each test to what it fails with")
    states[device] = State(
        entry["limit"], entry.get("device_count"),
        dict(re.findall(r"(\w+) ([^,]+)", entry["compilers"])),
        {key: _parse_kernel(key, line)
         for key, line in entry["kernels"].items()},
        entry["shrunk"], entry["skipped"], entry["failing"])
  return states
