"""Tests of what stands in for a GPU's own rules."""

import types
import unittest
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax.extend import core
from jax.interpreters import mlir
import jax.numpy as jnp
import numpy as np

import jax_smem_util as jsu
from jax_smem_util._src.common import errors
from jax_smem_util._src.jax_bridge import disguise
from jax_smem_util._src.jax_bridge import hooks
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import checking
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import substitutes
from jax_smem_util._src.simulation import trackers


def raised(error):
  def atomic_rule():
    raise error

  try:
    atomic_rule()
  except Exception:
    return error


class SubstitutesTest(parameterized.TestCase):

  @parameterized.parameters(
      (NotImplementedError("no TMA\nmore"), "no TMA"),
      (NotImplementedError(), "atomic_rule is not implemented for it"),
      (NameError("Found an unbound axis name"), "it has no named axes"),
      (ValueError("not enough values to unpack"),
       "it has no atomics on a whole reference"),
      (ValueError("a bug"), None))
  def test_only_a_missing_feature_is_excused(self, error, words):
    self.assertEqual(
        substitutes._missing_feature(raised(error)), words)

  @parameterized.parameters(
      ("H200", jsu.KernelError(), True), ("L4", jsu.KernelError(), False),
      ("L4", errors.MissingPluginError(), True), ("L4", [[""]], True),
      ("L4", [["", results.SHARED_MEMORY]], False))
  def test_real_gpu_runs_only_what_it_can(self, simulated, found, can_run):
    if isinstance(found, list):
      found = [[types.SimpleNamespace(cause=cause) for cause in found[0]]]
    gpus = map(jsu.get_device, ("H100", simulated))
    with mock.patch.object(checking, "findings_of", side_effect=found):
      self.assertEqual(substitutes._can_run(None, *gpus), can_run)

  def test_primitive_with_no_rule_at_all_fails_and_is_no_skip(self):
    primitive = core.Primitive("unfinished")
    primitive.def_abstract_eval(lambda x: x)
    with jsu.simulate_device("H100"), self.assertRaises(Exception) as caught:
      jax.jit(primitive.bind)(1.0)
    self.assertIsInstance(caught.exception, NotImplementedError)

  @parameterized.parameters((["cuda"], 2), ([], None))
  def test_primitive_whose_rule_for_the_cpu_refuses(self, platforms, expected):
    if not checking.on_cpu():
      self.skipTest("a GPU uses its own rule")

    def refuse(ctx, x):
      raise KeyError("this back end is not for a CPU")

    primitive = core.Primitive("doubled")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, refuse, platform="cpu")
    for platform in platforms:
      mlir.register_lowering(
          primitive, mlir.lower_fun(lambda x: 2 * x, False), platform=platform)
    with jsu.simulate_device("H100"):
      if expected:
        self.assertEqual(jax.jit(primitive.bind)(1.0), expected)
      else:
        self.assertRaises(KeyError, jax.jit(primitive.bind), 1.0)

  @parameterized.parameters(
      ("F16_F16_F32", 1.0), ("BF16_BF16_F32_X3", 1 + 2**-12),
      ("F32_F32_F32", 1 + 2**-12))
  def test_dot_rounds_as_its_algorithm_does(self, algorithm, expected):
    if not checking.on_cpu():
      self.skipTest("a GPU has its own")
    x = np.full(1, 1 + 2**-12, np.float32)
    with jsu.simulate_device("H100"):
      out = jnp.dot(x, np.ones_like(x),
                    precision=jax.lax.DotAlgorithmPreset[algorithm])
    self.assertEqual(out, expected)

  @parameterized.parameters(
      ("cpu", False, False, "_interpreted"),
      ("H100", False, False, "_as_itself"),
      ("H100", True, False, "_zeros"), ("cpu", True, True, None))
  def test_rule_for_a_kernel(self, real, check_only, interpret, expected):
    real = jsu.get_device(real)
    call = mock.Mock(is_for_tpu=False, asks_to_be_interpreted=interpret)
    gpu = mock.Mock(device=jsu.get_device("H200"), is_check_only=check_only)
    with (mock.patch.object(disguise, "real_device", lambda: real),
          mock.patch.object(checking, "check") as check):
      rule, elsewhere = (
          substitutes._kernel_rule(call, mock.Mock(platforms=(platform,)), gpu)
          for platform in (real.platform, "tpu"))
    self.assertEqual(rule and getattr(rule, "func", rule).__name__, expected)
    self.assertIsNone(elsewhere)
    check.assert_called_once()  # It came by no way that checks it.

  @parameterized.parameters(
      (None, None, True), ("lacks it", None, False),
      (None, NotImplementedError(), False))
  def test_interpreter_is_tried(self, lacks, error, is_run):
    call = mock.Mock(what_the_interpreter_lacks=lambda: lacks)
    rule = mock.Mock(side_effect=error)
    with mock.patch.object(runs, "cannot_run") as cannot_run:
      substitutes._interpreted(call, rule, jsu.get_device("L4"))
    self.assertEqual(cannot_run.called, not is_run)

  @parameterized.parameters(
      (("cuda",), ("cpu",), True), (("rocm",), ("cpu",), False),
      (("cuda",), ("cuda",), False), (("cuda",), ("cpu", "cuda"), False))
  def test_rule_for_an_export(self, made_for, platforms, is_replaced):
    equation = mock.Mock(
        params={"exported": mock.Mock(platforms=made_for)}, platforms=platforms)
    with mock.patch.object(substitutes.exported, "has_kernels"):
      rule = substitutes._exported_rule(
          equation, mock.Mock(device=jsu.get_device("L4")))
    self.assertIs(rule, substitutes._zeros if is_replaced else None)

  def test_dot_of_integers_is_exact(self):
    x = np.full(1, 2**12 + 1, np.int32)
    self.assertEqual(substitutes._dot(
        x, x, precision=None, preferred_element_type=None, out_sharding=None,
        dimension_numbers=(((0,), (0,)), ((), ()))).item(), (2**12 + 1)**2)

  def test_dot_of_doubles_is_not_narrowed(self):
    x = np.full(1, 1 + 2**-40)
    with jax.enable_x64(True):
      out = substitutes._dot(
          x, np.ones(1), precision=None, preferred_element_type=None,
          out_sharding=None, dimension_numbers=(((0,), (0,)), ((), ())))
    self.assertEqual(out.item(), x[0])

  @parameterized.parameters(
      ("mine", "cpu", "CHECKED", "mine needs a real GPU"),
      ("attention", "cpu", "CHECKED", "attention (cuDNN) needs a real GPU"),
      ("cudnn_rnn", "cpu", "CHECKED", "cudnn_rnn (cuDNN) needs a real GPU"),
      ("mine", "cpu", "ONLY_FOR_SHARDINGS", lowering.zeros),
      ("mine", "cuda", "CHECKED", None))
  def test_rule_that_only_a_gpu_has(self, name, platform, stage, expected):
    equation = hooks.Equation(
        mock.Mock(primitive=core.Primitive(name), platforms=[platform]), {}, {},
        None)
    with (jsu.simulate_device("L4"), substitutes.at(substitutes.Stage[stage]),
          runs.current().tracking(trackers.Tracker()),
          mock.patch.object(lowering, "has_rule")):
      try:
        found = substitutes.rule_for(equation)
      except unittest.SkipTest as skip:
        found = str(skip)
    self.assertEqual(found, expected)
    self.assertIsNone(substitutes.rule_for(equation))

  @parameterized.parameters(("UNSEEN", True), ("CHECKED", False))
  def test_zeros_that_no_placeholder_marks_are_a_read(self, stage, is_read):
    with (substitutes.at(substitutes.Stage[stage]),
          runs.current().tracking(trackers.Tracker()) as tracker):
      substitutes._zeros(mock.Mock(avals_out=[]))
    self.assertEqual(tracker.values.are_loose, is_read)

  def test_interpreters_other_error_is_the_kernels_own(self):
    call = mock.Mock(what_the_interpreter_lacks=lambda: None)
    with self.assertRaises(Exception) as caught:
      substitutes._interpreted(
          call, mock.Mock(side_effect=KeyError), jsu.get_device("L4"))
    self.assertIsInstance(caught.exception, KeyError)


if __name__ == "__main__":
  absltest.main()
