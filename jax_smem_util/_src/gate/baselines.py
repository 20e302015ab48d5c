"""The baseline: what a team has accepted, in a file beside its tests.

It holds no line numbers, no paths of a machine and no counts. Each test has
lines of its own, so that a reviewer can read its diff.
"""

import collections
import json
import pathlib
import re
from typing import Any

from jax_smem_util._src.common import errors
from jax_smem_util._src.gate import entries
from jax_smem_util._src.gate import migrations
from jax_smem_util._src.results import paths
from jax_smem_util._src.results import reading

States = dict[str, entries.State]  # By the GPU's kind.
FORMAT_VERSION = 3
MOST_BYTES = 128 * 2**20  # About a million launches.
_KEYS = {"kernel": str, "on": str, "bytes": int, "refused": str, "spills": bool,
         "lost": int, "fails": str, "shrunk": str, "skipped": str, "gap": str}
# Our side, what both started from if git shows that, and their side.
_CONFLICT = re.compile(
    rb"(?ms)^<{7}[^\n]*\n(.*?)(?:^\|{7}.*?)?^={7}\s*?\n(.*?)^>{7}[^\n]*")


def write(file: pathlib.Path, states: States) -> None:
  devices = ",\n".join(f"{json.dumps(device)}: {_as_text(states[device])}"
                       for device in sorted(states))
  text = f'{{"version": {FORMAT_VERSION}, "devices": {{\n{devices}\n}}}}\n'
  _check_size(file, len(text))
  try:
    paths.replace(file, text)
  except OSError as error:
    raise OSError(f"Cannot write the baseline to {file}: {error.strerror}. Name"
                  " a file in a writable folder.") from None


def read(file: pathlib.Path, is_for_update: bool = False) -> States:
  """Reads a baseline. For an update, it takes both sides of a git conflict."""
  try:
    with file.open("rb") as stream:
      data = stream.read(MOST_BYTES + 1)
  except OSError as error:
    raise errors.InputError(
        f"Cannot read the baseline {file}: {error.strerror}. To"
        " make one, add --update.") from None
  _check_size(file, len(data))
  if not _CONFLICT.search(data):
    return _parse(file, data)
  if not is_for_update:
    raise errors.InputError(
        f"The baseline {file} has git's conflict markers. Leave them in, and"
        " run this with --update, which keeps the GPUs of both sides.")
  ours = _parse(file, _CONFLICT.sub(rb"\1", data))
  theirs = _parse(file, _CONFLICT.sub(rb"\2", data))
  for device in ours.keys() & theirs.keys():
    if ours[device].from_format == theirs[device].from_format:
      ours[device].tests = theirs[device].tests | ours[device].tests
  return theirs | ours


def _check_size(file: pathlib.Path, size: int) -> None:
  if size > MOST_BYTES:
    raise errors.InputError(
        f"The baseline {file} is over the limit of {MOST_BYTES // 2**20} MiB."
        " Give each GPU, or each part of the suite, a baseline of its own.")


def _as_text(state: entries.State) -> str:
  head = {"limit": state.limit, "device_count": state.device_count,
          "compilers": ", ".join(map(" ".join, state.compilers.items())),
          "from_format": state.from_format}
  lines = ["{", *(f'  "{key}": {json.dumps(value)},'
                  for key, value in head.items() if value is not None)]
  by_file: dict[str, entries.Lines] = collections.defaultdict(dict)
  for name, shown in state.tests.items():
    file, _, test = name.partition("::")
    by_file[file][test] = shown
  lines.append('  "tests": {')
  # JSON allows no comma after a last item. So each list ends with an empty one,
  # and to add a test changes no other test's line.
  for file, tests in sorted(by_file.items()):
    lines.append(f"    {json.dumps(file)}: {{")
    for test, shown in sorted(tests.items()):
      start = "\n        " if len(shown) > 1 else ""
      listed = ",".join(start + line for line in sorted(map(_as_json, shown)))
      lines.append(f"      {json.dumps(test)}: [{listed}],")
    lines.append('      "-": []},')
  return "\n".join([*lines, '    "-": {}}', "}"])


def _as_json(entry: entries.Entry) -> str:
  return json.dumps({key: getattr(entry, key) for key in _KEYS
                     if getattr(entry, key) != getattr(entries.Entry, key)})


def _parse(file: pathlib.Path, data: bytes) -> States:
  try:
    document = json.loads(data, object_pairs_hook=_with_no_repeats)
    reading.check_fields(document, {"version": int, "devices": dict})
    if not 1 <= document["version"] <= FORMAT_VERSION:
      raise ValueError(f"it has format version {document['version']}, which a"
                       " newer jax_smem_util may read")
    return {device: _parse_state(fields, document["version"])
            for device, fields in document["devices"].items()}
  except (ValueError, RecursionError) as error:
    raise errors.InputError(
        f"{file} cannot be read as a baseline: {error}. Restore it, or remove"
        " it and run this with --update.") from None


def _with_no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
  fields = dict(pairs)
  if len(fields) < len(pairs):
    [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
    raise ValueError(f"it has {key!r:.100} twice, as after a bad merge")
  return fields


def _parse_state(fields: Any, version: int) -> entries.State:
  reading.check_fields(fields, {"limit": int, "device_count": int | None,
                                "compilers": str, "from_format": int | None})
  compilers = dict(re.findall(r"(\w+) ([^,]+)", fields["compilers"]))
  state = entries.State(fields["limit"], fields.get("device_count"), compilers)
  if version == 1 or "version" in fields:  # Format 2 could hold such a GPU.
    state.tests, state.from_format = migrations.read_format_1(fields), 1
  elif version == 2:
    state.tests = migrations.migrate_format_2(_parse_tests(fields))
    state.from_format = 2
  else:
    state.tests = _parse_tests(fields)
    state.from_format = fields.get("from_format")
  return state


def _parse_tests(fields: dict[str, Any]) -> entries.Lines:
  reading.check_fields(fields, {"tests": dict})
  found = {}
  for file, tests in fields["tests"].items():
    if not isinstance(tests, dict):
      raise ValueError(f"{file:.100} does not map tests to their entries")
    for test, listed in tests.items():
      name = f"{file}::{test}" if test else file
      if not isinstance(listed, list):
        raise ValueError(f"{name:.100} has no list of entries")
      if listed:
        found[name] = [_parse_entry(name, fields) for fields in listed]
  return found


def _parse_entry(test: str, fields: Any) -> entries.Entry:
  if isinstance(fields, dict) and fields:
    if all(type(value) is _KEYS.get(key) for key, value in fields.items()):
      return entries.Entry(**fields)
  raise ValueError(
      f"{test:.100} has an entry of no known form, {fields!r:.100}")
