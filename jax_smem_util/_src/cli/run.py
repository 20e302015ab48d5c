"""Run a test file, or a script, as another GPU would."""

import argparse
import os
import re
import sys

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import settings as settings_lib
from jax_smem_util._src.display import summary
from jax_smem_util._src.gate import verdict
from jax_smem_util._src.runners import script_runner
from jax_smem_util._src.simulation import activation
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import sandbox

_SWITCHES = ("--check-only", "--allow-gaps", "--strict")
_FLAGS = (*_SWITCHES, "--device", "--device-count", "--report", "--writable")


def add_arguments(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  settings_lib.add_flags_of_one_run(add)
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
    if flag.replace("--smem-", "--") in _FLAGS:
      print(f"warning: {flag} comes after {args.file}, so it goes to that file."
            " If it is meant for `run`, put it before the file's name.",
            file=sys.stderr)
  settings = settings_lib.read(vars(args))
  with activation.running(settings, is_script=True) as this:
    if this.gives_placeholders:
      xml = re.findall(r"--xml_output_file[=\0]([^\0]+)",  # absltest's flag.
                       "\0".join(args.arguments))
      sandbox.start(settings.writable, [settings.report, *xml], [args.file],
                    runs.note_refused_write)
    status = script_runner.run(args.file, args.arguments)
    activation.check_device_count(settings)
    if this.is_replaced:  # The file ran pytest.
      return status
    if settings.gpu:
      script_runner.exit_as_python_does()
    if this.is_idle:
      print(f"warning: {args.file} ran no test. If it has tests, end it with"
            " absltest.main(), or run it with pytest.", file=sys.stderr)
    if not settings.gpu:
      return status
    its_verdict = verdict.Verdict(this.suite(status, args.file), settings)
    summary.print_run(its_verdict)
    return its_verdict.status
