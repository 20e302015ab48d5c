"""Run a test file, or a script, as another GPU would."""

import argparse
import os
import runpy
import sys
import traceback

from jax_smem_util._src import errors
from jax_smem_util._src.simulation import activation
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import summary
from jax_smem_util._src.simulation import unittest_runner
from jax_smem_util._src.simulation import usages

_FLAGS = ("device", "check-only", "report", "strict", "device-count")
_SWITCHES = ("--check-only", "--strict")


def add_arguments(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  add("--device", help="the GPU to simulate (default: JAX_SMEM_DEVICE)")
  add("--check-only", action="store_true", help="check kernels, and run none")
  add("--strict", action="store_true", help="fail on any gap")
  add("--device-count", type=activation.positive_count, metavar="N",
      help="simulate this many of the GPU")
  add("--report", metavar="FILE", help="the record (default: JAX_SMEM_REPORT)")
  add("file", help="a Python file")
  add("arguments", nargs="*", help="the file's own arguments")


def parse(
    parser: argparse.ArgumentParser, words: list[str]
) -> argparse.Namespace:
  """All that follows the file's name is its own, which argparse would edit."""
  end, is_a_value = len(words), False
  for i, word in enumerate(words):
    if not word.startswith("-") and not is_a_value:
      end = i + 1
      break
    is_a_switch = any(switch.startswith(word) for switch in _SWITCHES)
    is_a_value = word.startswith("--") and "=" not in word and not is_a_switch
  args = parser.parse_args(words[:end])
  args.arguments = words[end:]
  return args


def run(args: argparse.Namespace) -> int:
  if not os.path.isfile(args.file):
    raise errors.InputError(f"{args.file} is not a file.")
  for word in args.arguments:
    # Only a warning, since the file may have a flag of the same name.
    flag = word.partition("=")[0]
    if flag.removeprefix("--").removeprefix("smem-") in _FLAGS and "--" in flag:
      print(f"warning: {flag} comes after {args.file}, so it goes to that file."
            " If it is meant for `run`, put it before the file's name.",
            file=sys.stderr)
  this = runs.Run(args.check_only, args.strict, args.device_count)
  with activation.applied(this, "--", args.device, args.report):
    gpu = runs.gpu()  # The file may clear the variable.
    unittest_runner.follow_tests()
    status = _run_file(args.file, args.arguments, this.outside)
    activation.check_device_count(this)
    if this.is_summed_up:  # The file ran pytest.
      return status
    if not (this.tests or this.outside.result.findings):
      print(f"warning: {args.file} ran no test. If it has tests, end it with"
            " absltest.main(), or run it with pytest.", file=sys.stderr)
    is_complete = bool(this.tests) or not status
    has_failed = unittest_runner.finish(this, gpu, is_complete)
    if gpu and not this.tests:
      print("", *summary.of_script(this, gpu, args.file, status), sep="\n",
            file=sys.stderr)
    if this.lacks_a_verdict:
      return 2
    return status or int(has_failed)


def _run_file(file: str, arguments: list[str], usage: usages.Usage) -> int:
  """Runs `file` as `python file` would, and returns its exit status."""
  sys.argv = [file, *arguments]
  sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
  try:
    runpy.run_path(file, run_name="__main__")
  except SystemExit as stop:
    if isinstance(stop.code, int | None):
      return stop.code or 0
    print(stop.code, file=sys.stderr)
    return 1
  except (Exception, usages.EndlessWait) as error:
    usage.note_failure(error)
    traceback.print_exc()
    return 1
  return 0
