"""Tests of real kernels under a simulated device."""

import concurrent.futures
import threading
import unittest

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu
import jax.numpy as jnp
import numpy as np
import programs
import support

import jax_smem_util as jsu

OVERFLOW = ("^RESOURCE_EXHAUSTED: Shared memory size limit exceeded: requested"
            " 131072, available: {}")
ON_CPU = jax.default_backend() == "cpu"


def check(fn, args):
  np.testing.assert_array_equal(fn(*args), np.matmul(*args, dtype=np.float32))


class SimulationTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.require_triton()

  def overflows(self, limit=101376):
    return self.assertRaisesRegex(
        jax.errors.JaxRuntimeError, OVERFLOW.format(limit))

  @parameterized.parameters(("L4", 101376), ("MI250", 65536))
  def test_triton_overflows_or_runs(self, device, limit):
    self.require_compiler(device)
    with jsu.simulate_device(device):
      with self.overflows(limit):
        check(*programs.matmul(128))
      check(*programs.matmul(64))

  def test_mosaic_overflows(self):
    fn, args = programs.mosaic_scratch(256)
    with jsu.simulate_device("RTX PRO 6000"), self.assertRaisesRegex(
        ValueError, "^Mosaic GPU kernel exceeds available shared memory:"
        " smem_bytes=131072 > max_smem_bytes=101376$"):
      fn(*args)

  @parameterized.parameters(
      (lambda: programs.mosaic_scratch(256), (0, 10, 1)),
      (programs.mosaic_in_place, (0, 11, 2)))
  def test_mosaic_gives_right_values_or_says_why_not(self, program, since):
    fn, [x] = program()
    with jsu.simulate_device("H100"):
      if ON_CPU and jax.__version_info__ < since:
        self.assertRaisesRegex(unittest.SkipTest, "would be lost", fn, x)
      else:
        np.testing.assert_array_equal(fn(x), x + 1)

  @absltest.skipUnless(ON_CPU, "a GPU would run the kernel")
  def test_uninterpretable_kernel_is_checked_then_skipped(self):
    fn, args = programs.mosaic_copy(256)
    with jsu.simulate_device("H100"), self.assertRaisesRegex(
        unittest.SkipTest, "copy_kernel fits NVIDIA H100, but cannot be"):
      fn(*args)
    with jsu.simulate_device("RTX PRO 6000"), self.assertRaises(ValueError):
      fn(*args)

  def test_broken_kernel_fails_and_is_not_skipped(self):
    fn, args = programs.mapped(jnp.exp, (100,))
    with jsu.simulate_device("L4"), jsu.skip_if_smem_exceeded():
      self.assertRaisesRegex(ValueError, "power of 2", fn, *args)
    fn, args = programs.mosaic_wgmma(64)
    with jsu.simulate_device("B200"), jsu.skip_if_smem_exceeded():
      self.assertRaisesRegex(jax.errors.JaxRuntimeError, "wgmma", fn, *args)

  @absltest.skipUnless(ON_CPU, "a GPU would run the kernel")
  def test_bug_that_the_interpreter_finds_is_no_skip(self):
    def kernel(x_ref, out_ref):
      out_ref[pl.ds(pl.program_id(0) * 128, 128)] = x_ref[...]

    fn = programs.triton_call(kernel, programs.Array((64,), "f4"), grid=1)
    with jsu.simulate_device("L4"), self.assertRaises(Exception) as caught:
      fn(np.ones(128, np.float32))
    self.assertNotIsInstance(caught.exception, unittest.SkipTest)

  def test_kernel_that_asks_to_be_interpreted_need_not_compile(self):
    fn, [x] = programs.mapped(jnp.exp, (100,), interpret=True)
    with jsu.simulate_device("L4"):
      np.testing.assert_allclose(fn(x), np.exp(x), rtol=1e-6)

  def test_jaxs_cap_is_honoured_and_named(self):
    if not hasattr(mgpu.core, "artificial_shared_memory_limit"):
      self.skipTest("this JAX has no cap")
    fn, args = programs.mosaic_scratch(256)
    jsu.measure(fn, *args, device="H100")  # Its figure is now in the cache.
    with (self.assertRaisesRegex(
              unittest.SkipTest, "needs 131072 B of shared memory; a limit of"
              " 101376 B applied, though NVIDIA H100 has 232448 B"),
          jsu.simulate_device("H100"), jsu.skip_if_smem_exceeded(),
          mgpu.core.artificial_shared_memory_limit(101376)):
      fn(*args)

  @absltest.skipUnless(jax.__version_info__ >= (0, 11), "no such interpreter")
  def test_forced_gpu_interpreter(self):
    from jax._src.pallas.mosaic_gpu.interpret import params

    def kernel(out_ref):
      @plgpu.warp_map
      def _(warp):
        out_ref[warp] = warp

    with jsu.simulate_device("H100"), params.force_gpu_interpret_mode():
      fn = programs.mosaic_call(kernel, programs.Array((4,), jnp.int32))
      np.testing.assert_array_equal(fn(), np.arange(4))
      self.assertLen(jsu.measure(fn).kernels, 1)

  def test_mosaics_lower_level_api(self):
    fn, args = programs.mosaic_low_level(256)
    with jsu.simulate_device("RTX PRO 6000"), self.assertRaisesRegex(
        ValueError, "smem_bytes=131072 > max_smem_bytes=101376"):
      fn(*args)

  @parameterized.parameters("F16_F16_F32", "BF16_BF16_F32", "TF32_TF32_F32_X3")
  def test_gpu_dot_algorithms(self, algorithm):
    x = np.arange(256, dtype=np.float32).reshape(16, 16)
    with jsu.simulate_device("H100"):
      out = jnp.dot(x, x, precision=jax.lax.DotAlgorithmPreset[algorithm])
    np.testing.assert_array_equal(out, x @ x)

  @absltest.skipUnless(ON_CPU, "a GPU would run these")
  def test_what_only_a_gpu_can_do_is_a_skip(self):
    q = jnp.ones((1, 64, 1, 64), jnp.bfloat16)
    with jsu.simulate_device("H100"):
      with self.assertRaisesRegex(unittest.SkipTest, "cuDNN.*a real GPU"):
        jax.nn.dot_product_attention(q, q, q, implementation="cudnn")
      with self.assertRaisesRegex(unittest.SkipTest, "profiler needs a real"):
        mgpu.profiler.Cupti().measure(jnp.sin)(q)

  def test_export_is_for_the_gpu(self):
    fn, args = programs.matmul(128)
    check = jax.export.DisabledSafetyCheck.custom_call("__gpu$xla.gpu.triton")
    with jsu.simulate_device("H100"):
      plain = jax.export.export(jax.jit(jnp.negative))(1.0)
      self.assertEqual((plain.platforms, plain.call(1.0)), (("cuda",), -1))
      exported = jax.export.export(jax.jit(fn), disabled_checks=[check])(*args)
    with jsu.simulate_device("L4"), self.overflows():
      exported.call(*args)

  def test_lowered_text_is_the_gpus(self):
    fn, args = programs.matmul(64)
    with jsu.simulate_device("L4"):
      lowered = jax.jit(fn).lower(*args)
      self.assertIn("xla.gpu.triton", lowered.as_text())
      check(lowered.compile(), args)

  def test_blocks_shrink_with_no_estimate(self):
    @jsu.simulate_device("L4")
    @jsu.adjust_blocks_for_smem("block_k")
    def test(block_k):
      check(*programs.matmul(block_k))
      return block_k

    self.assertEqual(test(256), 64)

  def test_jit_cache_neither_hides_nor_leaks(self):
    fn, args = programs.matmul(128, interpret=ON_CPU)
    fn = jax.jit(jax.checkpoint(fn))
    for _ in range(2):
      check(fn, args)
      with jsu.simulate_device("A100"):
        check(fn, args)
        with jsu.simulate_device("L4"), self.overflows():
          check(fn, args)

  def test_under_shard_map_and_measure(self):
    fn, args = programs.matmul(128)
    whole = jax.sharding.PartitionSpec()
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("i",))
    fn = jax.jit(jax.shard_map(
        fn, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False))
    with jsu.simulate_device("L4"):
      with self.overflows():
        fn(*args)
      self.assertEqual(jsu.measure(fn, *args).bytes, 131072)
      self.assertEqual(jsu.measure(fn, *args, device="H100").bytes, 196608)

  def test_threads_keep_their_own_devices(self):
    fn, args = programs.matmul(128)
    fn, together = jax.jit(fn), threading.Barrier(4)

    def fits(device):
      with jsu.simulate_device(device):
        together.wait(60)
        try:
          check(fn, args)
        except jax.errors.JaxRuntimeError:
          return False
      return True

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
      self.assertEqual(list(pool.map(fits, ["L4", "A100"] * 2)),
                       [False, True] * 2)

  def test_variable_reaches_every_thread_past_the_persistent_cache(self):
    script = """
        import concurrent.futures, programs, jax_smem_util
        fn, args = programs.matmul(128, interpret=True)
        launch = concurrent.futures.ThreadPoolExecutor().submit(fn, *args)
        launch.result().block_until_ready()  # JAX 0.8 may crash at a busy exit.
        """
    cache = {"JAX_COMPILATION_CACHE_DIR": str(self.folder / "xla"),
             "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    self.script(script, **cache)
    self.assertNotEmpty(list((self.folder / "xla").iterdir()))
    result = self.script(script, status=1, JAX_SMEM_DEVICE="L4", **cache)
    self.assertIn("requested 131072, available: 101376", result.stderr)


class IdleTest(support.TestCase):

  def test_import_and_decorators_start_nothing(self):
    self.script("""
        import sys, jax_smem_util as jsu
        for decorator in (
            jsu.skip_if_device_kind_matches("L4"), jsu.simulate_device("L4"),
            jsu.skip_if_errors(error_patterns="x"),
            jsu.skip_if_smem_exceeded(estimate=lambda a: a),
            jsu.adjust_blocks_for_smem("a", estimate=lambda a: a)):
          decorator(lambda a: None)
        loaded = {"jax", "jaxlib", "pytest", "hypothesis"} & sys.modules.keys()
        assert not loaded, loaded
        """)

  def test_file_can_set_jaxs_variables_first(self):
    self.require_triton()
    file = self.write("wide_test.py", """
        import os
        os.environ["JAX_ENABLE_X64"] = "1"
        import programs, numpy as np
        def test():
          programs.transpose(np.ones((128, 128)))
        __name__ == "__main__" and test()
        """)
    run = self.python(
        "-m", "jax_smem_util", "run", "--device=L4", file, status=1)
    self.assertIn("requested 131072", run.stderr)
    for options in ({}, {"JAX_SMEM_DEVICE": "A10"}):
      self.assertIn("requested 131072", self.pytest(
          "--smem-device=L4", status=1, **options).stdout)

  def test_missing_compiler_is_an_error(self):
    self.require_triton()
    result = self.script("""
        import programs, jax_smem_util as jsu
        fn, args = programs.matmul(128)
        with jsu.simulate_device("L4"):
          fn(*args)
        """, status=1, PYTHONPATH=self.hide_compilers())
    self.assertRegex(result.stderr, "Missing.*Error.*the .cuda. extra")


if __name__ == "__main__":
  absltest.main()
