"""Ends a simulated run: says what it did, and writes its kernel list."""

import collections
import os
from typing import Any

from jax_smem_util._src.core import devices
from jax_smem_util._src.records import kernel_list
from jax_smem_util._src.records import text
from jax_smem_util._src.simulation import activation
from jax_smem_util._src.simulation import ledger

_SHOWN = 5
_count = ledger.count


def finish(
    run: ledger.Run, device: devices.Device, is_shard: bool = False
) -> tuple[list[str], bool]:
  """Returns the summary's lines, and whether the run must count as failed."""
  usages = {ledger.OUTSIDE: run.outside.as_json()} | run.tests
  if file := kernel_list.path(run.kernel_file):
    kernel_list.update(file, device.kind, {
        test: [kernel_list.Kernel(*row[:-1]) for row in usage["kernels"]]
        for test, usage in usages.items()})

  users = collections.defaultdict(list)
  for test, usage in sorted(usages.items()):
    for *kernel, limit in usage["kernels"]:
      users[kernel_list.Kernel(*kernel)._replace(limit=limit)].append(test)
  ranked = sorted(users, key=lambda k: (-k.bytes / max(k.limit, 1), k))
  over = [kernel for kernel in ranked if kernel.bytes > kernel.limit]
  with_kernel = sum(bool(usage["kernels"]) for usage in run.tests.values())

  def rows(kernels: list[kernel_list.Kernel]) -> list[str]:
    return [f"{k.bytes} of {k.limit} B ({k.bytes / max(k.limit, 1):.0%})"
            f"{'' if k.device == device.kind else f' on {k.device}'}:"
            f" {k.kernel} ({k.source}) in {_some(users[k])}" for k in kernels]

  def tests_by(field: str) -> list[Any]:
    return [(test, usage[field]) for test, usage in sorted(usages.items())
            if usage[field]]

  not_run, stopped = tests_by("not_run"), tests_by("stopped_early")
  mode = "Checked" if run.check_only else "Ran"
  lines = [
      f"{mode} as {device.kind}: {_count(len(users), 'kernel')} checked,"
      f" {_count(len(over), 'overflow')}.",
      f"{_count(len(run.tests), 'test')}: {with_kernel} with a kernel,"
      f" {len(run.tests) - with_kernel} without;"
      f" {len(not_run)} could not be run."]
  lines += _section("Overflows", rows(over), 4 * _SHOWN)
  lines += _section("Closest to the limit", rows(ranked[len(over):][:_SHOWN]))
  lines += _section("Could not be run", [": ".join(row) for row in not_run])
  lines += _section(
      "Stopped early by a placeholder, so later kernels went unchecked",
      [test for test, _ in stopped])
  lines += _section("Not checked", [
      f"{test}: {why}" for test, whys in tests_by("unchecked") for why in whys])
  if cause := activation.why_unchecked(device):
    lines.append(f"Kernels went unchecked. {cause}")
  if not users:
    lines.append("WARNING: NO KERNEL WAS CHECKED. This run says nothing about"
                 f" shared memory on {device.kind}.")
  is_shard |= os.environ.get("TEST_TOTAL_SHARDS", "") not in ("", "0", "1")
  failed = run.check_only and not users and not is_shard
  return [text.plain(line) for line in lines], failed


def _some(tests: list[str]) -> str:
  return tests[0] + (f" and {len(tests) - 1} more" if tests[1:] else "")


def _section(title: str, rows: list[str], most: int = _SHOWN) -> list[str]:
  rest = [f"and {len(rows) - most} more"] if rows[most:] else []
  return [f"{title}:", *(f"  {r}" for r in rows[:most] + rest)] if rows else []
