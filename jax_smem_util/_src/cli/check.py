"""Check a pytest suite for several GPUs, against a baseline if there is one."""

import argparse
import importlib.util
import pathlib
import shlex
import sys

from jax_smem_util._src import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.gate import baselines
from jax_smem_util._src.gate import fleet
from jax_smem_util._src.gate import pages
from jax_smem_util._src.gate import verdict
from jax_smem_util._src.records import caveats
from jax_smem_util._src.records import judgement
from jax_smem_util._src.records import paths
from jax_smem_util._src.records import text
from jax_smem_util._src.simulation import activation

States = dict[str, baselines.State]


def add_arguments(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  add("--device", action="append", metavar="GPU",
      help="a GPU; may be repeated (default: those of the baseline)")
  add("--device-count", type=activation.positive_count, metavar="N",
      help="simulate this many of each GPU (default: as in the baseline)")
  add("--baseline", type=pathlib.Path, metavar="FILE",
      help="fail only on what is worse than in this file")
  add("--update", action="store_true",
      help="accept the present state, and write it to the baseline")
  add("--locked", action="store_true",
      help="fail if anything but a name differs from the baseline")
  add("--max-growth", type=text.percent, default=50, metavar="PERCENT",
      help="how far a need may grow past the baseline's (default: 50)")
  add("--strict", action="store_true", help="fail on any gap")
  add("--jobs", type=activation.positive_count, metavar="N",
      help="processes to run at once (default: what this machine can hold)")
  add("--markdown", action="store_true", help="print Markdown")
  add("arguments", nargs="*", metavar="-- PYTEST_ARGUMENTS")


def parse(
    parser: argparse.ArgumentParser, words: list[str]
) -> argparse.Namespace:
  """All that follows the first `--` is pytest's, which argparse would edit."""
  end = words.index("--") if "--" in words else len(words)
  args = parser.parse_args(words[:end])
  args.arguments += words[end + 1:]
  return args


def run(args: argparse.Namespace) -> int:
  old = _read_baseline(args)
  jobs = _jobs(args, old)
  try:
    fleet.run(jobs, args.arguments, args.jobs or fleet.default_jobs())
  except fleet.Interrupted as where:
    print(text.plain(f"NO VERDICT: interrupted. {where}."), file=sys.stderr)
    return 2

  # With no kernel at all there is nothing to accept, and nothing to pass.
  is_compared = args.baseline and not args.update
  is_empty = not any(job.trouble or _has_kernels(job) for job in jobs)
  if is_empty and not is_compared:
    for job in jobs:
      assert job.suite
      lines = ["no test reached a kernel, on any GPU",
               *judgement.coverage([job.suite]),
               *verdict.failures(job.suite)[:3]]
      job.suite, job.trouble = None, "\n".join(lines)
  has_verdict = all(job.suite for job in jobs)
  is_updated = args.update and has_verdict
  if is_updated:
    _update(args.baseline, jobs)
  verdicts = [
      verdict.of_job(job, old.get(job.gpu.kind), max_growth=args.max_growth,
                     strict=args.strict, is_update=is_updated,
                     is_locked=args.locked) for job in jobs]

  failing = [job for job, each in zip(jobs, verdicts) if each.fails]
  page = pages.Page(
      _headline(args, jobs, failing), _advice(args, jobs, verdicts, old),
      pages.merged({job.gpu.kind: each.sections
                    for job, each in zip(jobs, verdicts)}),
      pages.kernels_by_gpus(jobs),
      judgement.coverage([job.suite for job in jobs if job.suite]))
  print(page.as_markdown() if args.markdown else page.as_text())
  if not has_verdict:
    return 2
  return 1 if failing else 0


def _has_kernels(job: fleet.Job) -> bool:
  return job.suite is not None and bool(job.suite.users)


def _read_baseline(args: argparse.Namespace) -> States:
  if args.locked and args.update:
    raise errors.InputError(
        "--locked holds the baseline as it is. To --update it, leave that out.")
  if args.baseline is None:
    if args.locked:
      raise errors.InputError("--locked needs --baseline FILE, to hold to.")
    if args.update:
      raise errors.InputError("--update needs --baseline FILE, to write to.")
    return {}
  if args.update and not args.baseline.exists():
    if not args.baseline.parent.is_dir():
      raise errors.InputError(
          f"There is no folder {args.baseline.parent} to write the"
          " baseline in.")
    return {}
  return baselines.read(args.baseline)


def _update(file: pathlib.Path, jobs: list[fleet.Job]) -> None:
  with paths.locked(file):  # Another GPU's job may have written to it since.
    states = baselines.read(file) if file.exists() else {}
    states |= {job.gpu.kind: verdict.state_of(job) for job in jobs}
    baselines.write(file, states)


def _jobs(args: argparse.Namespace, old: States) -> list[fleet.Job]:
  if not importlib.util.find_spec("pytest"):
    raise errors.InputError("check runs the suite with pytest. Install pytest.")
  if not (args.device or old):
    raise errors.InputError(
        "Name the GPUs to check, as in --device H100 --device L4.")
  jobs = {}
  for name in args.device or old:
    with errors.reading_input():
      gpu = devices.get_device(name)
      gpu.known_limit()
    if args.baseline and not args.update and gpu.kind not in old:
      raise errors.InputError(
          f"The baseline {args.baseline} has no entry for {gpu.kind}, only for:"
          f" {', '.join(old) or 'nothing'}. To add it, run:\n "
          f" {_update_command(args)}")
    count = old[gpu.kind].device_count if gpu.kind in old else None
    jobs[gpu.kind] = fleet.Job(gpu, name, args.device_count or count)
  return list(jobs.values())


def _update_command(args: argparse.Namespace) -> str:
  words = ["python", "-m", "jax_smem_util", "check"]
  for name in args.device or ():
    words += ["--device", name]
  if args.device_count:
    words += ["--device-count", str(args.device_count)]
  if args.jobs:
    words += ["--jobs", str(args.jobs)]
  words += ["--baseline", str(args.baseline or "smem_baseline.json")]
  words.append("--update")
  if args.arguments:
    words += ["--", *args.arguments]
  return shlex.join(words)


def _kinds(jobs: list[fleet.Job]) -> str:
  return ", ".join(job.gpu.kind for job in jobs)


def _headline(
    args: argparse.Namespace, jobs: list[fleet.Job], failing: list[fleet.Job]
) -> str:
  if troubled := [job for job in jobs if not job.suite]:
    unwritten = " The baseline was not changed." if args.update else ""
    return f"NO VERDICT on {_kinds(troubled)}.{unwritten}"
  if failing:
    return f"FAILED on {_kinds(failing)}."
  if args.update:
    return f"Wrote {args.baseline} for {_kinds(jobs)}."
  if args.locked:
    return f"PASSED: the same as the baseline on {_kinds(jobs)}."
  if args.baseline:
    return f"PASSED: no worse than the baseline on {_kinds(jobs)}."
  return f"PASSED on {_kinds(jobs)}."


def _advice(
    args: argparse.Namespace, jobs: list[fleet.Job],
    verdicts: list[verdict.Verdict], old: States,
) -> list[pages.Advice]:
  advice = []
  suites = [job.suite for job in jobs if job.suite]
  if gaps := set().union(*map(judgement.gaps, suites)):
    advice.append(pages.Advice(
        f"Not all was checked: {text.count(len(gaps), 'gap')}, as listed."
        " --strict fails on any gap."))
  if left_out := sorted(old.keys() - {job.gpu.kind for job in jobs}):
    advice.append(pages.Advice(
        f"In the baseline, but left out of this run: {', '.join(left_out)}."))

  failing = [job for job, each in zip(jobs, verdicts) if each.fails]
  has_failures = False
  for job in failing:
    if job.suite and any(result.failure for result in job.suite.tests.values()):
      has_failures = True
      command = shlex.join(["pytest", *job.flags(), *args.arguments])
      advice.append(pages.Advice("To see the failures in full, run:", command))
      break
  if any(finding.is_overflow for job in failing if job.suite
         for finding in job.suite.users):
    advice.append(pages.Advice(caveats.SEE_FIT))

  if len(suites) < len(jobs):
    return advice
  command = _update_command(args)
  is_stale = any(each.is_stale for each in verdicts)
  if any(each.is_worse for each in verdicts) or has_failures and not old:
    advice.append(pages.Advice("To accept the present state, run:", command))
  elif is_stale:
    advice.append(pages.Advice(
        "The baseline is stale, though nothing is worse. To update it, run:",
        command))
  return advice
