"""Tests of measuring and simulating the real jax-triton."""

import importlib
import os
import unittest
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
import jax.extend
from jax.interpreters import mlir
import support

import jax_smem_util as jsu
from jax_smem_util._src.kernels.backends import triton_call


def need(program, device="L4"):
  fn, args = program
  return jsu.measure(fn, *args, device=device).bytes


class JaxTritonTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.require_jax_triton()
    self.triton = importlib.import_module("triton_programs")
    self.enter_context(
        mock.patch.dict(os.environ, JAX_SMEM_CACHE_DIR=str(self.folder)))

  @parameterized.parameters(("L4", 65536), ("H100", 98304), ("MI300X", 65536))
  def test_need(self, device, size):
    self.require_compiler(device)
    fn, args = self.triton.matmul(BLOCK_K=64)
    [kernel] = jsu.measure(fn, *args, device=device).kernels
    self.assertEqual(kernel, jsu.Kernel("product_kernel", size))
    self.assertRegex(kernel.source, r"triton_programs.py:\d+$")

  def test_refusal_has_the_reason_that_the_compiler_printed(self):
    with self.assertRaisesRegex(jsu.KernelError, "requires tcgen05"):
      need(self.triton.tensor_memory(), "RTX 5090")

  def test_gluon(self):
    self.assertEqual(need(self.triton.staging(2048), "H100"), 8192)

  def test_autotuner_needs_its_largest_configuration_that_fits(self):
    self.assertEqual(need(self.triton.autotuned(32, 64, 128), "H100"), 196608)
    self.assertEqual(need(self.triton.autotuned(256, 128)), 131072)

  def test_lost_configurations(self):
    fn, args = self.triton.autotuned(32, 64, 128)
    [kernel] = jsu.measure(fn, *args, device="L4").kernels
    self.assertEqual((kernel.bytes, kernel.configurations), (65536, 3))
    [lost] = kernel.lost_configurations
    self.assertRegex(lost, "BLOCK_K.*128")

  @parameterized.parameters(
      ({"num_warps": 64}, "num_warps=64 makes 2048 threads"),
      ({"grid": (1, 65536)}, "65536 blocks along the GPU's y axis"),
      ({"grid": 0}, "grid makes no blocks"),
      ({"num_ctas": 16}, "num_ctas=16 makes a cluster of 16"))
  def test_launch_limit(self, options, refusal):
    with self.assertRaisesRegex(jsu.KernelError, refusal):
      need(self.triton.matmul(BLOCK_K=32, **options), "H100")

  def test_assemblers_refusal(self):
    with self.assertRaisesRegex(jsu.KernelError, "(?s)assembly_kernel.*tnah"):
      need(self.triton.assembly("tnah.approx.f32 $0, $1;"))

  def test_registers_must_go_round(self):
    with self.assertRaisesRegex(
        jsu.KernelError, r"1024 threads of \d+ registers each.* 65536"):
      need(self.triton.register_hungry(128), "H100")
    fn, args = self.triton.register_hungry(64)
    self.assertGreater(jsu.measure(fn, *args, device="H100").spilled_bytes, 0)

  def test_block_must_be_what_the_code_requires(self):
    with self.assertRaisesRegex(jsu.KernelError, "needs 256 .* launches 128"):
      need(self.triton.specialized(), "H100")

  @parameterized.parameters(
      ("tanh.approx.f32 $0, $1;", "=r,r", "invalid instruction\ntanh"),
      ("v_prng_b32 $0, $1", "=v,v", "not supported on this GPU"),
      ("v_mov_b32 $0, $1", "=f,f", "allocate .* constraint 'f'"))
  def test_amds_refusal(self, instruction, constraints, words):
    self.require_compiler("MI300X")
    with self.assertRaisesRegex(jsu.KernelError, words):
      need(self.triton.assembly(instruction, constraints), "MI300X")

  @parameterized.parameters("MI300X", "RX 7900")
  def test_amds_notes(self, device):
    self.require_compiler(device)
    fn, args = self.triton.assembly("v_mov_b32 $0, $1", "=v,v")
    result = jsu.measure(fn, *args, device=device)
    notes = " ".join(result.notes)
    self.assertEqual(result.spilled_bytes, 0)
    self.assertNotIn("not checked", notes)
    self.assertEqual("64 threads a warp" in notes, device == "RX 7900")
    if self.triton.triton.__version__.startswith("3.9"):
      self.assertRegex(notes, "jax-triton 0.4.1 cannot itself .* Triton 3.9")

  def test_reason_of_an_error_in_a_function_that_the_kernel_calls(self):
    with self.assertRaisesRegex(jsu.KernelError, "power of 2$"):
      need(self.triton.broken_inside_a_call())

  @parameterized.parameters("L4", "MI300X")
  def test_what_a_real_gpu_allows(self, device):
    self.require_compiler(device)
    self.write("allowed_test.py", """
        import jax, triton_programs
        from jax._src.lib import gpu_triton

        def test_lowered_text():
          fn, args = triton_programs.matmul(BLOCK_K=32)
          assert "triton_kernel_call" in jax.jit(fn).lower(*args).as_text()

        def test_asking_the_driver():
          gpu_triton.get_compute_capability(0)

        def test_heuristic_runs_once():
          calls = []
          fn, args = triton_programs.with_heuristic(
              lambda args: calls.append(args) or 16)
          fn(*args)
          assert len(calls) == 1
        """)
    out = self.pytest(f"--smem-device={device}", "--smem-check-only").stdout
    self.assertNotIn("stopped it early", out)

  def test_another_librarys_primitive_of_the_same_name(self):
    fn, args = self.triton.matmul(BLOCK_K=64)
    copy = jax.extend.core.Primitive("triton_kernel_call")
    copy.def_abstract_eval(lambda x, y: jax.core.ShapedArray((128, 128), "f4"))
    rule = mlir.lower_fun(fn, multiple_results=False)
    mlir.register_lowering(copy, rule, platform="cuda")
    self.assertEqual(need((copy.bind, args)), 65536)

  def test_cache_goes_by_what_a_heuristic_decides(self):
    chosen = lambda block: self.triton.with_heuristic(lambda args: block)
    self.assertEqual((need(chosen(64)), need(chosen(128))), (65536, 131072))
    with mock.patch.object(
        triton_call.TritonCall, "read", side_effect=LookupError):
      self.assertEqual(need(self.triton.with_heuristic(
          lambda args: args["x"].shape[0] // 2)), 65536)

  def test_overflow_has_the_real_wording(self):
    for (fn, args), message in (
        (self.triton.matmul(BLOCK_K=128), r"^INVALID_ARGUMENT: Shared memory"
         r" requested \(131072 b\) exceeds device resources \(101376 b\)"),
        (self.triton.autotuned(256, 128), "No launchable configs")):
      with jsu.simulate_device("L4"):
        self.assertRaisesRegex(jax.errors.JaxRuntimeError, message, fn, *args)
        with self.assertRaises(unittest.SkipTest), jsu.skip_if_smem_exceeded():
          fn(*args)

  @absltest.skipUnless(jax.default_backend() == "cpu", "a GPU would run it")
  def test_kernel_that_fits_is_checked_then_skipped(self):
    fn, args = self.triton.matmul(BLOCK_K=64)
    with jsu.simulate_device("L4"), self.assertRaisesRegex(
        unittest.SkipTest, "product_kernel fits NVIDIA L4, but cannot be"):
      fn(*args)

  def test_kernel_that_cannot_run_is_named(self):
    with self.assertRaisesRegex(jsu.KernelError, "product_kernel.*for sm_90"):
      need(self.triton.matmul(BLOCK_K=32, compute_capability=90))
    with self.assertRaisesRegex(jsu.KernelError, "the kernel product_kernel"):
      need(self.triton.matmul(BLOCK_K=48))

  def test_it_is_not_imported_for_those_who_do_not_use_it(self):
    self.script("""
        import sys, programs, jax_smem_util as jsu
        fn, args = programs.matmul(64)
        jsu.measure(fn, *args)
        fn(*args)
        assert not {"triton", "jax_triton"} & sys.modules.keys()
        """, JAX_SMEM_DEVICE="L4")


if __name__ == "__main__":
  absltest.main()
