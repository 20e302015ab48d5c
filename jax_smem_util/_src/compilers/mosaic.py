"""A Mosaic GPU kernel's need, which is settled once it is lowered."""

import re
import sys
from typing import Any

from jax._src.lib import mosaic_gpu_dialect
from jax._src.lib.mlir import ir

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import finding
from jax_smem_util._src.compilers import lowering
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import gpus

CUSTOM_CALLS = ("mosaic_gpu_v2",)

# Mosaic GPU lowers instructions that the target lacks without complaint. These
# are the compute capabilities that have them, as in NVIDIA's PTX manual.
_INSTRUCTIONS = (
    (r"wgmma", range(90, 100)),
    (r"tcgen05", range(100, 120)),
    (r"cp\.async\.bulk|elect\.sync|fence\.mbarrier|fence\.proxy|stmatrix"
     r"|mbarrier\.try_wait|setmaxn?reg", range(90, 1000)),
    (r"cp\.async|mbarrier|redux\.sync", range(80, 1000)),
)


def is_used_by(call: finding.Call) -> bool:
  """Whether a Pallas kernel says that it is for Mosaic GPU."""
  return any("mosaic_gpu" in type(option).__module__
             for option in call.back_end_options)


def cap() -> int | None:
  """Returns the lower limit that JAX's tests may set for Mosaic GPU."""
  module = sys.modules.get("jax.experimental.mosaic.gpu.core")
  return getattr(module, "_SMEM_SIZE_BOUND", None)


def need(op: Any, device: devices.Device) -> lowering.Figure:
  """Returns what the custom call `op` needs on `device`."""
  mosaic_gpu_dialect.register_dialect(op.context)
  op.context.allow_unregistered_dialects = True  # Serializing renames them.
  data = ir.StringAttr(lowering.setting(op, "module")).value_bytes
  try:
    module = ir.Module.parse(data, op.context)
  except ir.MLIRError:  # JAX 0.11.2 exports in a spelling that it cannot read.
    module = ir.Module.parse(
        data.replace(b"#gpu<dim ", b"#gpu.dim<"), op.context)
  sizes, code = [], set()
  for inner in lowering.operations(module):
    code.add(kind := inner.name)
    if kind.endswith("inline_asm"):
      code.add(str(inner.attributes["asm_string"]))
    elif kind.endswith("gpu.launch"):
      # The size of shared memory is a launch's only 32-bit operand.
      sizes += [ir.IntegerAttr(value.owner.attributes["value"]).value
                for value in inner.operands if str(value.type) == "i32"]
  return figure(lowering.mosaic_name(module), max(sizes), code, device)


def figure(
    name: str, size: int, instructions: set[str], device: devices.Device
) -> lowering.Figure:
  """Describes a kernel of `size` bytes, if `device` has its `instructions`."""
  if device.platform != "cuda":
    raise errors.KernelError("Mosaic GPU is only for NVIDIA's GPUs")
  code = "\n".join(sorted(instructions))
  for pattern, capabilities in _INSTRUCTIONS:
    if lowering.capability(device) not in capabilities and (
        used := re.search(pattern, code)):
      raise errors.KernelError(
          f"it uses the instruction {used[0]}, which {device.arch} lacks")
  if size == gpus.LIMITS.get(str(device.arch)):
    # This passes Mosaic GPU's own check, and then fails to launch.
    raise errors.KernelError(
        f"its {size} B of shared memory leave no room for the one static byte"
        " that Mosaic GPU adds")
  limit = min(n for n in (device.smem_limit, cap()) if n is not None)
  return lowering.Figure(name, size, limit, (
      "Mosaic GPU kernel exceeds available shared memory:"
      f" smem_bytes={size} > max_smem_bytes={limit}"))
