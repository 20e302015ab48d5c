"""Finds XLA's GPU plugins. This file imports no JAX."""

import contextlib
import dataclasses
import functools
import importlib
import pathlib
import re
import runpy

from jax_smem_util._src import errors
from jax_smem_util._src.core import devices

# Older ROCm plugins, and this one CUDA plugin, crash on an overflow.
_OLDEST = {"cuda": (0, 8, 0), "rocm": (0, 10, 2)}
_CRASHES = (0, 9, 2)
_NEWEST_ROCM = (0, 12, 0)  # No plugin is published for 0.12.1.


@dataclasses.dataclass(frozen=True)
class Plugin:
  platform: str
  path: pathlib.Path
  identity: str  # Tells it from any other build.


def get(device: devices.Device) -> Plugin:
  """Returns the plugin for `device`, or raises MissingCompilerError."""
  import jaxlib.version  # Late: importing this package must start nothing.

  if not (device.arch and device.smem_limit):
    raise errors.MissingCompilerError(
        f"There is no compiler for {device.kind}, which is not a GPU of known"
        " architecture and limit. Name one, as in 'L4' or 'sm_89'.")
  return _find(device.platform, jaxlib.version.__version__)


def why_missing(device: devices.Device) -> str | None:
  """Says why kernels cannot be checked for `device`, if they cannot."""
  try:
    if device.is_gpu:
      get(device)
  except errors.MissingCompilerError as error:
    return str(error)
  return None


def _release(version: str) -> tuple[int, ...]:
  return tuple(map(int, re.findall(r"\d+", version)[:3]))


@functools.cache
def _find(platform: str, wanted: str) -> Plugin:
  advice = f"Install the [{platform}] extra of jax_smem_util"
  if platform == "cuda":
    advice += ", or JAX's cuda12 or cuda13 plugin at jaxlib's version."
  elif _OLDEST["rocm"] <= _release(wanted) <= _NEWEST_ROCM:
    advice += ", or jax-rocm7-pjrt at jaxlib's version."
  else:
    advice += " with JAX 0.10.2 to 0.12.0, for which AMD publishes a plugin."
  if _release(wanted) < _OLDEST[platform]:
    oldest = ".".join(map(str, _OLDEST[platform]))
    raise errors.MissingCompilerError(
        f"Measuring for {platform} needs JAX {oldest} or later, not {wanted}."
        f" {advice}")
  if _release(wanted) == _CRASHES:
    raise errors.MissingCompilerError(
        f"The compiler of JAX {wanted} crashes on an overflow instead of"
        " reporting it. Install another release of JAX.")
  found, folders = [], []
  with contextlib.suppress(ImportError):
    folders = list(importlib.import_module("jax_plugins").__path__)
  for folder in folders:
    for path in sorted(pathlib.Path(folder).glob(f"xla_{platform}*/*.so")):
      version = runpy.run_path(f"{path.parent}/version.py")["__version__"]
      name = f"{path.parent.name} {version}"
      if _release(version) == _release(wanted):
        return Plugin(platform, path, f"{name} {path.stat().st_size}")
      found.append(name)
  others = f" (found only {', '.join(found)})" if found else ""
  raise errors.MissingCompilerError(
      f"XLA's {platform} compiler for jaxlib {wanted} is not installed{others}."
      f" {advice}")
