"""The files through which each pytest of `check` sends back its results."""

import dataclasses
import importlib.metadata
import pathlib
import pickle
import sys
from typing import Any

from jax_smem_util._src.core import devices
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import plugins

# Its exit statuses for all passed, some failed, no tests and too many warnings.
PYTESTS_ENDS = (0, 1, 5, 6)


@dataclasses.dataclass(frozen=True)
class Progress:
  """How far a pytest has come."""

  test: str = ""  # The one that is running.
  ended: int = 0
  total: int = 0  # It is 0 if that is not known.
  compiled: int = 0  # The kernels that were not in the cache.


def leave(folder: pathlib.Path, value: object) -> None:
  """Stores `value`, in place of any earlier value of its class."""
  (folder / "draft").write_bytes(pickle.dumps(value))
  (folder / "draft").replace(folder / type(value).__name__)


def collect(folder: pathlib.Path, cls: type) -> Any:
  """Returns the value of class `cls` that was left last, or None."""
  file = folder / cls.__name__
  return pickle.loads(file.read_bytes()) if file.exists() else None


def compilers(gpu: devices.Device) -> dict[str, str]:
  """Returns the versions of the compilers that this process has for `gpu`."""
  versions = {}
  for package in ("jax", "jaxlib", "jax_triton", "triton",
                  "nvidia_cutlass_dsl"):
    try:
      versions[package] = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
      if module := sys.modules.get(package):
        versions[package] = module.__version__
  if gpu.platform == "cuda" and not plugins.why_missing(gpu):
    if (ptxas := assembler.find()) and not assembler.why_unusable(gpu):
      versions["ptxas"] = ptxas.version
    if linker := assembler.linker_version():
      versions["nvidia_nvjitlink"] = linker
  return versions
