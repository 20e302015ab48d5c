"""Tests of lowering one call alone, and of how its errors are explained."""

from absl.testing import absltest
from absl.testing import parameterized
import jax
import jax.extend
from jax.interpreters import mlir
import numpy as np

import jax_smem_util as jsu
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import lowering


def lower(rule, mesh=lowering.NO_MESH):
  primitive = jax.extend.core.Primitive("mine")
  primitive.def_abstract_eval(lambda x: x)
  mlir.register_lowering(primitive, rule, platform="cuda")
  assert lowering.has_rule(primitive, "cuda")
  assert not lowering.has_rule(primitive, "rocm")
  return lowering.lower(
      primitive, [jax.typeof(1.0)], {}, mesh, jsu.get_device("L4"))


def raising(error, cause=None):
  def rule(*args):
    raise error from cause

  return rule


class LoweringTest(parameterized.TestCase):

  @parameterized.parameters(
      (raising(ValueError("why")), "^why$"),
      (raising(ValueError("where"), ValueError("why")), "^where\nwhy$"),
      (raising(ValueError("so why"), ValueError("why")), "^so why$"),
      (raising(KeyError("k")), r"^KeyError\('k'\) in rule \(.*lowering_test"),
      (raising(ValueError()), r"^ValueError\(\) in rule"),
      (raising(RuntimeError("No supported GPU devices found")), "not know"))
  def test_reason(self, rule, reason):
    with self.assertRaisesRegex(lowering.LoweringError, reason) as caught:
      lower(rule)
    self.assertNotIsInstance(caught.exception, lowering.FaultInJaxError)

  def test_fault_in_jax(self):
    with self.assertRaises(lowering.FaultInJaxError):
      lower(lambda *_: mlir.dtype_to_ir_type(None))

  @parameterized.parameters(True, False)
  def test_call_may_name_its_meshs_axes(self, is_abstract):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ["x"])
    rule = mlir.lower_fun(lambda x: x + jax.lax.axis_index("x"), False)
    module = lower(rule, mesh.abstract_mesh if is_abstract else mesh)
    self.assertIn("stablehlo.add", str(module))

  def test_users_line_is_outside_this_library(self):
    self.assertIn("lowering_test.py:", jaxprs.users_line([]))


if __name__ == "__main__":
  absltest.main()
