"""Reads the custom calls in lowered code. A kernel's launch is one."""

import dataclasses

from jaxlib.mlir import ir


def operations(module: ir.Module) -> list[ir.Operation]:
  """Lists every operation in `module`."""
  found = []

  def visit(op: ir.Operation) -> ir.WalkResult:
    found.append(op)
    return ir.WalkResult.ADVANCE

  module.operation.walk(visit)
  return found


@dataclasses.dataclass(frozen=True)
class CustomCall:
  op: ir.Operation
  module: ir.Module  # It must outlive its operations.

  @property
  def target(self) -> str:
    return self.op.attributes["call_target_name"].value

  @property
  def has_arrays(self) -> bool:
    return len(self.op.operands) + len(self.op.results) > 0

  @property
  def is_dropped(self) -> bool:
    """Whether XLA leaves it out, as it has no effect and only empty results."""
    if "has_side_effect" in self.op.attributes:
      if self.op.attributes["has_side_effect"].value:
        return False
    shapes = [getattr(result.type, "shape", ()) for result in self.op.results]
    return bool(shapes) and all(0 in shape for shape in shapes)

  @property
  def settings(self) -> dict[str, ir.Attribute]:
    """Its configuration, if that is a dictionary."""
    if "mhlo.backend_config" not in self.op.attributes:
      return {}
    config = ir.DictAttr(self.op.attributes["mhlo.backend_config"])
    return {entry.name: entry.attr for entry in config}

  def alone(self, replacing: dict[str, str] | None = None) -> str:
    """Writes a module of it alone, with no sharding and nothing to fold."""
    inputs = [str(value.type) for value in self.op.operands]
    outputs = [str(value.type) for value in self.op.results]
    if not outputs:  # XLA wants a result, and the kernel cannot tell.
      outputs = [inputs.pop() if inputs else "tensor<i32>"]
    attributes = [
        f"{name} = {self.op.attributes[name]}"
        for name in ("call_target_name", "api_version", "backend_config")
        if name in self.op.attributes]
    settings = {name: str(value) for name, value in self.settings.items()}
    settings |= replacing or {}
    entries = ", ".join(f"{name} = {text}" for name, text in settings.items())
    attributes.append(f"mhlo.backend_config = {{{entries}}}")

    names = [f"%arg{i}" for i in range(len(inputs))]
    parameters = ", ".join(map(": ".join, zip(names, inputs)))
    results = ", ".join(f"%out#{i}" for i in range(len(outputs)))
    types = ", ".join(outputs)
    return f"""
      func.func @main({parameters}) -> ({types}) {{
        %out:{len(outputs)} = "stablehlo.custom_call"({", ".join(names)})
            {{{", ".join(attributes)}}} : ({", ".join(inputs)}) -> ({types})
        return {results} : {types}
      }}"""


def in_module(module: ir.Module) -> list[CustomCall]:
  return [CustomCall(op, module) for op in operations(module)
          if op.name == "stablehlo.custom_call"]
