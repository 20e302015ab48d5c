"""A Mosaic GPU kernel's need, which is settled once it is lowered."""

import re
from typing import Any

from jax._src.lib.mlir import ir

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import tracing
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import gpus

CUSTOM_CALL = "mosaic_gpu_v2"

# Mosaic GPU lowers instructions that the target lacks without complaint. These
# are the compute capabilities that have them, as in NVIDIA's PTX manual.
_INSTRUCTIONS = (
    (r"wgmma", range(90, 100)),
    (r"tcgen05", range(100, 120)),
    (r"cp\.async\.bulk|elect\.sync|fence\.mbarrier|fence\.proxy|stmatrix"
     r"|mbarrier\.try_wait|setmaxn?reg", range(90, 1000)),
    (r"cp\.async|mbarrier|redux\.sync", range(80, 1000)),
)


def need(op: Any, device: devices.Device) -> errors.Figure:
  """Returns what the custom call `op` needs on `device`."""
  config = ir.DictAttr(op.attributes["mhlo.backend_config"])
  op.context.allow_unregistered_dialects = True  # Serializing renames them.
  module = ir.Module.parse(
      ir.StringAttr(config["module"]).value_bytes, op.context)
  sizes, code = [], set()
  for inner in tracing.operations(module):
    code.add(inner.name)
    if "asm_string" in inner.attributes:
      code.add(str(inner.attributes["asm_string"]))
    if inner.name.endswith("gpu.launch"):
      # The size of shared memory is a launch's only 32-bit operand.
      sizes += [ir.IntegerAttr(value.owner.attributes["value"]).value
                for value in inner.operands if str(value.type) == "i32"]
  return figure(max(sizes), code, device)


def figure(
    size: int, instructions: set[str], device: devices.Device
) -> errors.Figure:
  """Describes a kernel of `size` bytes, if `device` has its `instructions`."""
  code = "\n".join(sorted(instructions))
  for pattern, capabilities in _INSTRUCTIONS:
    if tracing.capability(device) not in capabilities and (
        used := re.search(pattern, code)):
      raise errors.KernelError(
          f"it uses the instruction {used[0]}, which {device.arch} lacks")
  if size == gpus.LIMITS.get(str(device.arch)):
    # This passes Mosaic GPU's own check, and then fails to launch.
    raise errors.KernelError(
        f"its {size} B of shared memory leave no room for the one static byte"
        " that Mosaic GPU adds")
  return errors.Figure(size, (
      "Mosaic GPU kernel exceeds available shared memory:"
      f" smem_bytes={size} > max_smem_bytes={device.smem_limit}"))
