"""Finds NVIDIA's assembler, ptxas, which knows what instructions a GPU has."""

import dataclasses
import functools
import os
import pathlib
import re
import shlex
import shutil
import subprocess
import tempfile

from jax_smem_util._src.core import devices
from jax_smem_util._src.core import refusals
from jax_smem_util._src.jax_bridge import names

# Complaints about what is installed, and not about a kernel.
_ABOUT_THE_TOOLCHAIN = re.compile(
    r"Unsupported \.version|(?i:can't find libdevice|libdevice not found)"
    r"|No PTX compilation provider|Couldn't find a suitable version of"
    r"|NVSHMEM")
_MOST_LINES = 5


@dataclasses.dataclass(frozen=True)
class Assembler:
  path: pathlib.Path
  version: str

  @property
  def identity(self) -> str:
    """Tells it from any other build."""
    return f"{self.version} {self.path.stat().st_size}"

  @functools.cached_property
  def archs(self) -> frozenset[str]:
    return frozenset(re.findall(r"'(sm_\d+)[af]?'", _ask(self.path, "--help")))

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

  def assemble(self, ptx: bytes, arch: str, timeout: float) -> str:
    """Returns what ptxas has against `ptx`, or "" if nothing."""
    with tempfile.TemporaryDirectory() as folder:
      pathlib.Path(folder, "kernel.ptx").write_bytes(ptx)
      flags = os.environ.get("JAX_TRITON_PTXAS_EXTRA_FLAGS", "").split()
      try:
        result = subprocess.run(
            [self.path, f"-arch={arch}", *flags, "kernel.ptx"], cwd=folder,
            capture_output=True, text=True, errors="replace", timeout=timeout)
      except subprocess.TimeoutExpired:
        raise refusals.NoVerdictError(
            f"the assembler was stopped after {timeout:g} s") from None
    if result.returncode < 0:
      raise refusals.NoVerdictError(
          f"the assembler crashed with status {result.returncode}")
    if result.returncode:
      return result.stderr or f"ptxas exited with {result.returncode}"
    return ""


def find() -> Assembler | None:
  """Returns the ptxas that JAX would use on this machine, if there is one."""
  names.check()
  from jax_smem_util._src.jax_bridge import machine  # Late: it imports JAX.

  flags = shlex.split(os.environ.get("XLA_FLAGS", ""))
  roots = [flag.partition("=")[2] for flag in flags
           if flag.startswith("--xla_gpu_cuda_data_dir=")]
  folders = [f"{root}/bin" for root in (*roots, machine.cuda_folder()) if root]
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


def why_unusable(device: devices.Device) -> str | None:
  """Says why no assembler can judge the instructions of `device`'s kernels."""
  if device.platform != "cuda":
    return "AMD's compiler gives no verdict on them"
  ptxas = find()
  if ptxas is None:
    return "ptxas was not found. Install the [cuda] extra of jax_smem_util"
  if device.arch not in ptxas.archs:
    return f"ptxas {ptxas.version} does not know {device.arch}"
  return None


def is_about_the_toolchain(complaint: str) -> bool:
  return _ABOUT_THE_TOOLCHAIN.search(complaint) is not None


def tidy(complaint: str) -> str:
  """Drops temporary files' names and repeats, and keeps the words."""
  complaint = re.sub(r"ptxas \S+, line \d+; ", "ptxas ", complaint)
  complaint = re.sub(r"(?m)^loc\(.*\): error: ", "", complaint)
  complaint = complaint.replace(", output: ", ", output:\n")
  lines = (re.sub(r"\s+", " ", line).strip() for line in complaint.split("\n"))
  return "\n".join(list(dict.fromkeys(filter(None, lines)))[:_MOST_LINES])
