"""Check a pytest suite for several GPUs, against a baseline if there is one."""

import argparse
import dataclasses
import importlib.util
import pathlib
import shlex
import shutil
import sys

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import settings as settings_lib
from jax_smem_util._src.common import text
from jax_smem_util._src.display import gate
from jax_smem_util._src.display import pages
from jax_smem_util._src.display import sections
from jax_smem_util._src.display import summary
from jax_smem_util._src.gate import baselines
from jax_smem_util._src.gate import changes
from jax_smem_util._src.gate import entries
from jax_smem_util._src.gate import verdict
from jax_smem_util._src.results import paths
from jax_smem_util._src.results import results
from jax_smem_util._src.runners import fleet

_SHOWN, _SHOWN_IN_AN_UPDATE = 20, 100  # The items of a list.
_BREAKDOWNS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  add("--device", action="append", metavar="GPU",
      help="a GPU; may be repeated (default: those of the baseline)")
  settings_lib.add_common_flags(add)
  add("--baseline", type=pathlib.Path, metavar="FILE",
      help="hold each test against its lines in this file")
  add("--update", action="store_true",
      help="accept the present state, and write it to the baseline")
  add("--locked", action="store_true",
      help="also fail on other bytes, and on a new or unselected test")
  add("--jobs", type=settings_lib.positive_count, metavar="N",
      help="GPUs to check at once (default: what this machine can hold)")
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
    suites = fleet.run(jobs, args.arguments, args.jobs or fleet.default_jobs())
  except fleet.Interrupted as where:
    print(text.plain(f"NO VERDICT: interrupted. {where}."), file=sys.stderr)
    return 2

  verdicts = [
      verdict.Verdict(
          suite, settings, _compare(suite, settings, args.baseline, old),
          _runs_elsewhere(suite, suites, old))
      for suite, settings in zip(suites, jobs)]
  status, headline = verdict.status(verdicts), summary.last_line(verdicts)
  if args.update and status:
    headline += " The baseline was not changed."
  elif args.update:
    _update(args.baseline, verdicts)
    kinds = ", ".join(suite.device for suite in suites)
    headline = (f"Wrote {args.baseline} for {kinds}"
                f"{summary.rests_on(verdicts)}.{summary.idle_gpus(verdicts)}")

  # What a baseline accepts is not listed again, so a comparison has no table.
  is_compared = args.baseline and not args.update
  most = _SHOWN_IN_AN_UPDATE if args.update else _SHOWN
  listed = pages.merged(
      {judged.suite.device: gate.of_gpu(judged) for judged in verdicts}, most)
  breakdowns = pages.merged(
      {judged.suite.device: gate.breakdowns(judged) for judged in verdicts},
      most)
  coverage = sections.coverage(suite for suite in suites if not suite.trouble)
  page = pages.Page(
      headline, _advice(args, verdicts, old),
      listed + breakdowns[:_BREAKDOWNS],
      [] if is_compared else pages.kernels_by_gpus(suites),
      coverage + gate.accepted(verdicts))
  print(page.as_markdown() if args.markdown else page.as_text())
  return status


def _runs_elsewhere(
    suite: results.Suite, suites: list[results.Suite], old: baselines.States
) -> bool:
  """Whether another GPU shows that the suite has kernels.

  A baseline shows that only for a GPU that has never launched any. For one that
  has, the tests with kernels must have been left out, as by a mistyped `-k`.
  """
  if any(other.tests_by_finding for other in suites):
    return True
  launching = {device for device, state in old.items() if state.has_launches}
  has_tests = bool(suite.tests.keys() - {results.OUTSIDE})
  return has_tests and bool(launching) and suite.device not in launching


def _compare(
    suite: results.Suite, settings: settings_lib.Settings,
    file: pathlib.Path | None, old: baselines.States,
) -> changes.Comparison | None:
  if file is None or suite.trouble:
    return None
  assert settings.gpu
  state = old.get(suite.device) or entries.State(settings.gpu.known_limit())
  root = pathlib.Path(suite.root).absolute()
  if not suite.root and file.resolve().parent in root.parents:
    root = file.resolve().parent
  return changes.compare(state, suite, root, settings.allow_gaps)


def _read_baseline(args: argparse.Namespace) -> baselines.States:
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
  return baselines.read(args.baseline, args.update)


def _update(file: pathlib.Path, verdicts: list[verdict.Verdict]) -> None:
  with paths.locked(file):  # Another GPU's job may have written to it since.
    states = baselines.read(file, is_for_update=True) if file.exists() else {}
    for judged in verdicts:
      assert judged.settings.gpu and judged.comparison
      states[judged.suite.device] = entries.State(
          judged.settings.gpu.known_limit(), judged.settings.device_count,
          judged.suite.compilers, judged.comparison.updated,
          judged.comparison.old.from_format if judged.left_out else None)
    baselines.write(file, states)


def _jobs(
    args: argparse.Namespace, old: baselines.States
) -> list[settings_lib.Settings]:
  if not importlib.util.find_spec("pytest"):
    raise errors.InputError("check runs the suite with pytest. Install pytest.")
  if not (args.device or old):
    raise errors.InputError(
        "Name the GPUs to check, as in --device H100 --device L4.")
  jobs = {}
  for name in args.device or old:
    settings = settings_lib.read(vars(args) | {"device": name})
    if not (gpu := settings.gpu):
      raise errors.InputError(f"{name} is no GPU. Name one, such as L4.")
    if args.baseline and not args.update and gpu.kind not in old:
      raise errors.InputError(
          f"The baseline {args.baseline} has no entry for {gpu.kind}, only for:"
          f" {', '.join(old) or 'nothing'}. To add it, run:\n "
          f" {_update_command(args)}")
    count = old[gpu.kind].device_count if gpu.kind in old else None
    jobs[gpu.kind] = dataclasses.replace(
        settings, check_only=True, is_shard=False,
        device_count=args.device_count or count)
  return list(jobs.values())


def _program() -> list[str]:
  """Returns this command as the user types it."""
  if sys.argv[0] == shutil.which("jax-smem"):
    return ["jax-smem"]
  return [sys.orig_argv[0], "-m", "jax_smem_util"]


def _update_command(args: argparse.Namespace) -> str:
  words = [*_program(), "check"]
  for name in args.device or ():
    words += ["--device", name]
  if args.device_count:
    words += ["--device-count", str(args.device_count)]
  for path in args.writable or ():
    words += ["--writable", path]
  if args.jobs:
    words += ["--jobs", str(args.jobs)]
  words += ["--baseline", str(args.baseline or "smem_baseline.json")]
  words.append("--update")
  if args.arguments:
    words += ["--", *args.arguments]
  return shlex.join(words)


def _advice(
    args: argparse.Namespace, verdicts: list[verdict.Verdict],
    old: baselines.States,
) -> list[pages.Advice]:
  advice = []
  if left_out := sorted(
      old.keys() - {judged.suite.device for judged in verdicts}):
    advice.append(pages.Advice(
        f"In the baseline, but left out of this run: {', '.join(left_out)}."))
  if args.update or verdict.status(verdicts) != 1:
    return advice
  for judged in verdicts:
    has_new_error = any(entry.fails not in ("", entries.AN_OVERFLOW)
                        for one in judged.differences for entry in one.added)
    if has_new_error or any(not failure.finding
                            for failure in judged.failures.values()):
      command = [sys.orig_argv[0], "-m", "pytest",
                 *judged.settings.as_pytest_flags(), *args.arguments]
      advice.append(pages.Advice(
          "To see the failures in full, run:", shlex.join(command)))
      break
  overflowing = [judged.settings.device_name for judged in verdicts
                 if judged.status == 1 and judged.new_overflows]
  if overflowing:
    gpus = [word for name in overflowing for word in ("--device", name)]
    advice.append(pages.Advice(
        "To find blocks that fit, give this the function that has the kernel:",
        f"{shlex.join(_program())} fit MODULE:FUNCTION ARGUMENTS"
        f" {shlex.join(gpus)}"))
  has_gap = any(
      judged.gaps or (judged.comparison and judged.comparison.with_new_gaps)
      for judged in verdicts)
  if has_gap and not args.strict:
    advice.append(pages.Advice(sections.WAYS_PAST_A_GAP))
  if any(judged.differences or judged.failures
         or (judged.gaps and not args.strict) for judged in verdicts):
    advice.append(pages.Advice(
        "To accept the present state, run:", _update_command(args)))
  return advice
