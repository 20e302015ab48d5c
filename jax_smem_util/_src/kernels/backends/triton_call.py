"""jaxlib's launcher of what Triton has compiled, for jax-triton and its kin."""

import collections
import dataclasses
import io
import json
import math
import re
from typing import Any
import zlib

import jax
from jaxlib.mlir import ir

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.kernels import custom_calls
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.backends import base
from jax_smem_util._src.results import results
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import logs
from jax_smem_util._src.toolchain import xla

# The messages of jaxlib's triton.proto, each with its fields' numbers.
_ANY_CALL = {1: "call", 2: "autotuned", 4: "name"}
_AUTOTUNED = {2: "configs"}
_CONFIG = {1: "call", 2: "description"}
_CALL = {1: "kernel", 2: "x", 3: "y", 4: "z"}
_KERNEL = {1: "name", 2: "num_warps", 3: "bytes", 4: "code", 6: "capability",
           10: "num_ctas"}
_JAXLIBS_WARP = {"cuda": 32, "rocm": 64}  # Its threads, whatever the GPU.


class TritonCall(base.Backend):

  def read(
      self, call: custom_calls.CustomCall, device: devices.Device
  ) -> list[launches.Launch]:
    try:
      message = _Message(zlib.decompress(_payload(call)), _ANY_CALL)
      configs = _configs(message)
    except (zlib.error, ValueError, KeyError) as error:
      raise errors.UnsizableError(
          f"Its call to {call.target} describes no Triton launch.") from error
    found = [_launch(config, description, device)
             for config, description in configs]
    if name := message.text("name"):
      return [dataclasses.replace(launch, name=name) for launch in found]
    return found

  def overflow_error(self, finding: results.Finding) -> Exception:
    if finding.configurations:
      return jax.errors.JaxRuntimeError(
          "FAILED_PRECONDITION: No launchable configs.")
    return jax.errors.JaxRuntimeError(
        f"INVALID_ARGUMENT: Shared memory requested ({finding.bytes} b)"
        f" exceeds device resources ({finding.limit} b).")


def _payload(call: custom_calls.CustomCall) -> bytes:
  if "opaque" in call.settings:
    return ir.StringAttr(call.settings["opaque"]).value_bytes
  return ir.StringAttr(call.op.attributes["backend_config"]).value_bytes


def _configs(message: "_Message") -> list[tuple["_Message", str]]:
  """Lists each kernel call, with an autotuner's description of it."""
  if not message.fields["autotuned"]:
    return [(message.part("call", _CALL), "")]
  configs = [_Message(data, _CONFIG) for data in
             message.part("autotuned", _AUTOTUNED).fields["configs"]]
  return [(config.part("call", _CALL), config.text("description") or str(i))
          for i, config in enumerate(configs)]


def _launch(
    call: "_Message", description: str, device: devices.Device
) -> launches.Launch:
  kernel = call.part("kernel", _KERNEL)
  built_for = kernel.number("capability")
  warps, ctas = kernel.number("num_warps"), kernel.number("num_ctas") or 1
  launch = launches.Launch(
      kernel.text("name"), kernel.number("bytes"),
      built_for=(f"sm_{built_for}" if built_for else "rocm",),
      built_by="the code that it was compiled to",
      block=(warps * _JAXLIBS_WARP[device.platform], 1, 1), cluster=ctas,
      grid=(call.number("x") * ctas, call.number("y"), call.number("z")),
      options={"num_warps": warps} | ({"num_ctas": ctas} if ctas > 1 else {}),
      configuration=re.sub(r", \w+: None", "", description))
  if device.platform == "cuda":
    return _with_ptx(launch, kernel.text("code"), built_for, device)
  return _with_amds_code(launch, kernel.text("code"), device)


def _with_ptx(
    launch: launches.Launch, ptx: str, built_for: int, device: devices.Device
) -> launches.Launch:
  if block := re.search(r"(?m)^\s*\.reqntid ([\d, ]+)", ptx):
    threads = math.prod(map(int, block[1].split(",")))
    launch = dataclasses.replace(launch, required_threads=threads)
  if cause := assembler.why_unusable(device):
    return dataclasses.replace(launch, unassembled=cause)
  ptxas = assembler.find()
  if launches.judge(launch, launches.spec_of(device)) or not ptxas:
    return launch
  arch = f"sm_{built_for}{'a' if built_for >= 90 else ''}"
  complaint, log = ptxas.assemble(ptx, arch, xla.timeout())
  launch = dataclasses.replace(launch, registers=logs.registers(log))
  return base.assembled(launch, complaint, log)


def _with_amds_code(
    launch: launches.Launch, code: str, device: devices.Device
) -> launches.Launch:
  """Assembles a kernel for AMD, if `code` is a request that we left there.

  `kinds/jax_triton.py` puts such a request where the machine code would be.
  """
  spec = launches.spec_of(device)
  if spec.warp_size != _JAXLIBS_WARP["rocm"]:
    note = (
        "By its source, jaxlib launches Triton's kernels with 64 threads a"
        f" warp, and {device.arch} has 32. We only suppose that they launch.")
    launch = dataclasses.replace(launch, notes=(note,))
  if not code.startswith("{"):
    return dataclasses.replace(
        launch, unassembled="another library has compiled it for AMD")
  notes = (*launch.notes, *json.loads(code)["notes"])
  launch = dataclasses.replace(launch, notes=notes)
  if launches.judge(launch, spec):
    return launch
  complaint, assembly = assembler.assemble_for_amd(code, xla.timeout())
  return base.assembled(launch, complaint, assembly)


class _Message:
  """A protocol buffer whose fields are integers, strings and messages."""

  def __init__(self, data: bytes, names: dict[int, str]):
    self.fields: dict[str, list[Any]] = collections.defaultdict(list)
    stream = io.BytesIO(data)
    while stream.tell() < len(data):
      number, wire_type = divmod(_read_integer(stream), 8)
      value = _read_integer(stream)
      field = self.fields[names.get(number, "others")]
      field.append(stream.read(value) if wire_type else value)

  def number(self, name: str) -> int:
    return sum(self.fields[name])  # A field that is left out is 0.

  def text(self, name: str) -> str:
    return b"".join(self.fields[name]).decode(errors="replace")

  def part(self, name: str, names: dict[int, str]) -> "_Message":
    [data] = self.fields[name]
    return _Message(data, names)


def _read_integer(stream: io.BytesIO) -> int:
  value = shift = 0
  while True:
    [byte] = stream.read(1)
    value |= (byte & 0x7F) << shift
    if byte < 0x80:
      return value
    shift += 7
