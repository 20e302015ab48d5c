"""Finds XLA's GPU plugins. This file imports no JAX."""

import contextlib
import dataclasses
import functools
import importlib
import os
import pathlib
import re
import runpy
import sys

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import devices

# The releases whose plugins were tested. Older ones for ROCm crash.
_RELEASES = {"cuda": ("0.8.0", "0.12.1"), "rocm": ("0.10.2", "0.12.0")}
_CRASHES = (0, 9, 2)  # And so does this release's CUDA plugin.
_PACKAGES = {"cuda": "JAX's cuda12 or cuda13 plugin", "rocm": "jax-rocm7-pjrt"}


@dataclasses.dataclass(frozen=True)
class XlaPlugin:
  platform: str
  path: pathlib.Path
  identity: str  # Tells it from any other build.


def check_known(device: devices.Device) -> None:
  if not (device.arch and device.smem_limit):
    raise errors.MissingPluginError(
        f"There is no compiler for {device.kind}, which is not a GPU of known"
        " architecture and limit. Name one, as in 'L4' or 'sm_89'.")


def get(device: devices.Device) -> XlaPlugin:
  """Returns the plugin for `device`, or raises MissingPluginError."""
  import jaxlib.version  # Late: importing this package must start nothing.

  check_known(device)
  found = _find(device.platform, jaxlib.version.__version__)
  if isinstance(found, str):
    raise errors.MissingPluginError(found)
  return found


def why_missing(device: devices.Device) -> str | None:
  try:
    get(device)
  except errors.MissingPluginError as error:
    return str(error)
  return None


def advice(platform: str, version: str) -> str:
  """Says how to get a plugin for a release of jaxlib, if there is a way."""
  oldest, newest = _RELEASES[platform]
  if sys.platform != "linux":
    return "It is built only for Linux."
  if platform == "rocm" and os.uname().machine != "x86_64":
    return "It is built only for x86-64."
  extra = f"the [{platform}] extra of jax_smem_util"
  if _release(oldest) <= _release(version) <= _release(newest):
    return f"Install {extra}, or {_PACKAGES[platform]} at jaxlib's version."
  tested = f"We have tested those of JAX {oldest} to {newest}"
  if _release(version) < _release(oldest):
    return f"{tested}. Install {extra} with one of those releases."
  return (f"{tested}, which {extra} installs. One for {version} is used too,"
          " if you install it.")


def _release(version: str) -> tuple[int, ...]:
  return tuple(map(int, re.findall(r"\d+", version)[:3]))


@functools.cache
def _find(platform: str, wanted: str) -> XlaPlugin | str:
  """Returns the plugin, or why there is none."""
  oldest = _RELEASES[platform][0]
  if _release(wanted) < _release(oldest):
    return (f"Measuring for {platform} needs JAX {oldest} or later, not"
            f" {wanted}. {advice(platform, wanted)}")
  if _release(wanted) == _CRASHES:
    return (f"The compiler of JAX {wanted} crashes on an overflow instead of"
            " reporting it. Install another release of JAX.")
  found, folders = [], []
  with contextlib.suppress(ImportError):
    folders = list(importlib.import_module("jax_plugins").__path__)
  for folder in folders:
    for path in sorted(pathlib.Path(folder).glob(f"xla_{platform}*/*.so")):
      version = runpy.run_path(f"{path.parent}/version.py")["__version__"]
      name = f"{path.parent.name} {version}"
      if _release(version) == _release(wanted):
        return XlaPlugin(platform, path, f"{name} {path.stat().st_size}")
      found.append(name)
  others = f" (found only {', '.join(found)})" if found else ""
  return (f"XLA's {platform} compiler for jaxlib {wanted} is not installed"
          f"{others}. {advice(platform, wanted)}")
