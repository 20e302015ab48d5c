"""What only a real GPU can show. Skipped without one."""

import functools
import importlib.util
import unittest

from absl.testing import absltest
from absl.testing import parameterized
import jax
import jax.numpy as jnp
import limit_programs
import numpy as np
import programs

import jax_smem_util as jsu
from jax_smem_util._src.core import refusals

try:
  from jax.experimental.pallas.ops.gpu import attention
except ImportError:
  attention = None


def run(program):
  fn, args = program
  return jax.block_until_ready(fn(*args))


class H100Test(parameterized.TestCase):

  def setUp(self):
    super().setUp()
    real = jsu.get_device(jax.devices()[0])
    if real.arch != "sm_90" or jsu.get_device() != real:
      self.skipTest("needs a real Hopper GPU")

  def test_the_limit_is_the_tables(self):
    self.assertEqual(jax.devices()[0].shared_memory_per_block_optin,
                     jsu.get_device("H100").smem_limit)

  @parameterized.named_parameters(
      ("by_estimate", jsu.estimate.attention_forward, 1),
      ("by_overflow", None, 2))
  @absltest.skipUnless(attention, "this JAX has no Triton mha")
  def test_attention_passes_with_shrunk_blocks(self, estimate, runs):
    tried = []

    @jsu.adjust_blocks_for_smem(("block_q", "block_k"), estimate=estimate)
    def test(block_q, block_k, head_dim, dtype):
      tried.append((block_q, block_k))
      q = jax.random.normal(jax.random.key(0), (1, 512, 2, head_dim), dtype) / 4
      out = attention.mha(
          q, q, q, None, block_sizes=attention.BlockSizes(block_q, block_k))
      np.testing.assert_allclose(
          out, attention.mha_reference(q, q, q, None), atol=0.01)

    with self.assertLogs(level="WARNING") as logs:
      test(128, 128, 256, jnp.float16)
    self.assertIn("needs 327680 B", logs.output[0])
    self.assertEqual(tried[-1], (128, 64))
    self.assertLen(tried, runs)

  def test_triton_overflow_is_skipped(self):
    with self.assertRaisesRegex(unittest.SkipTest, "needs 393216 B.*232448 B"):
      with jsu.skip_if_triton_exceeds_shared_memory():
        run(programs.matmul(256))

  def test_mosaic_overflow_is_skipped(self):
    with self.assertRaisesRegex(unittest.SkipTest, "needs 262144 B.*232448 B"):
      with jsu.skip_if_mosaic_gpu_exceeds_shared_memory():
        run(programs.mosaic_scratch(512))

  def test_mosaic_kernel_at_the_very_limit_cannot_launch(self):
    run(programs.mosaic_scratch(452))
    with self.assertRaisesRegex(jax.errors.JaxRuntimeError, "invalid argument"):
      run(programs.mosaic_scratch(454))

  @parameterized.named_parameters(limit_programs.ON_HOPPER)
  def test_launch_limit(self, program, refusal):
    if refusal:
      self.assertRaises(jax.errors.JaxRuntimeError, run, program())
    else:
      self.assertIsInstance(run(program()), jax.Array)

  @absltest.skipUnless(importlib.util.find_spec("jax_triton"), "no jax-triton")
  def test_jax_triton_launch_limits(self):
    triton_programs = importlib.import_module("triton_programs")
    run(triton_programs.register_hungry(64))
    for program in (triton_programs.register_hungry(128),
                    triton_programs.specialized()):
      with self.assertRaises(jsu.KernelError):
        jsu.measure(program[0], *program[1])
      with self.assertRaises(jax.errors.JaxRuntimeError) as caught:
        run(program)
      self.assertTrue(refusals.is_refusal(caught.exception), caught.exception)

  def test_hbm_exhaustion_still_fails(self):
    with self.assertRaisesRegex(Exception, "RESOURCE_EXHAUSTED") as caught:
      with jsu.skip_if_smem_exceeded():
        jnp.ones((1024, 1024, 1024, 64)).block_until_ready()
    self.assertNotIsInstance(caught.exception, unittest.SkipTest)

  @parameterized.named_parameters(
      ("triton", functools.partial(programs.matmul, 256)),
      ("mosaic", functools.partial(programs.mosaic_scratch, 512)))
  def test_simulated_error_is_the_real_one(self, program):
    with self.assertRaises(Exception) as real:
      run(program())
    with self.assertRaises(Exception) as simulated, jsu.simulate_device("H100"):
      run(program())
    self.assertIs(type(simulated.exception), type(real.exception))
    self.assertEqual(str(simulated.exception), str(real.exception))

  def test_simulated_kernel_runs_on_the_gpu(self):
    fn, args = programs.matmul(32)
    with jsu.simulate_device("L4"):
      self.assertIn("triton", jax.jit(fn).lower(*args).as_text())
      np.testing.assert_array_equal(fn(*args), np.matmul(*args, dtype="f4"))

  def test_kernel_too_large_for_the_real_gpu_is_interpreted(self):
    fn, args = programs.matmul(256, stages=2)  # An H100 keeps a stage more.
    with jsu.simulate_device("A100"):
      np.testing.assert_array_equal(fn(*args), np.matmul(*args, dtype="f4"))

  def test_explicit_interpreting_is_left_alone(self):
    fn, args = programs.matmul(256, interpret=True)
    with jsu.simulate_device("L4"):
      np.testing.assert_array_equal(fn(*args), np.matmul(*args, dtype="f4"))


if __name__ == "__main__":
  absltest.main()
