"""CuTe DSL, whose compiled host code holds the sizes of each launch."""

from collections.abc import Iterator, Mapping
import dataclasses
import re
from typing import Any

from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.backends import base
from jax_smem_util._src.results import results

TARGET = "cute_dsl"  # Its key among the back ends.
UNREADABLE = ("The launches of this release of nvidia-cutlass-dsl cannot be"
              " read. Those of 4.9.1 can.")
STATIC = ("It takes static shared memory with arch.alloc_smem, which the"
          " compiler does not report. Use SmemAllocator instead.")
_AT_RUN_TIME = "Its shared memory is known only when it runs."

# The lines of LLVM's dialect that fill in a cudaLaunchConfig_t and launch.
_CONSTANT = re.compile(r"(%\w+) = llvm\.mlir\.constant\((-?\d+) : i\d+\)")
_FIELD = re.compile(r"(%\w+) = llvm\.getelementptr %\w+\[0, ([\d, ]+)\] .*"
                    r"<\(array<3 x i32>, array<3 x i32>, i64,")
_STORE = re.compile(r"llvm\.store (%\w+), (%\w+) ")
_KERNEL = re.compile(r"%\w+ = llvm\.mlir\.addressof @kernels_(\S+) ")
_LAUNCH = re.compile(r"%\w+ = llvm\.call @_cudaLaunchKernelEx\(")
_GRID, _BLOCK, _BYTES = "0", "1", "2"  # The numbers of the config's fields.


class CuteDsl(base.Backend):
  """Its kind of call has the launches, as no custom call shows them."""

  def overflow_error(self, finding: results.Finding) -> Exception:
    return RuntimeError(
        f"kernel '{finding.kernel}' launch shared memory exceeds current GPU"
        f" arch allowed. Allocated: {finding.bytes} bytes. Max:"
        f" {finding.limit} bytes.")


def completed(
    traced: Mapping[str, launches.Launch], host_code: str
) -> list[launches.Launch]:
  """Adds the sizes in `host_code` to the launches that were traced.

  Args:
    traced: What is known of each launch so far, by its kernel's symbol.
    host_code: The compiled module, as text.

  Returns:
    Each launch that either of them has. One whose bytes are not a constant of
    the host code is marked as unsized.
  """
  found, unseen = [], dict(traced)
  for symbol, config in _configs(host_code):
    unseen.pop(symbol, None)
    launch = traced.get(symbol) or launches.Launch(
        symbol, None, unsized=UNREADABLE)
    why = _AT_RUN_TIME if _BYTES in config else UNREADABLE
    size = config.get(_BYTES)
    found.append(dataclasses.replace(
        launch, bytes=size, grid=_sizes(config, _GRID),
        block=_sizes(config, _BLOCK),
        unsized=why if size is None else launch.unsized))
  return found + [dataclasses.replace(launch, unsized=UNREADABLE)
                  for launch in unseen.values()]


def _sizes(config: Mapping[str, int | None], field: str) -> Any:
  """A size that is not a constant counts as 1, which breaks no limit."""
  sizes = (config.get(f"{field}, {axis}") for axis in range(3))
  return tuple(1 if size is None else size for size in sizes)


def _configs(host_code: str) -> Iterator[tuple[str, dict[str, int | None]]]:
  """Yields each launch's symbol, and the constant or None in each field."""
  for function in host_code.split("llvm.func "):
    constants: dict[str, int] = {}
    fields: dict[str, str] = {}
    config: dict[str, int | None] = {}
    symbol = ""
    for line in map(str.strip, function.splitlines()):
      if match := _CONSTANT.match(line):
        constants[match[1]] = int(match[2])
      elif match := _FIELD.match(line):
        fields[match[1]] = match[2]
      elif (match := _STORE.match(line)) and match[2] in fields:
        config[fields[match[2]]] = constants.get(match[1])
      elif match := _KERNEL.match(line):
        symbol = match[1]
      elif _LAUNCH.match(line):
        yield symbol, config
        symbol, config = "", {}
