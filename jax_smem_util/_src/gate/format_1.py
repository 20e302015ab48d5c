"""Reads a GPU's part of a baseline of format 1, as entries.

That format has no tests for its launches, so all count as one test's. A new run
is cut down to what it holds, so that nothing else is held against that run.
"""

import dataclasses
import re
from typing import Any

from jax_smem_util._src.gate import entries
from jax_smem_util._src.results import reading
from jax_smem_util._src.results import results

ANY_TEST = ""
_REFUSED = "refused"
_SOME = r"\d+(?: x[1-9]\d{0,5})?(?:, \d+(?: x[1-9]\d{0,5})?)*"
# As in "65536 x2, 0; refused 1; lost 1, 0".
_LINE = re.compile(
    rf"({_SOME}|none)(?:; refused (\d{{1,6}}))?(?:; lost ({_SOME}))?")


def read(fields: dict[str, Any]) -> list[entries.Entry]:
  reading.check_fields(fields, {
      "kernels": dict, "shrunk": int, "skipped": int, "failing": dict})
  found = []
  for kernel, line in fields["kernels"].items():
    match = isinstance(line, str) and _LINE.fullmatch(line)
    if not match:
      raise ValueError(f"the line for {kernel} is not a list of needs")
    launch = entries.Entry(ANY_TEST, kernel=kernel)
    for need in _numbers(match[1]):
      found.append(_needing(launch, need, fields["limit"]))
    found += [dataclasses.replace(launch, words=_REFUSED)] * int(match[2] or 0)
    found += [dataclasses.replace(launch, lost=lost)
              for lost in _numbers(match[3] or "") if lost]
  for kind in ("shrunk", "skipped"):
    found += [entries.Entry(ANY_TEST, kind, "for shared memory")] * fields[kind]
  for test, cause in fields["failing"].items():
    if not isinstance(cause, str):
      raise ValueError("'failing' must map each test to what it fails with")
    found.append(
        entries.Entry(ANY_TEST, "fails", _type_of(cause), test_id=test))
  return found


def cut_down(
    new: list[entries.Entry], limit: int, had_ptxas: bool
) -> list[entries.Entry]:
  """Returns the entries that format 1 would have for a run."""
  found = []
  for entry in new:
    bare = dataclasses.replace(
        entry, words="", operands="", bytes=None, spills=False, lost=0)
    if entry.kind == "fails":
      found.append(dataclasses.replace(bare, words=_type_of(entry.words)))
    elif entry.kind in ("shrunk", "skipped"):
      found.append(dataclasses.replace(bare, words="for shared memory"))
    elif entry.words == entries.NO_ASSEMBLER and had_ptxas:
      found.append(entry)
    elif entry.kind == entries.LAUNCH:
      if entry.bytes is not None:
        found.append(_needing(bare, entry.bytes, limit))
      if entry.words not in ("", results.SHARED_MEMORY):
        found.append(dataclasses.replace(bare, words=_REFUSED))
      if entry.lost:
        found.append(dataclasses.replace(bare, lost=entry.lost))
  return [dataclasses.replace(entry, test=ANY_TEST)
          for entry in dict.fromkeys(found)]


def _name(entry: entries.Entry) -> str:
  return entry.kernel.rpartition(" (")[0]


def _if_misnamed(entry: entries.Entry) -> object:
  """An old kernel with a generic name may be any of this run's."""
  return "any" if entry.finding or results.is_generic(_name(entry)) else entry


# Its writer took a wrapper's file, or its name too, for the kernel's.
CORRECTIONS = (_name, _if_misnamed)


def _numbers(listed: str) -> list[int]:
  found = []
  for number, times in re.findall(r"(\d+)(?: x(\d+))?", listed):
    found += [int(number)] * int(times or 1)
  return found


def _needing(launch: entries.Entry, need: int, limit: int) -> entries.Entry:
  cause = results.SHARED_MEMORY if need > limit else ""
  return dataclasses.replace(launch, bytes=need, words=cause)


def _type_of(failure: str) -> str:
  start = failure.partition(":")[0]
  reworded = {"overflow": entries.AN_OVERFLOW, "refusal": entries.A_REFUSAL}
  return reworded.get(start, start)
