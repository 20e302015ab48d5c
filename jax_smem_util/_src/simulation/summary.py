"""Ends a simulated run: says what it did, and writes its files."""

from collections.abc import Sequence
import dataclasses
import importlib.metadata
import itertools
import sys

from jax_smem_util._src.core import devices
from jax_smem_util._src.records import caveats
from jax_smem_util._src.records import judgement
from jax_smem_util._src.records import results
from jax_smem_util._src.records import text
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import plugins

_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class Summary:
  lines: list[str]
  fails_the_run: bool


def finish(
    run: runs.Run, gpu: devices.Device,
    *, is_shard: bool, is_complete: bool,
) -> Summary:
  suite = run.suite(gpu)
  needs_a_kernel = (run.check_only or run.strict) and not is_shard
  sections = judgement.sections(
      suite, strict=run.strict, needs_a_kernel=needs_a_kernel)
  lines = _describe(suite, run)
  for each in sections:
    most = len(each.items) if each.is_cause else _SHOWN
    lines += _section(each.title, each.items, most)
  lines += [f"A compiler is missing. {why}" for why in suite.missing_plugins]
  fails = any(section.is_cause for section in sections)
  if run.strict and judgement.gaps(suite):
    lines.append("WARNING: The gaps fail this strict run.")
  if run.lacks_a_verdict:
    lines.append("WARNING: NO VERDICT, as a compiler is missing.")
    fails = True
  if run.results_file and is_complete:
    suite.compilers = _compilers(gpu)
    suite.write(run.results_file)
  return Summary([text.plain(line) for line in lines], fails)


def of_script(
    run: runs.Run, gpu: devices.Device, file: str, status: int
) -> list[str]:
  """Returns the last lines for a `file` with no tests, given how it exited."""
  suite = run.suite(gpu)
  reached = f"{text.count(len(suite.users), 'kernel')} that {file} reached"
  if refused := [each.label for each in suite.users if each.cause]:
    verdict = f"WOULD NOT LAUNCH on {gpu.kind}: {text.some(refused)}."
  elif status or not suite.users:
    why = f"{file} failed" if status else "no kernel was checked"
    verdict = f"NO VERDICT on {gpu.kind}: {why}."
  elif len(judgement.gaps(suite)) > len(suite.unassembled):
    verdict = (f"NO VERDICT on {gpu.kind}: no fault in the {reached}, but"
               " something else was not checked, as listed.")
  else:
    what = "Instructions and device memory were"
    if not suite.unassembled:
      what = "Device memory was"
    verdict = f"FITS {gpu.kind}: the {reached}. {what} not checked."
  lines = [caveats.ZEROS] if run.outside.has_read else []
  return [*lines, text.plain(verdict)]


def _compilers(gpu: devices.Device) -> dict[str, str]:
  versions = {}
  for package in ("jax", "jaxlib", "jax_triton", "triton"):
    try:
      versions[package] = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
      if module := sys.modules.get(package):
        versions[package] = module.__version__
  if gpu.platform == "cuda" and not plugins.why_missing(gpu):
    if ptxas := assembler.find():
      versions["ptxas"] = ptxas.version
  return versions


def _describe(suite: results.Suite, run: runs.Run) -> list[str]:
  users = suite.users
  overflows = [each for each in users if each.is_overflow]
  refused = [each for each in users if each.is_refused]
  fitting = [each for each in users if not each.cause]

  def tally(findings: list[results.Finding], noun: str) -> str:
    handled = sum(suite.is_handled(users[each]) for each in findings)
    if findings and handled == len(findings):
      return text.count(handled, f"handled {noun}")
    said = text.count(len(findings), noun)
    return f"{said} ({handled} handled)" if handled else said

  def section(title: str, findings: list[results.Finding]) -> list[str]:
    findings = sorted(findings, key=lambda each: suite.is_handled(users[each]))
    rows = [_row(each, users[each], suite) for each in findings]
    # One breakdown for each kernel is enough: that of its worst case.
    worst = {each.label: each for each in reversed(findings)}
    details = [each.breakdown if worst[each.label] is each else ()
               for each in findings]
    return _section(title, rows, 4 * _SHOWN, details)

  counts = [f"{text.count(len(users), 'kernel')} checked",
            tally(overflows, "overflow")]
  if refused:
    counts.append(tally(refused, "other refusal"))
  mode = "Checked" if run.check_only else "Ran"
  lines = [f"{mode} as {suite.device}: {', '.join(counts)}."]
  if run.tests or not users:
    lines += judgement.coverage([suite])
  lines += section("Overflows", overflows)
  if not all(suite.is_handled(users[each]) for each in overflows):
    lines.append(f"  {caveats.SEE_FIT}")
  lines += section("Refused", refused)
  lines += _section("Closest to the limit", [
      _row(each, users[each], suite) for each in fitting[:_SHOWN]])
  lines += _section("Heavy spills, which are likely to be slow", [
      f"{each.spilled_bytes} B a thread: {each.label} in {text.some(tests)}"
      for each, tests in users.items() if each.spills_heavily])
  lines += _section("Configurations that the autotuner loses", [
      caveats.lost(each.label, each.device, each.lost, each.configurations)
      for each in fitting if each.lost])
  return lines


def _row(
    finding: results.Finding, tests: list[str], suite: results.Suite
) -> str:
  where = f"in {text.some(tests)}"
  if finding.cause and suite.is_handled(tests):
    where += " [handled]"
  if finding.is_refused:
    return f"{text.shortened(finding.reason)} ({where})"
  size = f"{finding.bytes} of {finding.limit} B ({finding.fullness:.0%})"
  if finding.device != suite.device:
    size += f" on {finding.device}"
  row = f"{size}: {finding.label} {where}"
  if finding.is_overflow and finding.description:
    return f"{row}; {finding.description}"
  return row


def _section(
    title: str, rows: list[str], most: int = _SHOWN,
    details: Sequence[Sequence[str]] = (),
) -> list[str]:
  if not rows:
    return []
  lines = [f"{title}:"]
  for row, below in itertools.zip_longest(rows[:most], details[:most]):
    lines.append(f"  {' '.join(row.splitlines())}")
    lines += [f"    {line}" for line in below or ()]
  if len(rows) > most:
    lines.append(f"  and {len(rows) - most} more")
  return lines
