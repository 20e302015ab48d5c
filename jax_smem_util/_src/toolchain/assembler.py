"""Finds and runs the assemblers, which know what instructions a GPU has."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import os
import pathlib
import re
import shlex
import shutil
import subprocess
import sys
import tempfile

from jax_smem_util._src.common import processes
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import refusals
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.toolchain import cache
from jax_smem_util._src.toolchain import triton_amd

# Complaints about what is installed, and not about a kernel.
_ABOUT_THE_TOOLCHAIN = re.compile(
    r"Unsupported \.version|(?i:can't find libdevice|libdevice not found)"
    r"|No PTX compilation provider|Couldn't find a suitable version of"
    r"|NVSHMEM|Failed to materialize symbols")
_LINES_AT_EACH_END = 4


@dataclasses.dataclass(frozen=True)
class Assembler:
  path: pathlib.Path
  version: str

  @property
  def identity(self) -> str:
    """A string that differs from one build of the assembler to another."""
    return f"{self.version} {self.path.stat().st_size} {linker_version()}"

  @functools.cached_property
  def archs(self) -> frozenset[str]:
    return frozenset(re.findall(r"'(sm_\d+)[af]?'", _ask(self.path, "--help")))

  @functools.cached_property
  def ptx_version(self) -> int:
    """The version that JAX would lower for. It is 92 for PTX 9.2.

    Some releases assemble through nvJitLink, so JAX itself is asked.
    """
    import jaxlib.version  # Late: importing this package must start nothing.

    key = f"PTX of {self.identity} in {jaxlib.version.__version__}"
    if not (answer := cache.load(key)):
      answer = subprocess.run(
          [sys.executable, "-P", "-c", internals.PRINT_PTX_VERSION],
          env=os.environ | self.variables() | processes.python_path(),
          capture_output=True).stdout.strip()
      if not answer.isdigit():
        return self._own_ptx_version()
      cache.store(key, answer)
    return int(answer)

  def _own_ptx_version(self) -> int:
    """ptxas names its version when it meets a newer one."""
    words = _run([self.path], ".version 99.9\n.target sm_90", 60).stderr
    match = re.search(r"current version is '(\d+)\.(\d)'", words)
    return int(match[1] + match[2]) if match else 0

  def variables(self) -> dict[str, str]:
    """Returns the environment in which XLA and Mosaic GPU use this ptxas."""
    folders = [str(self.path.parent), os.environ.get("PATH", os.defpath)]
    variables = {"PATH": os.pathsep.join(folders)}
    root = self.path.parent.parent
    if (root / "nvvm").is_dir():  # A whole toolkit, and no mere link to one.
      variables["MOSAIC_GPU_CUDA_ROOT"] = str(root)
      variables["XLA_FLAGS"] = (f'--xla_gpu_cuda_data_dir="{root}" '
                                + os.environ.get("XLA_FLAGS", ""))
    return variables

  def assemble(self, ptx: str, arch: str, timeout: float) -> tuple[str, str]:
    """Returns what ptxas has against `ptx`, or "", and all that it said."""
    flags = os.environ.get("JAX_TRITON_PTXAS_EXTRA_FLAGS", "").split()
    result = _run([self.path, f"-arch={arch}", "-v", *flags], ptx, timeout)
    if result.returncode:
      complaint = re.sub(r"(?m)^(ptxas info| ).*", "", result.stderr).strip()
      return complaint or f"ptxas exited with {result.returncode}", ""
    return "", result.stderr


def assemble_for_amd(request: str, timeout: float) -> tuple[str, str]:
  """Returns what Triton's assembler has against a kernel, and the assembly."""
  result = _run([sys.executable, "-P", triton_amd.__file__], request, timeout)
  # LLVM prints some errors, and then goes on as if all were well.
  errors = re.findall(r"error: (.*(?:\n[ \t].*)?)", result.stderr)
  if result.returncode and not errors:
    raise refusals.NoVerdictError(
        f"Triton's assembler for AMD failed\n{tidy(result.stderr)}")
  return "\n".join(errors), result.stdout


def _run(
    command: list[str | pathlib.Path], source: str, timeout: float
) -> subprocess.CompletedProcess[str]:
  """Runs an assembler on a file that holds `source`."""
  with tempfile.TemporaryDirectory() as folder:
    pathlib.Path(folder, "kernel").write_text(source, encoding="utf-8")
    try:
      result = subprocess.run(
          [*command, "kernel"], cwd=folder, capture_output=True, text=True,
          errors="replace", timeout=timeout,
          env=os.environ | processes.python_path())
    except subprocess.TimeoutExpired:
      raise refusals.NoVerdictError(
          f"the assembler was stopped after {timeout:g} s") from None
  if result.returncode < 0:
    raise refusals.NoVerdictError(
        f"the assembler crashed with status {result.returncode}")
  return result


def find() -> Assembler | None:
  """Returns a ptxas. pip's comes before PATH's, since a project can pin it."""
  internals.check()
  from jax_smem_util._src.jax_bridge import drivers  # Late: it imports JAX.

  flags = shlex.split(os.environ.get("XLA_FLAGS", ""))
  roots = [flag.partition("=")[2] for flag in flags
           if flag.startswith("--xla_gpu_cuda_data_dir=")]
  folders = [f"{root}/bin" for root in (*roots, drivers.cuda_folder()) if root]
  folders += [os.environ.get("PATH", os.defpath), "/usr/local/cuda/bin"]
  return _first_in(os.pathsep.join(folders))


@functools.cache
def _first_in(folders: str) -> Assembler | None:
  found = shutil.which("ptxas", path=folders)
  if not found:
    return None
  path = pathlib.Path(found).absolute()
  release = re.search(r"V(\d+(\.\d+)+)", _ask(path, "--version"))
  return Assembler(path, release[1]) if release else None


def _ask(ptxas: pathlib.Path, flag: str) -> str:
  return subprocess.run([ptxas, flag], capture_output=True, text=True).stdout


@functools.cache
def linker_version() -> str | None:
  """XLA assembles through pip's nvJitLink if it is there, to other code."""
  for package in ("nvidia-nvjitlink", "nvidia-nvjitlink-cu12"):
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
      return importlib.metadata.version(package)
  return None


def why_unusable(device: devices.Device) -> str | None:
  """Says why no assembler can judge the instructions of `device`'s kernels."""
  if device.platform != "cuda":
    return None  # AMD's come with its compilers.
  ptxas = find()
  if ptxas is None:
    return "ptxas was not found. Install the [cuda] extra of jax_smem_util"
  if device.arch not in ptxas.archs:
    return f"ptxas {ptxas.version} does not know {device.arch}"
  return None


def is_about_the_toolchain(complaint: str) -> bool:
  return _ABOUT_THE_TOOLCHAIN.search(complaint) is not None


def tidy(complaint: str) -> str:
  """Keeps a compiler's reason, without temporary files' names and repeats."""
  if reason := re.search(r"ptxas.*?\b(?:error|fatal) +: (.*)", complaint):
    return f"ptxas: {reason[1].strip()}"  # Its later errors mostly repeat this.
  complaint = re.sub(r"(?m)^loc\(.*\): error: ", "", complaint)
  lines = (re.sub(r"\s+", " ", line).strip() for line in complaint.split("\n"))
  kept = list(dict.fromkeys(filter(None, lines)))
  if len(kept) > 2 * _LINES_AT_EACH_END:  # Some compilers give the cause last.
    kept[_LINES_AT_EACH_END:-_LINES_AT_EACH_END] = ["..."]
  return "\n".join(kept)
