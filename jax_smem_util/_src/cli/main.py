"""Picks the command, and turns bad input into a message."""

import argparse
import io
import sys
import types

from jax_smem_util._src.cli import check
from jax_smem_util._src.cli import devices
from jax_smem_util._src.cli import fit
from jax_smem_util._src.cli import report
from jax_smem_util._src.cli import run
from jax_smem_util._src.common import errors

_COMMANDS: dict[str, types.ModuleType] = {
    "check": check, "fit": fit, "devices": devices, "run": run,
    "report": report}


def main(argv: list[str] | None = None) -> int:
  if isinstance(sys.stdout, io.TextIOWrapper):  # For an ASCII terminal.
    sys.stdout.reconfigure(errors="backslashreplace")
  parser = argparse.ArgumentParser(
      "jax-smem",
      description="GPU kernels against the shared memory of other GPUs.")
  commands = parser.add_subparsers(required=True, metavar="COMMAND")
  for name, module in _COMMANDS.items():
    module.add_arguments(commands.add_parser(
        name, help=module.__doc__, description=module.__doc__))
  words = sys.argv[1:] if argv is None else argv
  if not words or words[0] not in _COMMANDS:
    parser.parse_args(words[:1])  # It prints the help or an error, and exits.
  module = _COMMANDS[words[0]]
  parse = getattr(module, "parse", argparse.ArgumentParser.parse_args)
  args = parse(commands.choices[words[0]], words[1:])
  try:
    return module.run(args)
  except (errors.InputError, errors.MissingCompilerError, OSError) as error:
    print(f"error: {error}", file=sys.stderr)
  except KeyboardInterrupt:
    print("error: interrupted", file=sys.stderr)
  return 2
