"""Tests of lowering one call alone, and of how its errors are explained."""

from unittest import mock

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

  def test_jaxs_refusal_is_no_fault_in_it(self):
    with self.assertRaises(lowering.LoweringError) as caught:
      lower(mlir.lower_fun(lambda x: jax.lax.reshape(x, (2,)), False))
    self.assertNotIsInstance(caught.exception, lowering.FaultInJaxError)

  def test_reference_is_an_operand_like_any_other(self):
    [eqn] = jax.make_jaxpr(lambda ref: ref[...])(jax.new_ref(1.0)).eqns
    module = lowering.lower(
        eqn.primitive, [eqn.invars[0].aval], eqn.params, lowering.NO_MESH,
        jsu.get_device("L4"), has_interpreters_effects=True)
    self.assertIn("tensor<f32>", str(module))

  @parameterized.parameters(([1], None, 1), ([1], [2], 0), ([], None, 0))
  def test_tokens_are_passed_on(self, given, made, times):
    ctx = mock.Mock(tokens_in=given, tokens_out=made, avals_out=[])
    lowering.zeros(ctx)
    self.assertEqual(ctx.set_tokens_out.call_count, times)


if __name__ == "__main__":
  absltest.main()
