"""A Triton kernel's need: XLA names it in the error for a too-small GPU."""

from typing import Any

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import lowering
from jax_smem_util._src.compilers import xla
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import overflows

CUSTOM_CALLS = ("__gpu$xla.gpu.triton",)
_NO_SMEM = -1  # Even a kernel that needs 0 bytes overflows this.
_WITH_TENSOR_MEMORY = ("sm_10", "sm_11")


def need(op: Any, device: devices.Device) -> lowering.Figure:
  """Returns what the custom call `op` needs on `device`."""
  name, limit = lowering.setting(op, "name").value, device.known_limit()
  warps = lowering.setting(op, "num_warps").value
  if warps < 1 or warps.bit_count() != 1:  # Triton would abort.
    raise errors.KernelError(f"num_warps must be a power of two, not {warps}")
  if not len(op.operands) + len(op.results):  # It has nothing to work on.
    return lowering.Figure(name, 0, limit, "")
  module, label = _module_of(op), f"{name} for {device.kind}"
  compiler = xla.get(device)
  error, log = compiler.compile(_target_config(device, _NO_SMEM), module, label)
  overflow = overflows.parse_smem_error(error)
  if overflow is None or overflow.requested is None:
    raise errors.KernelError(
        f"{error or 'the compiler gave no figure'}\n{log}".strip())
  if str(device.arch).startswith(_WITH_TENSOR_MEMORY) and (
      overflow.requested <= limit):
    # XLA checks tensor memory only once shared memory fits.
    later_error, _ = compiler.compile(
        _target_config(device, limit), module, label)
    if "Tensor memory" in later_error:
      raise errors.KernelError(later_error)
  return lowering.Figure(name, overflow.requested, limit, error.replace(
      f"available: {_NO_SMEM}", f"available: {limit}"))


def _module_of(op: Any) -> str:
  """Writes a module of `op` alone, with no sharding and nothing to fold."""
  inputs = [str(value.type) for value in op.operands]
  types = [str(value.type) for value in op.results]
  types = types or [inputs.pop()]  # XLA wants a result, and Triton cannot tell.
  outputs = ", ".join(types)
  names = [f"%arg{i}" for i in range(len(inputs))]
  results = ", ".join(f"%out#{i}" for i in range(len(types)))
  attributes = ", ".join(
      f"{name} = {op.attributes[name]}"
      for name in ("call_target_name", "api_version", "backend_config",
                   "mhlo.backend_config") if name in op.attributes)
  return f"""
    func.func @main({", ".join(map(": ".join, zip(names, inputs)))})
        -> ({outputs}) {{
      %out:{len(types)} = "stablehlo.custom_call"({", ".join(names)})
          {{{attributes}}} : ({", ".join(inputs)}) -> ({outputs})
      return {results} : {outputs}
    }}"""


def _target_config(device: devices.Device, smem_limit: int) -> str:
  """Writes XLA's GpuTargetConfigProto. Triton reads only the architecture."""
  if device.platform == "rocm":
    arch = f'rocm_compute_capability {{ gcn_arch_name: "{device.arch}" }}'
  else:
    major, minor = divmod(lowering.capability(device), 10)
    features = "feature_extension: ACCELERATED_FEATURES" if major >= 9 else ""
    arch = (f"cuda_compute_capability {{ major: {major} minor: {minor}"
            f" {features} }}")
  return f"""
    platform_name: "{device.platform.upper()}"
    device_description_str: "{device.arch}"
    gpu_device_info {{
      {arch}
      threads_per_warp: {lowering.warp_size(device)}
      shared_memory_per_block_optin: {smem_limit}
      shared_memory_per_block: 49152  shared_memory_per_core: 65536
      threads_per_block_limit: 1024  threads_per_core_limit: 2048
      registers_per_block_limit: 65536  registers_per_core_limit: 65536
      block_dim_limit_x: 2147483647
      block_dim_limit_y: 65535  block_dim_limit_z: 65535
      core_count: 100  fpus_per_core: 128  device_memory_size: {2**36}
    }}"""
