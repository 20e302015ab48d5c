"""A function from `jax.export`, whose kernels are lowered already."""

import re
from typing import Any

from jax.extend import core
from jax.interpreters import mlir
from jaxlib.mlir import ir

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.kernels import backends
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.kinds import base


class ExportedCall(base.Call):
  is_kernel = False

  @classmethod
  def claims(cls, primitive: core.Primitive, params: dict[str, Any]) -> bool:
    return primitive.name == "call_exported"

  @property
  def name(self) -> str:
    return f"in {self.params['exported'].fun_name}"

  def unlowered(self) -> launches.Launch:
    exported = self.params["exported"]
    if not has_kernels(exported):
      return super().unlowered()
    return launches.Launch(
        self.name, None, built_for=exported.platforms,
        built_by=f"what was exported for {list(exported.platforms)}")

  def lower(self, device: devices.Device) -> ir.Module:
    exported = self.params["exported"]
    if {"cuda", "rocm"} <= set(exported.platforms) and has_kernels(exported):
      raise errors.UnsizableError(
          f"{exported.fun_name} was exported for {list(exported.platforms)},"
          " whose kernels cannot be told apart. Export it for one.")
    with mlir.make_ir_context() as context:
      context.allow_unregistered_dialects = True
      return ir.Module.parse(exported.mlir_module())


def has_kernels(exported: Any) -> bool:
  targets = re.findall(r'custom_call @"?(\S+?)"?\(', exported.mlir_module())
  return any(map(backends.launches_a_kernel, targets))
