"""Tests of what is read from a custom call."""

from absl.testing import absltest
from absl.testing import parameterized
from jax.interpreters import mlir
from jaxlib.mlir import ir

from jax_smem_util._src.kernels import custom_calls


def parse(text):
  with mlir.make_ir_context():
    [call] = custom_calls.in_module(ir.Module.parse(text))
  return call


def custom_call(inputs, outputs, attribute="api_version = 2 : i32"):
  """`inputs` and `outputs` are the lengths of its vectors."""
  taken, made = (", ".join(f"tensor<{size}xf32>" for size in sizes)
                 for sizes in (inputs, outputs))
  names = [f"%x{i}" for i in range(len(inputs))]
  parameters = ", ".join(map(": ".join, zip(names, taken.split(", "))))
  return parse(f"""
      func.func @main({parameters}) {{
        "stablehlo.custom_call"({", ".join(names)})
            {{call_target_name = "mine", {attribute}}} : ({taken}) -> ({made})
        return
      }}""")


class CustomCallTest(parameterized.TestCase):

  @parameterized.parameters(
      ([0], "false", True), ([0], "true", False), ([0, 1], "false", False),
      ([], "false", False))
  def test_is_dropped(self, outputs, has_effect, expected):
    call = custom_call([1], outputs, f"has_side_effect = {has_effect}")
    self.assertEqual(call.is_dropped, expected)

  @parameterized.parameters(
      ([], [], False), ([1], [], True), ([], [1], True), ([1], [1], True))
  def test_has_arrays(self, inputs, outputs, expected):
    self.assertEqual(custom_call(inputs, outputs).has_arrays, expected)

  @parameterized.parameters(
      ([1], [2], 1, "tensor<2xf32>"), ([1, 3], [], 1, "tensor<3xf32>"),
      ([], [], 0, "tensor<i32>"))
  def test_alone_it_has_a_result(self, inputs, outputs, operands, result):
    alone = parse(custom_call(inputs, outputs).alone({"size": "7"}))
    self.assertEqual(
        (alone.target, len(alone.op.operands), str(alone.op.result.type),
         alone.settings["size"].value), ("mine", operands, result, 7))


if __name__ == "__main__":
  absltest.main()
