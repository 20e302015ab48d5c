"""The baseline: what a team has accepted, in a file beside its tests.

It holds no line numbers, no paths of a machine and no counts. Each test has
lines of its own, so that two branches which change different tests merge.
"""

import collections
import dataclasses
import json
import pathlib
import re
from typing import Any

from jax_smem_util._src import errors
from jax_smem_util._src.gate import changes
from jax_smem_util._src.gate import entries
from jax_smem_util._src.gate import format_1
from jax_smem_util._src.results import paths
from jax_smem_util._src.results import reading
from jax_smem_util._src.results import results

FORMAT_VERSION = 2
# Each field of a launch in the file, its name in an Entry, and its type.
_LAUNCH_FIELDS: dict[str, tuple[str, type]] = {
    "kernel": ("kernel", str), "on": ("operands", str), "bytes": ("bytes", int),
    "refused": ("words", str), "spills": ("spills", bool),
    "lost": ("lost", int)}


@dataclasses.dataclass
class State:
  """A suite on one GPU.

  Attributes:
    limit: The GPU's shared memory.
    device_count: How many of it were simulated, if that was asked for.
    compilers: The version of each.
    shown: What its tests showed.
    in_format_1: Its JSON, until an update of this GPU replaces that.
  """

  limit: int
  device_count: int | None
  compilers: dict[str, str]
  shown: list[entries.Entry]
  in_format_1: dict[str, Any] | None = None


def state_of(
    suite: results.Suite, limit: int, device_count: int | None
) -> State:
  return State(limit, device_count, suite.compilers, entries.of_suite(suite))


def compare(
    old: State, suite: results.Suite, max_growth: float
) -> list[changes.Change]:
  shown, ran = entries.of_suite(suite), entries.tests_that_ran(suite)
  if old.in_format_1:
    shown = format_1.cut_down(shown, old.limit, "ptxas" in old.compilers)
    ran = {format_1.ANY_TEST}
  stored = entries.migrated(old.shown, shown)
  if not any(changes.differences(stored, shown)):
    return []
  return changes.compare(
      stored, shown, ran=ran, limit=old.limit, max_growth=max_growth,
      also_by=format_1.CORRECTIONS if old.in_format_1 else ())


def write(file: pathlib.Path, states: dict[str, State]) -> None:
  devices = ",\n".join(f"{json.dumps(device)}: {as_text(states[device])}"
                       for device in sorted(states))
  text = f'{{"version": {FORMAT_VERSION}, "devices": {{\n{devices}\n}}}}'
  try:
    paths.replace(file, text + "\n")
  except OSError as error:
    raise OSError(f"Cannot write the baseline to {file}: {error.strerror}. Name"
                  " a file in a writable folder.") from None


def read(file: pathlib.Path) -> dict[str, State]:
  """Returns each GPU's state, or raises a ValueError that names the fix."""
  try:
    data = file.read_bytes()
  except OSError as error:
    raise errors.InputError(
        f"Cannot read the baseline {file}: {error.strerror}. To"
        " make one, add --update.") from None
  if re.search(rb"(?m)^(<{7}|>{7})", data):
    raise errors.InputError(
        f"The baseline {file} has git's conflict markers. Take either side's"
        " version of it, and then run this with --update.")
  try:
    return _parse(json.loads(data, object_pairs_hook=_with_no_repeats))
  except (ValueError, RecursionError) as error:
    raise errors.InputError(
        f"{file} cannot be read as a baseline: {error}. Restore it, or remove"
        " it and run this with --update.") from None


def as_text(state: State) -> str:
  if state.in_format_1:
    return json.dumps({"version": 1} | state.in_format_1, indent=2)
  head: dict[str, object] = {"limit": state.limit}
  if state.device_count:
    head["device_count"] = state.device_count
  head["compilers"] = ", ".join(map(" ".join, state.compilers.items()))
  lines = ["{", *(f'  "{key}": {json.dumps(head[key])},' for key in head)]

  by_file: dict[str, dict[str, list[str]]] = collections.defaultdict(
      lambda: collections.defaultdict(list))
  for entry in state.shown:
    file, _, test = entry.test.partition("::")
    by_file[file][test].append(json.dumps(_fields_of(entry)))
  lines.append('  "tests": {')
  # JSON allows no comma after a last item. So each list ends with an empty one,
  # and to add a test changes no other test's line.
  for file, tests in sorted(by_file.items()):
    lines.append(f"    {json.dumps(file)}: {{")
    for test, shown in sorted(tests.items()):
      start = "\n        " if len(shown) > 1 else ""
      listed = ",".join(start + each for each in sorted(shown))
      lines.append(f"      {json.dumps(test)}: [{listed}],")
    lines.append('      "-": []},')
  return "\n".join([*lines, '    "-": {}}', "}"])


def _fields_of(entry: entries.Entry) -> dict[str, object]:
  if entry.kind != entries.LAUNCH:
    return {entry.kind: entry.words}
  plain = entries.Entry(entry.test)
  return {field: getattr(entry, name)
          for field, (name, _) in _LAUNCH_FIELDS.items()
          if getattr(entry, name) != getattr(plain, name)}


def _parse_entry(test: str, fields: object) -> entries.Entry:
  if isinstance(fields, dict):
    if len(fields) == 1 and fields.keys() <= set(entries.OTHER_KINDS):
      [(kind, words)] = fields.items()
      if isinstance(words, str):
        return entries.Entry(test, kind, words)
    elif "kernel" in fields and all(map(_is_launch_field, fields.items())):
      named = {_LAUNCH_FIELDS[field][0]: fields[field] for field in fields}
      return entries.Entry(test, **named)
  raise ValueError(f"{test} has an entry of no known form, {fields}")


def _is_launch_field(item: tuple[str, object]) -> bool:
  field, value = item
  return field in _LAUNCH_FIELDS and type(value) is _LAUNCH_FIELDS[field][1]


def _parse_tests(by_file: dict[str, object]) -> list[entries.Entry]:
  shown = []
  for file, tests in by_file.items():
    if not isinstance(tests, dict):
      raise ValueError(f"{file} does not map tests to their entries")
    for test, listed in tests.items():
      name = f"{file}::{test}" if test else file
      if not isinstance(listed, list):
        raise ValueError(f"{name} has no list of entries")
      shown += [_parse_entry(name, fields) for fields in listed]
  return shown


def _with_no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
  for key, times in collections.Counter(key for key, _ in pairs).items():
    if times > 1:
      raise ValueError(f"it has {key!r} twice, as after a bad merge")
  return dict(pairs)


def _parse(document: Any) -> dict[str, State]:
  reading.check_fields(document, {"version": int, "devices": dict})
  if document["version"] not in (1, FORMAT_VERSION):
    raise ValueError(f"it has format version {document['version']}, which a"
                     " newer jax_smem_util may read")
  is_old = document["version"] == 1
  states = {}
  for device, fields in document["devices"].items():
    reading.check_fields(fields, {
        "limit": int, "device_count": int | None, "compilers": str})
    compilers = dict(re.findall(r"(\w+) ([^,]+)", fields["compilers"]))
    state = State(fields["limit"], fields.get("device_count"), compilers, [])
    if is_old or "version" in fields:
      state.shown, state.in_format_1 = format_1.read(fields), fields
    else:
      reading.check_fields(fields, {"tests": dict})
      state.shown = _parse_tests(fields["tests"])
    states[device] = state
  return states
