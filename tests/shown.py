"""Results of runs that never were, for the tables of the judging modules."""

import jax_smem_util as jsu
from jax_smem_util._src.common import settings as settings_lib
from jax_smem_util._src.results import results

L4 = jsu.get_device("L4")
LIMIT = 101376
Kind = results.GapKind


def launch(size, kernel="k", **fields):
  is_over = size and size > fields.get("limit", LIMIT)
  return results.Finding(**{
      "device": L4.kind, "kernel": kernel, "source": "/nowhere/lib.py:7",
      "bytes": size, "device_limit": LIMIT, "limit": LIMIT,
      "cause": results.SHARED_MEMORY if is_over else "",
      "operands": "f16[8]"} | fields)


def shows(*things, **fields):
  """A test's result. A number stands for a launch of that many bytes."""
  result = results.Result(**fields)
  for i, thing in enumerate(things):
    if isinstance(thing, Kind):
      result.gaps.append(results.Gap(thing, f"a.py:{i}"))
    elif isinstance(thing, str):
      result.failure = results.Failure(thing, "it broke")
    elif isinstance(thing, int):
      result.findings.append(launch(thing))
    else:
      result.findings.append(thing)
  return result


def ends_at(finding):
  """The result of a test that a kernel fails."""
  finding = launch(finding) if isinstance(finding, int) else finding
  return shows(finding, failure=results.Failure("ValueError", "", finding))


def suite(tests, **fields):
  """`tests` maps names to results, or is the only test's result."""
  if isinstance(tests, results.Result):
    tests = {"t": tests}
  return results.Suite(L4.kind, tests, **fields)


def settings(**fields):
  return settings_lib.Settings(L4, "L4", **fields)
