"""Tests of what a simulated GPU raises, and of what the running test hears."""

import contextlib
import inspect
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu
import programs
import shown
import support

import jax_smem_util as jsu
from jax_smem_util._src.common import settings
from jax_smem_util._src.core import refusals
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.kernels import sizing
from jax_smem_util._src.simulation import checking
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import trackers


def launch(*chosen):
  return jax.jit(lambda: [fn(*args) for fn, args in chosen])()


class CheckingTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.enter_context(jsu.simulate_device(support.SMALL))
    self.result = self.enter_context(
        runs.current().tracking(trackers.Tracker())).result

  def test_overflow_never_hides_another_refusal(self):
    wide = programs.staged(2, num_threads=9, thread_name="group")
    for chosen in ((programs.staged(128), wide), (wide, programs.staged(128))):
      with self.assertRaisesRegex(jax.errors.JaxRuntimeError, "1152 threads"):
        launch(*chosen)
    self.assertLen(self.result.findings, 2)

  def test_interpreted_kernel_still_overflows(self):
    if not checking.on_cpu():
      self.skipTest("beside a real GPU it is left alone")
    if "interpret" not in inspect.signature(plgpu.kernel).parameters:
      self.skipTest("this JAX cannot interpret Mosaic GPU")
    with self.assertRaisesRegex(ValueError, "smem_bytes=131072"):
      launch(programs.staged(128, interpret=True))

  def test_interpreted_kernel_that_names_no_back_end(self):
    self.require_triton()

    def negate_kernel(x_ref, out_ref):
      out_ref[...] = -x_ref[...]

    x = jax.numpy.ones(16)  # Too few elements for Mosaic GPU.
    pl.pallas_call(negate_kernel, x, interpret=True)(x)
    self.assertEqual(self.result.gaps, [])
    if checking.on_cpu():
      self.assertEqual([found.cause for found in self.result.findings], [""])

  def test_kernel_has_its_callers_name_outside_a_jit(self):
    def transform(x):
      return programs.mosaic_call(copy_kernel, x)(x)

    def copy_kernel(x_ref, out_ref):
      out_ref[...] = x_ref[...]

    copy_kernel.__code__ = copy_kernel.__code__.replace(co_qualname="kernel")
    copy_kernel.__name__ = "kernel"
    with contextlib.suppress(absltest.SkipTest):  # It may not be interpreted.
      transform(jax.numpy.ones(128))
    self.assertEqual(self.result.findings[0].kernel, "transform")

  def test_crash_is_no_verdict_even_if_it_is_caught(self):
    crash = refusals.NoVerdictError("it crashed")
    with mock.patch.object(sizing, "compile_call", side_effect=crash):
      self.assertRaises(jsu.KernelError, launch, programs.staged(2))
    self.assertEqual(self.result.no_verdict, "it crashed")
    self.assertEmpty(self.result.findings)

  def test_kernel_that_cannot_be_sized_is_listed(self):
    x = jax.numpy.ones(8)
    with contextlib.suppress(Exception):  # Nothing here can run it.
      jax.ffi.ffi_call("cutlass_call", x)(x)
    self.assertIn("launched through cutlass_call", self.result.gaps[0].detail)

  def test_only_a_simulation_is_held_to_jaxs_cap(self):
    if not hasattr(mgpu.core, "artificial_shared_memory_limit"):
      self.skipTest("this JAX has no cap")
    with mgpu.core.artificial_shared_memory_limit(32768):
      self.assertTrue(support.measure(programs.staged(64), "H100").fits)
      with self.assertRaisesRegex(ValueError, "65536 > max_smem_bytes=32768"):
        launch(programs.staged(64))

  @parameterized.parameters(("sm_90", 1), ("H100", 0))
  def test_guess_that_was_read_is_told(self, gpu, guesses):
    with jsu.simulate_device(gpu), contextlib.suppress(absltest.SkipTest):
      self.assertEqual(jax.devices()[0].core_count, 132)
      launch(programs.staged(2))
    self.assertLen(self.result.guesses, guesses)

  def test_callback_that_is_called_is_no_gap(self):
    x = jax.numpy.ones(2)
    jax.jit(lambda x: jax.pure_callback(lambda x: x, x, x))(x)
    self.assertEmpty(self.result.gaps)

  def test_kernel_whose_result_is_unused_is_not_launched(self):
    fn, args = programs.staged(128)
    self.assertEqual(jax.jit(lambda: [fn(*args), 1][1])(), 1)
    self.assertEmpty(self.result.findings)

  @parameterized.parameters(
      (True, True, 0, ["INTERPRETED"]), (True, False, 0, []),
      (False, True, 1, []))
  def test_refusal_of_a_kernel(self, is_interpreted, on_cpu, raised, gaps):
    call = mock.Mock(asks_to_be_interpreted=is_interpreted)
    refused = [shown.launch(1, cause="grid")]
    with (mock.patch.object(checking, "findings_of", return_value=refused),
          mock.patch.object(checking, "on_cpu", return_value=on_cpu),
          contextlib.suppress(jax.errors.JaxRuntimeError)):
      checking.check([call], poses.current())
    self.assertLen(runs.current().tracker.refusals, raised)
    self.assertEqual([gap.kind.name for gap in self.result.gaps], gaps)

  @parameterized.parameters((None, 2), (shown.L4, 0))
  def test_caveats_are_logged_if_no_summary_has_them(self, device, warnings):
    found = [shown.launch(1, notes=("a doubt",), unassembled="no ptxas")]
    run = runs.Run(settings.Settings(device))
    with (mock.patch.object(checking, "findings_of", return_value=found),
          mock.patch.object(runs, "_runs", [run]),
          mock.patch.object(checking.caveats, "warn_once") as warn):
      checking.check([mock.Mock(asks_to_be_interpreted=False)], poses.current())
    self.assertEqual(warn.call_count, warnings)


if __name__ == "__main__":
  absltest.main()
