"""A function from `jax.export`, whose kernels are lowered already."""

from typing import Any

from jax.extend import core
from jax.interpreters import mlir
from jaxlib.mlir import ir

from jax_smem_util._src import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import refusals
from jax_smem_util._src.kernels import custom_calls
from jax_smem_util._src.kernels.kinds import base


class ExportedCall(base.Call):
  is_kernel = False

  @classmethod
  def claims(cls, primitive: core.Primitive, params: dict[str, Any]) -> bool:
    return primitive.name == "call_exported"

  @property
  def name(self) -> str:
    return f"in {self.params['exported'].fun_name}"

  def identity(self) -> object:
    exported = self.params["exported"]
    return exported.mlir_module_serialized, exported.platforms

  def lower(self, device: devices.Device) -> ir.Module:
    exported = self.params["exported"]
    with mlir.make_ir_context() as context:
      context.allow_unregistered_dialects = True
      module = ir.Module.parse(exported.mlir_module())
    if any(call.is_kernel for call in custom_calls.within(module)):
      said = f"{exported.fun_name} was exported for {list(exported.platforms)}"
      if device.platform not in exported.platforms:
        raise refusals.KernelError(said)
      if {"cuda", "rocm"} <= set(exported.platforms):
        raise errors.UnsizableError(
            f"{said}, whose kernels cannot be told apart. Export it for one.")
    return module
