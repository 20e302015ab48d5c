"""What the user asked for, by flags, by variables or through Bazel."""

import argparse
from collections.abc import Callable, Mapping
import dataclasses
import os
import pathlib
from typing import Any

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import devices

REPORT_VARIABLE = "JAX_SMEM_REPORT"
MOST_DEVICES = 256  # JAX starts threads for each.
_NEED_A_GPU = ("check_only", "strict", "device_count")
_AS_GIVEN = (*_NEED_A_GPU, "allow_gaps", "locked", "update")


@dataclasses.dataclass(frozen=True)
class Settings:
  """What the user has asked of a run. Each flag has a field of its name."""

  device: devices.Device | None = None  # The one to simulate.
  device_name: str = ""  # What the user calls it.
  device_count: int | None = None
  check_only: bool = False
  allow_gaps: bool = False
  strict: bool = False
  report: pathlib.Path | None = None  # Where the record goes.
  writable: tuple[pathlib.Path, ...] = ()  # What a check may write to.
  is_shard: bool = False  # Whether other processes run the rest of the suite.
  locked: bool = False
  update: bool = False

  def __post_init__(self) -> None:
    if not 0 < (self.device_count or 1) <= MOST_DEVICES:
      raise errors.InputError(
          f"A device count of {self.device_count} cannot be simulated. Give at"
          f" most {MOST_DEVICES}.")

  @property
  def gpu(self) -> devices.Device | None:
    return self.device if self.device and self.device.is_gpu else None

  def as_pytest_flags(self) -> list[str]:
    """Returns the flags of a check-only run as this device."""
    flags = [f"--smem-device={self.device_name}", "--smem-check-only"]
    if self.device_count:
      flags.append(f"--smem-device-count={self.device_count}")
    return flags + [f"--smem-writable={path}" for path in self.writable]


def positive_count(word: str) -> int:
  """Reads a flag's value as a positive integer, for argparse."""
  if not word.isdecimal() or int(word) < 1:
    raise argparse.ArgumentTypeError(f"{word!r} is not a count, such as 2")
  return int(word)


def add_common_flags(add: Callable[..., object], prefix: str = "--") -> None:
  add(f"{prefix}device-count", type=positive_count, metavar="N",
      help="simulate this many of the GPU")
  add(f"{prefix}allow-gaps", action="store_true",
      help="pass even if something could not be checked")
  add(f"{prefix}writable", action="append", metavar="PATH",
      help="let the tests write to this file or folder; may be repeated")
  add(f"{prefix}strict", action="store_true",
      help="demand machine code, and fail even on gaps that are accepted")


def add_flags_of_one_run(
    add: Callable[..., object], prefix: str = "--"
) -> None:
  add(f"{prefix}device", metavar="GPU",
      help="run as this GPU would, such as L4 (default: JAX_SMEM_DEVICE)")
  add(f"{prefix}check-only", action="store_true",
      help="check every kernel against that GPU, and run none")
  add_common_flags(add, prefix)
  add(f"{prefix}report", metavar="FILE",
      help="append each skip and shrink to this (default: JAX_SMEM_REPORT)")


def read(flags: Mapping[str, Any], prefix: str = "--") -> Settings:
  """Fills in from the variables what `flags` leave out."""
  name = flags.get("device")
  with errors.reading_input():
    if name is None:
      device = devices.named_by_variable()
      name = os.environ.get(devices.DEVICE_VARIABLE, "")
    else:
      device = devices.get_device(name)
  for field in _NEED_A_GPU:
    if flags.get(field) and not (device and device.is_gpu):
      raise errors.InputError(
          f"{prefix}{field.replace('_', '-')} needs a GPU to simulate. Name"
          f" one, as in {prefix}device=L4.")
  shards = os.environ.get("TEST_TOTAL_SHARDS", "")  # Bazel's.
  given = {field: flags[field] for field in _AS_GIVEN if field in flags}
  return Settings(
      device, name, report=_report(flags.get("report"), bool(device)),
      writable=tuple(map(_writable, flags.get("writable") or ())),
      is_shard=flags.get("is_shard") or shards not in ("", "0", "1"), **given)


def _writable(name: str) -> pathlib.Path:
  if not os.path.exists(os.path.expanduser(name)):
    raise errors.InputError(
        f"The writable path '{name}' does not exist. Make it first, or name the"
        " folder that it is to be made in.")
  return pathlib.Path(name).expanduser().absolute()


def _report(name: str | None, has_device: bool) -> pathlib.Path | None:
  name = name or os.environ.get(REPORT_VARIABLE)
  outputs = os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR")
  # Bazel sets that for every test. Our macro also sets the device's variable,
  # which is empty for a real GPU.
  if outputs and (name or has_device or devices.DEVICE_VARIABLE in os.environ):
    return pathlib.Path(outputs, name or "smem_report.jsonl")
  # A test may change directory.
  return pathlib.Path(name).absolute() if name else None
