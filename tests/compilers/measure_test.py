"""Tests of `measure`, against the real compilers."""

import concurrent.futures
import functools
import os
import signal
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax.experimental import pallas as pl
import jax.numpy as jnp
import kernels
import numpy as np
import support

import jax_smem_util as jsu
from jax_smem_util._src.compilers import fingerprint
from jax_smem_util._src.compilers import tracing
from jax_smem_util._src.compilers import xla

MEASURE = """
import kernels, jax_smem_util as jsu
fn, args = kernels.matmul(64)
print(jsu.measure(fn, *args, device="{}").bytes)
"""


def measure(program, device="L4"):
  fn, args = program
  return jsu.measure(fn, *args, device=device)


class CudaTestCase(support.TestCase):

  def setUp(self):
    super().setUp()
    self.require_compiler("L4")
    self.cache = self.folder / "cache"
    self.enter_context(
        mock.patch.dict(os.environ, JAX_SMEM_CACHE_DIR=str(self.cache)))


class FigureTest(CudaTestCase):

  @parameterized.parameters(
      ("A100", 131072, True), ("L4", 131072, False), ("H100", 196608, True),
      ("sm_87", 131072, True), ("B200", 196624, True), ("GB10", 131072, False),
      ("MI250", 131072, False), ("MI355X", 131072, True),
      ("gfx1201", 131072, False))
  def test_triton(self, device, need, fits):
    self.require_compiler(device)
    result = measure(kernels.matmul(128), device)
    self.assertEqual(result.kernels, (jsu.Kernel("matmul_kernel", need),))
    self.assertEqual((result.bytes, result.fits, result.exact, result.device),
                     (need, fits, True, jsu.get_device(device)))

  @parameterized.parameters(
      ("H100", 256, True), ("RTX PRO 6000", 256, False), ("B200", 1024, False))
  def test_mosaic(self, device, rows, fits):
    result = measure(kernels.mosaic_scratch(rows), device)
    self.assertEqual((result.bytes, result.fits), (512 * rows, fits))

  def test_no_kernel_and_no_need(self):
    result = jsu.measure(jnp.sin, np.ones(4), device="L4")
    self.assertEqual((result.kernels, result.bytes, result.fits), ((), 0, True))
    self.assertEqual(measure(kernels.mapped(jnp.exp, (128,))).kernels,
                     (jsu.Kernel("mapped_kernel", 0),))

  @parameterized.parameters(
      (lambda: kernels.mosaic_wgmma(64), "L4", "wgmma"),
      (lambda: kernels.mosaic_wgmma(64), "B200", "wgmma"),
      (lambda: kernels.mosaic_wgmma(1024), "RTX 5090", "wgmma"),
      (lambda: kernels.mosaic_copy(8), "A100", r"Hopper|cp\.async\.bulk"),
      (lambda: kernels.mapped(jnp.exp, (100,)), "L4", "power of 2"),
      (lambda: kernels.mosaic_scratch(454), "H100", "one static byte"),
      (lambda: kernels.matmul(16), "T4", "Ampere"),
      (lambda: kernels.matmul(16, size=512), "B200", "Tensor memory"))
  def test_kernel_that_cannot_run_is_an_error(self, program, device, cause):
    with self.assertRaisesRegex(
        jsu.KernelError, f"(?s){device} cannot run the kernel.*({cause})") as e:
      measure(program(), device)
    self.assertIsNone(jsu.parse_smem_error(e.exception))

  def test_hopper_has_wgmma(self):
    self.assertEqual(measure(kernels.mosaic_wgmma(64), "H100").bytes, 16384)

  def test_cpu_has_nothing_to_measure(self):
    with self.assertRaisesRegex(ValueError, "Name a GPU"):
      measure(kernels.matmul(16), "cpu")

  def test_fit_blocks_takes_a_measurement(self):
    exact = lambda block_k, device: measure(kernels.matmul(block_k), device)
    self.assertEqual(jsu.fit_blocks({"block_k": 256}, exact, device="L4"),
                     {"block_k": 64})


class FindingTest(CudaTestCase):

  def test_transformations(self):
    fn, (x, y) = kernels.matmul(64, interpret=True)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("i",))
    whole = jax.sharding.PartitionSpec()
    wrappers = {
        "jit": jax.jit(fn),
        "remat": jax.checkpoint(fn),
        "vmap": lambda x, y: jax.vmap(fn, (0, None))(jnp.stack([x, x]), y),
        "scan": lambda x, y: jax.lax.scan(
            lambda c, _: (c + fn(x, y), None), jnp.zeros((128, 128)), length=3),
        "cond": lambda x, y: jax.lax.cond(
            x[0, 0] > 0, fn, lambda *_: jnp.zeros((128, 128)), x, y),
        "shard_map": jax.shard_map(
            fn, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False),
        "platform": lambda x, y: jax.lax.platform_dependent(
            x, y, tpu=kernels.matmul(16)[0], cuda=fn),
    }
    for name, wrapper in wrappers.items():
      with self.subTest(name):
        found = jsu.measure(wrapper, x, y, device="L4").kernels
        self.assertEqual([kernel.bytes for kernel in found], [65536])

  def test_custom_derivative_in_program_order(self):
    forward, (x, y) = kernels.matmul(256, name="forward")
    backward, _ = kernels.matmul(64, name="backward")
    fn = jax.custom_vjp(lambda x: forward(x, y))
    fn.defvjp(lambda x: (forward(x, y), x),
              lambda x, _: (x * backward(x, y)[0, 0].astype(x.dtype),))
    result = jsu.measure(jax.grad(lambda x: fn(x).sum()), x, device="L4")
    self.assertEqual(result.kernels, (jsu.Kernel("forward", 262144),
                                      jsu.Kernel("backward", 65536)))

  def test_pytrees_keywords_and_static_arguments(self):
    def program(inputs, *, fn, block_k):
      return kernels.matmul(block_k)[0](inputs["x"], fn[0])

    x, y = kernels.matmul(64)[1]
    result = jsu.measure(program, {"x": kernels.Array(x.shape, x.dtype)},
                         fn=[y], block_k=64, device="L4")
    self.assertEqual(result.bytes, 65536)


class CacheTest(CudaTestCase):

  def without_compiler(self):
    return mock.patch.object(xla.Compiler, "start", side_effect=LookupError)

  def test_new_process_fills_it_for_this_one(self):
    self.assertEqual(self.script(MEASURE.format("L4")).stdout, "65536\n")
    with self.without_compiler():
      self.assertEqual(measure(kernels.matmul(64)).bytes, 65536)
      self.assertRaises(LookupError, measure, kernels.matmul(64), "H100")
      self.assertRaises(LookupError, measure, kernels.matmul(64, stages=2))

  def test_mosaic_is_cached_too(self):
    first = measure(kernels.mosaic_copy(8), "H100")
    with self.without_compiler():
      self.assertEqual(measure(kernels.mosaic_copy(8), "H100"), first)

  def test_key_tells_apart_what_printing_does_not(self):
    def key(factor=1.0, step=1, warps=4, index=slice(0, 8)):
      def kernel(x_ref, out_ref):
        out_ref[index] = x_ref[index] * factor

      spec = pl.BlockSpec((16,), lambda i: i * step)
      x = kernels.Array((64,), jnp.float32)
      fn = kernels.triton_call(
          kernel, x, warps=warps, grid=2, in_specs=[spec], out_specs=spec)
      [call] = tracing.find_calls(fn, (x,), {}, jsu.get_device("L4"))
      return fingerprint.fingerprint(call.params)

    self.assertEqual(key(), key())
    self.assertLen({key(), key(factor=1.0000002), key(step=2), key(warps=8),
                    key(index=slice(8, 16)), None}, 6)
    self.assertIsNone(fingerprint.fingerprint({"callback": lambda: 0}))

  def test_corrupt_entry_is_measured_again(self):
    measure(kernels.matmul(64))
    [entry] = (self.cache / "kernels").iterdir()
    good = entry.read_bytes()
    for bad in (b"", b"\xff\xfe", good[:30], good.replace(b"65536", b"16384")):
      entry.write_bytes(bad)
      self.assertEqual(measure(kernels.matmul(64)).bytes, 65536)
      self.assertEqual(entry.read_bytes(), good)

  def test_unwritable_folder(self):
    self.cache.write_text("a file where a folder should be")
    self.assertEqual(measure(kernels.matmul(64)).bytes, 65536)


class IsolationTest(CudaTestCase):

  def test_threads(self):
    def job(i):
      if i % 2:
        return measure(kernels.mosaic_scratch(2 * i), "H100").bytes == 1024 * i
      device, need = (("L4", 65536), ("H100", 98304))[i % 4 // 2]
      return measure(kernels.matmul(64), device).bytes == need

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
      self.assertEqual(list(pool.map(job, range(16))), [True] * 16)

  @parameterized.parameters("L4", "MI250")
  def test_jax_is_left_quiet_and_as_it_was(self, device):
    self.require_compiler(device)
    result = self.script(MEASURE.format(device) + """
import jax.extend, warnings
state = lambda: (dict(jax.config.values), jax.extend.backend.backends().keys(),
                 jax.sharding.get_abstract_mesh(), list(warnings.filters))
before = state()
jsu.measure(kernels.matmul(32)[0], *args, device="H100")
assert state() == before
""", JAX_PLATFORMS="")
    self.assertEqual(result.stdout, "65536\n")
    self.assertNotIn("Traceback", result.stderr)

  def test_crash_is_an_error_and_the_next_kernel_is_fine(self):
    measure(kernels.matmul(16))
    worker = xla.get(jsu.get_device("L4")).start()
    receive = worker.receive

    def crash():
      worker.process.send_signal(signal.SIGKILL)
      return receive()

    with mock.patch.object(worker, "receive", crash):
      with self.assertRaisesRegex(jsu.KernelError, "crashed with status -9"):
        measure(kernels.matmul(32))
    self.assertEqual(measure(kernels.matmul(64)).bytes, 65536)

  def test_interrupt_leaves_no_stale_answer(self):
    measure(kernels.matmul(16))
    worker = xla.get(jsu.get_device("L4")).start()
    with mock.patch.object(worker, "receive", side_effect=KeyboardInterrupt):
      self.assertRaises(KeyboardInterrupt, measure, kernels.matmul(128))
    self.assertEqual(measure(kernels.matmul(64)).bytes, 65536)


class MissingCompilerTest(support.TestCase):

  @parameterized.parameters(("L4", "[cuda]"), ("MI250", "[rocm]"))
  def test_names_the_extra(self, device, extra):
    result = self.script(
        MEASURE.format(device), status=1, PYTHONPATH=self.hide_compilers())
    self.assertIn(extra, result.stderr.splitlines()[-1])

  def test_versions_that_crash_or_differ_are_refused(self):
    find = xla._find.__wrapped__
    with mock.patch("jaxlib.version.__version__", "0.9.1"):
      with self.assertRaisesRegex(jsu.MissingCompilerError, "0.10.2 or later"):
        find("rocm")
    with mock.patch("jaxlib.version.__version__", "0.9.2"):
      with self.assertRaisesRegex(jsu.MissingCompilerError, "another release"):
        find("cuda")
    with mock.patch("jaxlib.version.__version__", "9.9.9"):
      with self.assertRaisesRegex(jsu.MissingCompilerError, "jaxlib 9.9.9"):
        find("cuda")

  def test_unsupported_jax(self):
    result = self.script(
        "import jax; del jax.sharding.AbstractDevice" + MEASURE.format("L4"),
        status=1)
    self.assertIn("cannot measure with JAX", result.stderr.splitlines()[-1])

  def test_stand_ins(self):
    self.require_compiler("MI250")
    cache = self.folder / "cache"
    run = functools.partial(
        self.script, MEASURE.format("MI250"), JAX_SMEM_CACHE_DIR=str(cache),
        ROCM_PATH=str(self.folder / "rocm"))
    forget = lambda: [entry.unlink() for entry in cache.glob("kernels/*")]
    self.assertIn("needs a C compiler", run(status=1, CC="no-such-cc").stderr)
    run()
    forget()
    self.assertEqual(run(CC="no-such-cc").stdout, "65536\n")  # Built once.
    forget()
    next(cache.glob("rocm-*/libamdhip64*")).write_text("corrupt")
    self.assertEqual(run().stdout, "65536\n")
    forget()
    self.write("rocm/lib/libamdhip64.so", "")  # ROCm is there, in part.
    self.assertIn("ROCm is installed, but", run(status=1).stderr)


if __name__ == "__main__":
  absltest.main()
