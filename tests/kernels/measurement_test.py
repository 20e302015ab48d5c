"""Tests of `measure`, against the real compilers."""

import inspect
import os
import pathlib
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
import jax.numpy as jnp
import numpy as np
import programs
import support
from support import measure

import jax_smem_util as jsu
from jax_smem_util._src.toolchain import xla


class MeasurementTest(parameterized.TestCase):

  @parameterized.parameters(
      ([], (0, True, None)), ([(10, 0), (3, 7)], (10, True, 7)),
      ([(3, 0), (11, None)], (11, False, None)))
  def test_largest_kernel_counts(self, kernels, expected):
    it = jsu.Measurement(
        tuple(jsu.Kernel("k", size, spilled_bytes=spill)
              for size, spill in kernels),
        jsu.Device("Tiny", "cuda", "sm_90", 10), exact=True)
    self.assertEqual((it.bytes, it.fits, it.spilled_bytes), expected)

  def test_guessed_cores_are_a_note(self):
    it = jsu.measure(lambda: jax.devices()[0].core_count, device="sm_90")
    self.assertFalse(it.exact)
    self.assertIn("is a guess", it.notes[0])

  def test_no_function(self):
    self.assertRaisesRegex(TypeError, "needs a function", jsu.measure, 1)


class FigureTest(support.TritonTestCase):

  @parameterized.parameters(
      ("A100", 131072, True), ("L4", 131072, False), ("H100", 196608, True),
      ("sm_87", 131072, True), ("B200", 196624, True), ("GB10", 131072, False),
      ("MI250", 131072, False), ("MI355X", 131072, True),
      ("gfx1201", 131072, False))
  def test_triton(self, device, need, fits):
    self.require_compiler(device)
    result = measure(programs.matmul(128), device)
    self.assertEqual(result.kernels, (jsu.Kernel("matmul_kernel", need),))
    self.assertEqual((result.bytes, result.fits, result.exact, result.device),
                     (need, fits, device != "gfx1201", jsu.get_device(device)))

  @parameterized.parameters(
      ("H100", 256, True), ("RTX PRO 6000", 256, False), ("B200", 1024, False))
  def test_mosaic(self, device, rows, fits):
    result = measure(programs.mosaic_scratch(rows), device)
    self.assertEqual((result.bytes, result.fits), (512 * rows, fits))

  def test_no_kernel_and_no_need(self):
    with self.assertLogs(level="WARNING") as logs:
      result = jsu.measure(jnp.sin, np.ones(4), device="L4")
    self.assertIn("sin has no kernel on NVIDIA L4", logs.output[0])
    self.assertEqual((result.kernels, result.bytes, result.fits), ((), 0, True))
    self.assertEqual(measure(programs.mapped(jnp.exp, (128,))).kernels,
                     (jsu.Kernel("mapped_kernel", 0),))

  @parameterized.parameters(
      (lambda: programs.mosaic_wgmma(64), "L4", "wgmma"),
      (lambda: programs.mosaic_wgmma(64), "B200", "wgmma"),
      (lambda: programs.mosaic_wgmma(1024), "RTX 5090", "wgmma"),
      (lambda: programs.mosaic_copy(8), "A100", "Hopper|bulk|mbarrier"),
      (lambda: programs.mapped(jnp.exp, (100,)), "L4", "power of 2"),
      (lambda: programs.mosaic_scratch(454), "H100", "one static byte"),
      (lambda: programs.matmul(16, warps=3), "L4", "power of two, not 3"),
      (lambda: programs.matmul(16), "T4", "Ampere"),
      (lambda: programs.matmul(16, size=512), "B200", "Tensor memory"))
  def test_kernel_that_cannot_run_is_an_error(self, program, device, cause):
    with self.assertRaisesRegex(
        jsu.KernelError, f"(?s){device} cannot run the kernel.*({cause})") as e:
      measure(program(), device)
    self.assertIsNone(jsu.parse_smem_error(e.exception))

  def test_hopper_has_wgmma(self):
    self.assertEqual(measure(programs.mosaic_wgmma(64), "H100").bytes, 16384)

  def test_kernel_with_no_output(self):
    fn = programs.triton_call(lambda x_ref: None, ())
    self.assertEqual(measure((fn, [np.ones(8, np.float32)])).bytes, 0)

  @parameterized.parameters(
      (lambda: programs.matmul(16), "def matmul_kernel"),
      (lambda: programs.mosaic_scratch(2), "def scratch_kernel"),
      (lambda: programs.mosaic_low_level(2), "as_gpu_kernel"))
  def test_source_is_the_definition(self, program, text):
    path, line = measure(program(), "H100").kernels[0].source.split(":")
    lines = pathlib.Path(path).read_text().split("\n")
    self.assertIn(text, lines[int(line) - 1])

  @parameterized.parameters(64, 1024)
  def test_mosaics_lower_level_api(self, rows):
    self.assertEqual(measure(programs.mosaic_low_level(rows), "H100").kernels,
                     (jsu.Kernel("low_level_kernel", 512 * rows),))

  def test_jaxs_persistent_matmul(self):
    from jax.experimental.pallas.ops.gpu import hopper_matmul_mgpu as hopper

    config = hopper.TuningConfig(
        tile_m=128, tile_n=128, tile_k=64, max_concurrent_steps=2)
    x = programs.Array((4096, 4096), jnp.float16)
    added = [None] * ("c" in inspect.signature(hopper.matmul).parameters)
    result = jsu.measure(hopper.matmul, x, x, *added, config, device="H100")
    self.assertBetween(result.bytes, 131072, 131072 + 128)

  def test_measurement_for_another_device_is_refused(self):
    on_l4 = lambda block_k: measure(programs.matmul(block_k), "L4")
    with self.assertRaisesRegex(ValueError, "for NVIDIA L4, not NVIDIA H100"):
      jsu.fit_blocks({"block_k": 128}, on_l4, device="H100")

  def test_cpu_has_nothing_to_measure(self):
    with self.assertRaisesRegex(ValueError, "Name a GPU"):
      measure(programs.matmul(16), "cpu")

  def test_fit_blocks_takes_a_measurement(self):
    exact = lambda block_k, device: measure(programs.matmul(block_k), device)
    self.assertEqual(jsu.fit_blocks({"block_k": 256}, exact, device="L4"),
                     {"block_k": 64})


class SpillTest(support.TritonTestCase):

  @parameterized.parameters("L4", "MI250")
  def test_triton(self, device):
    self.require_compiler(device)
    crowded = programs.matmul(16, size=256, warps=8 if device == "L4" else 2)
    light = measure(programs.matmul(16), device)
    self.assertEqual((light.spilled_bytes, light.notes), (0, ()))
    heavy = measure(crowded, device)
    self.assertGreater(heavy.spilled_bytes, 256)
    self.assertTrue(heavy.fits)
    self.assertIn(f"spills {heavy.spilled_bytes} B", heavy.notes[0])
    with mock.patch.object(xla.Compiler, "start", side_effect=LookupError):
      cached = measure(crowded, device)
    self.assertEqual(cached.kernels[0].spilled_bytes, heavy.spilled_bytes)

  @absltest.skipIf(jax.__version_info__ < (0, 10), "it needs a GPU for that")
  def test_mosaic_every_time(self):
    for folder in "ab":  # The compiler has a cache of its own, and no log then.
      with mock.patch.dict(
          os.environ, JAX_SMEM_CACHE_DIR=str(self.folder / folder)):
        self.assertEqual(
            measure(programs.mosaic_copy(8), "H100").spilled_bytes, 0)

  def test_unknown_unless_every_kernel_is_assembled(self):
    (small, args), (large, _) = programs.matmul(16), programs.matmul(256)
    result = measure((lambda *args: (small(*args), large(*args)), args))
    self.assertEqual([each.spilled_bytes for each in result.kernels], [0, None])
    self.assertIsNone(result.spilled_bytes)

  def test_need_is_found_even_if_a_release_does_not_log_it(self):
    self.use_cache(self.folder)
    with mock.patch.object(xla._Worker, "log", return_value=""):
      result = measure(programs.matmul(64))
    self.assertEqual((result.bytes, result.spilled_bytes), (65536, None))


if __name__ == "__main__":
  absltest.main()
