"""Lets XLA's ROCm plugin load on a machine with or without ROCm.

The plugin links against ROCm's run-time libraries but compiles without them.
Where ROCm is missing, an empty stand-in takes the place of each.
"""

import collections
import errno
import hashlib
import os
import pathlib
import re
import shlex
import shutil
import subprocess
import tempfile

from jax_smem_util._src.common import errors
from jax_smem_util._src.toolchain import cache

_HIP_ERROR_NO_DEVICE = 100


def library_path(plugin: pathlib.Path) -> str:
  """Returns an LD_LIBRARY_PATH under which `plugin` loads."""
  rocm_lib = pathlib.Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "lib")
  path = os.pathsep.join(
      filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(rocm_lib)]))
  links = _ldd(plugin, path).stdout
  missing = re.findall(r"(\S+) => not found", links)
  if not missing:
    return path
  if re.search(r"libamdhip64\S* => /", links) or any(
      rocm_lib.glob("libamdhip64.so*")):
    raise errors.MissingCompilerError(
        f"ROCm is installed, but XLA's plugin cannot find {', '.join(missing)}."
        " Install them, or add their folder to LD_LIBRARY_PATH.")

  digest = hashlib.sha256(f"{missing} {plugin.stat().st_size}".encode())
  name = f"rocm-{digest.hexdigest()[:16]}"
  folder = cache.writable_folder(name)
  check = _ldd(plugin, os.pathsep.join([path, str(folder)]))
  if check.returncode or re.search("not found|undefined symbol", check.stdout):
    try:
      _build_stand_ins(links, missing, folder)
    except OSError as error:
      raise errors.MissingCompilerError(
          f"Cannot write the stand-ins for ROCm's libraries to {folder}:"
          f" {error.strerror}. Free some space there, or set"
          f" {cache.CACHE_VARIABLE} to another folder.") from None
  return os.pathsep.join([path, str(folder)])


def _ldd(plugin: pathlib.Path, path: str) -> subprocess.CompletedProcess[str]:
  """Lists the plugin's libraries and unresolved symbols, without running it."""
  return subprocess.run(
      [shutil.which("ldd") or "/usr/bin/ldd", "-r", plugin], text=True,
      stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
      env=os.environ | {"LD_LIBRARY_PATH": path, "LC_ALL": "C"})


def _build_stand_ins(
    links: str, libraries: list[str], folder: pathlib.Path
) -> None:
  installed = next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")
  cc = shlex.split(os.environ.get("CC") or installed)
  if not shutil.which(cc[0]):
    raise errors.MissingCompilerError(
        f"Measuring for AMD without ROCm needs a C compiler once, and {cc[0]!r}"
        " was not found. Install gcc or clang, or set CC.")
  symbols = dict(
      re.findall(r"undefined symbol: (\w+)(?:, version (\S+))?", links))
  by_version = collections.defaultdict(list)
  for symbol, version in symbols.items():
    by_version[version].append(symbol)

  with tempfile.TemporaryDirectory(dir=folder) as scratch:
    source, script, built = (
        pathlib.Path(scratch, name) for name in ("s.c", "s.map", "s.so"))
    source.write_text("".join(
        f"int {symbol}(void) {{ return {_HIP_ERROR_NO_DEVICE}; }}\n"
        for symbol in symbols))
    script.write_text("".join(
        f"{version} {{ global: {'; '.join(names)}; }};\n"
        for version, names in by_version.items() if version) or "{ *; };")
    result = subprocess.run(
        [*cc, "-shared", "-fPIC", "-w", source, "-o", built,
         f"-Wl,--version-script={script}"], capture_output=True, text=True)
    if os.strerror(errno.ENOSPC) in result.stderr:
      raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if result.returncode:
      raise errors.MissingCompilerError(
          f"The C compiler {cc[0]!r} could not build the stand-ins for ROCm's"
          f" libraries. Set CC to one that works.\n{result.stderr}")
    for library in libraries:  # Renamed into place, for parallel builders.
      os.replace(shutil.copy(built, f"{scratch}/{library}"), folder / library)
