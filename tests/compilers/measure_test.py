"""Tests of `measure`, against the real compilers."""

import concurrent.futures
import functools
import inspect
import os
import pathlib
import signal
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax._src import core
from jax._src.interpreters import mlir
from jax._src.pallas import pallas_call
from jax.experimental import pallas as pl
import jax.numpy as jnp
import kernels
import numpy as np
import support

import jax_smem_util as jsu
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.jax_bridge import posing
from jax_smem_util._src.kernels import discovery
from jax_smem_util._src.kernels import fingerprint
from jax_smem_util._src.toolchain import plugins
from jax_smem_util._src.toolchain import xla

MEASURE = """
import kernels, jax_smem_util as jsu
fn, args = kernels.matmul(64)
print(jsu.measure(fn, *args, device="{}").bytes)
"""
# Leaves a thread waiting for a compile that takes minutes.
BUSY = MEASURE.format("L4") + """
import os, signal, sys, threading, jax.numpy as jnp
from jax_smem_util._src.toolchain import xla
sys.stdout.flush()
worker, waiting = xla.get(jsu.get_device("L4")).start(), threading.Event()
poll = worker.socket.poll
worker.socket.poll = lambda seconds: waiting.set() or poll(seconds)
slow, x = kernels.mapped(
    lambda x: jnp.dot(x, x, precision="highest"), (512, 512))
threading.Thread(target=lambda: jsu.measure(slow, *x, device="L4")).start()
waiting.wait()
"""


def measure(program, device="L4"):
  fn, args = program
  return jsu.measure(fn, *args, device=device)


class CudaTestCase(support.TestCase):

  def setUp(self):
    super().setUp()
    self.require_triton()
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
    with self.assertLogs(level="WARNING") as logs:
      result = jsu.measure(jnp.sin, np.ones(4), device="L4")
    self.assertIn("sin has no kernel on NVIDIA L4", logs.output[0])
    self.assertEqual((result.kernels, result.bytes, result.fits), ((), 0, True))
    self.assertEqual(measure(kernels.mapped(jnp.exp, (128,))).kernels,
                     (jsu.Kernel("mapped_kernel", 0),))

  @parameterized.parameters(
      (lambda: kernels.mosaic_wgmma(64), "L4", "wgmma"),
      (lambda: kernels.mosaic_wgmma(64), "B200", "wgmma"),
      (lambda: kernels.mosaic_wgmma(1024), "RTX 5090", "wgmma"),
      (lambda: kernels.mosaic_copy(8), "A100", "Hopper|bulk|mbarrier"),
      (lambda: kernels.mapped(jnp.exp, (100,)), "L4", "power of 2"),
      (lambda: kernels.mosaic_scratch(454), "H100", "one static byte"),
      (lambda: kernels.matmul(16, warps=3), "L4", "power of two, not 3"),
      (lambda: kernels.matmul(16), "T4", "Ampere"),
      (lambda: kernels.matmul(16, size=512), "B200", "Tensor memory"))
  def test_kernel_that_cannot_run_is_an_error(self, program, device, cause):
    with self.assertRaisesRegex(
        jsu.KernelError, f"(?s){device} cannot run the kernel.*({cause})") as e:
      measure(program(), device)
    self.assertIsNone(jsu.parse_smem_error(e.exception))

  def test_hopper_has_wgmma(self):
    self.assertEqual(measure(kernels.mosaic_wgmma(64), "H100").bytes, 16384)

  def test_kernel_with_no_output(self):
    fn = kernels.triton_call(lambda x_ref: None, ())
    self.assertEqual(measure((fn, [np.ones(8, np.float32)])).bytes, 0)

  @parameterized.parameters(
      (lambda: kernels.matmul(16), "def matmul_kernel"),
      (lambda: kernels.mosaic_scratch(2), "def scratch_kernel"),
      (lambda: kernels.mosaic_low_level(2), "as_gpu_kernel"))
  def test_source_is_the_definition(self, program, text):
    path, line = measure(program(), "H100").kernels[0].source.split(":")
    lines = pathlib.Path(path).read_text().split("\n")
    self.assertIn(text, lines[int(line) - 1])

  @parameterized.parameters(64, 1024)
  def test_mosaics_lower_level_api(self, rows):
    self.assertEqual(measure(kernels.mosaic_low_level(rows), "H100").kernels,
                     (jsu.Kernel("low_level_kernel", 512 * rows),))

  def test_jaxs_persistent_matmul(self):
    from jax.experimental.pallas.ops.gpu import hopper_matmul_mgpu as hopper

    config = hopper.TuningConfig(
        tile_m=128, tile_n=128, tile_k=64, max_concurrent_steps=2)
    x = kernels.Array((4096, 4096), jnp.float16)
    added = [None] * ("c" in inspect.signature(hopper.matmul).parameters)
    result = jsu.measure(hopper.matmul, x, x, *added, config, device="H100")
    self.assertBetween(result.bytes, 131072, 131072 + 128)

  def test_measurement_for_another_device_is_refused(self):
    on_l4 = lambda block_k: measure(kernels.matmul(block_k), "L4")
    with self.assertRaisesRegex(ValueError, "for NVIDIA L4, not NVIDIA H100"):
      jsu.fit_blocks({"block_k": 128}, on_l4, device="H100")

  def test_cpu_has_nothing_to_measure(self):
    with self.assertRaisesRegex(ValueError, "Name a GPU"):
      measure(kernels.matmul(16), "cpu")

  def test_fit_blocks_takes_a_measurement(self):
    exact = lambda block_k, device: measure(kernels.matmul(block_k), device)
    self.assertEqual(jsu.fit_blocks({"block_k": 256}, exact, device="L4"),
                     {"block_k": 64})


class SpillTest(CudaTestCase):

  @parameterized.parameters("L4", "MI250")
  def test_triton(self, device):
    self.require_compiler(device)
    crowded = kernels.matmul(16, size=256, warps=8 if device == "L4" else 2)
    light = measure(kernels.matmul(16), device)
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
            measure(kernels.mosaic_copy(8), "H100").spilled_bytes, 0)

  def test_unknown_unless_every_kernel_is_assembled(self):
    (small, args), (large, _) = kernels.matmul(16), kernels.matmul(256)
    result = measure((lambda *args: (small(*args), large(*args)), args))
    self.assertEqual([each.spilled_bytes for each in result.kernels], [0, None])
    self.assertIsNone(result.spilled_bytes)

  def test_need_is_found_even_if_a_release_does_not_log_it(self):
    with mock.patch.object(xla._Worker, "log", return_value=""):
      result = measure(kernels.matmul(64))
    self.assertEqual((result.bytes, result.spilled_bytes), (65536, None))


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

  def test_exported_function(self):
    def exported(fn, args, platforms=("cuda",)):
      with jsu.simulate_device("H100"):
        return jax.export.export(
            jax.jit(fn), platforms=platforms, disabled_checks=[
                jax.export.DisabledSafetyCheck.custom_call(target)
                for target in ("__gpu$xla.gpu.triton", "mosaic_gpu_v2")]
        )(*args).call, args

    self.assertEqual(measure(exported(*kernels.matmul(128))).kernels,
                     (jsu.Kernel("matmul_kernel", 131072),))
    # A new thread has none of the MLIR dialects that exporting has loaded.
    with concurrent.futures.ThreadPoolExecutor() as pool:
      result = pool.submit(measure, exported(*kernels.mosaic_copy(8)), "H100")
    self.assertEqual(
        result.result().kernels, (jsu.Kernel("copy_kernel", 4104),))
    with self.assertRaisesRegex(jsu.MissingCompilerError, "Export it for one"):
      measure(exported(*kernels.matmul(64), ["cuda", "rocm"]))

  def test_kernel_behind_another_librarys_primitive(self):
    fn, args = kernels.matmul(64)
    hidden = core.Primitive("hidden")
    hidden.def_abstract_eval(lambda *_: core.ShapedArray((128, 128), "float32"))
    mlir.register_lowering(hidden, mlir.lower_fun(fn, multiple_results=False))
    self.assertEqual(measure((hidden.bind, args)).bytes, 65536)

  def test_kernel_that_cannot_be_sized_is_named(self):
    x = np.ones(8, np.float32)
    fn = jax.ffi.ffi_call("CuteDSLRT_NvJaxCutlassCall", x)
    with self.assertRaisesRegex(jsu.MissingCompilerError, "CuteDSLRT"):
      measure((fn, [x]))

  def test_renamed_kernel_primitive_is_refused(self):
    fn, args = kernels.matmul(64)
    with mock.patch.object(pallas_call.pallas_call_p, "name", "launch"):
      with self.assertRaisesRegex(jsu.MissingCompilerError, "primitive launch"):
        measure((fn, args))
      with self.assertRaisesRegex(jsu.MissingCompilerError, "primitive launch"):
        with jsu.simulate_device("L4"):
          fn(*args)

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
    with mock.patch.object(lowering, "lower", side_effect=LookupError):
      self.assertEqual(measure(kernels.mosaic_copy(8), "H100"), first)

  def test_tritons_variables_are_in_the_key(self):
    with mock.patch.dict(os.environ, DISABLE_MMA_V3="1"):
      self.assertEqual(measure(kernels.matmul(128), "H100").bytes, 131072)
    self.assertEqual(measure(kernels.matmul(128), "H100").bytes, 196608)

  def test_key_tells_apart_what_printing_does_not(self):
    def key(factor=1.0, step=1, warps=4, index=slice(0, 8)):
      def kernel(x_ref, out_ref):
        out_ref[index] = x_ref[index] * factor

      spec = pl.BlockSpec((16,), lambda i: i * step)
      x = kernels.Array((64,), jnp.float32)
      fn = kernels.triton_call(
          kernel, x, warps=warps, grid=2, in_specs=[spec], out_specs=spec)
      with posing.pose(jsu.get_device("L4"), poses.Purpose.TRACE) as gpu:
        [call] = discovery.in_function(fn, (x,), {}, gpu)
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
    worker.process.send_signal(signal.SIGSTOP)
    kill = lambda _: worker.process.kill() or True
    with mock.patch.object(worker.socket, "poll", kill):
      with self.assertRaisesRegex(jsu.KernelError, "crashed with status -9"):
        measure(kernels.matmul(32))
    self.assertEqual(measure(kernels.matmul(64)).bytes, 65536)

  def test_interrupt_leaves_no_stale_answer(self):
    measure(kernels.matmul(16))
    worker = xla.get(jsu.get_device("L4")).start()
    interrupt = mock.Mock(side_effect=KeyboardInterrupt)
    with mock.patch.object(worker.socket, "recv", interrupt):
      self.assertRaises(KeyboardInterrupt, measure, kernels.matmul(128))
    self.assertEqual(measure(kernels.matmul(64)).bytes, 65536)

  def test_slow_compile_is_announced_and_then_stopped(self):
    measure(kernels.matmul(16))
    xla.get(jsu.get_device("L4")).start().process.send_signal(signal.SIGSTOP)
    with (mock.patch.dict(os.environ, JAX_SMEM_COMPILE_TIMEOUT="0.5"),
          mock.patch.object(xla, "_SLOW", 0.01), self.assertLogs() as logs,
          self.assertRaisesRegex(jsu.KernelError, "JAX_SMEM_COMPILE_TIMEOUT")):
      measure(kernels.matmul(32))
    self.assertIn("Still compiling matmul_kernel for NVIDIA L4", logs.output[0])
    self.assertEqual(measure(kernels.matmul(64)).bytes, 65536)

  def test_fork_while_another_thread_measures(self):
    result = self.script(BUSY + """
if not (child := os.fork()):
  signal.alarm(60)
  fn = kernels.matmul(128, stages=2)[0]
  print(jsu.measure(fn, *args, device="L4").bytes, flush=True)
  os._exit(0)
os._exit(os.waitpid(child, 0)[1])
""")
    self.assertEqual(result.stdout.split(), ["65536", "65536"])

  def test_worker_ends_with_its_parent(self):
    result = self.script(BUSY + """
print(worker.process.pid, flush=True)
os.kill(os.getpid(), signal.SIGTERM)
""", status=-signal.SIGTERM)
    self.assert_process_ends(result.stdout.split()[-1])


class MissingCompilerTest(support.TestCase):

  @parameterized.parameters(("L4", "[cuda]"), ("MI250", "[rocm]"))
  def test_names_the_extra(self, device, extra):
    self.require_triton()
    result = self.script(
        MEASURE.format(device), status=1, PYTHONPATH=self.hide_compilers())
    self.assertIn(extra, result.stderr.splitlines()[-1])

  def test_versions_that_crash_or_differ_are_refused(self):
    def find(platform):
      plugins.get(jsu.get_device({"cuda": "L4", "rocm": "MI250"}[platform]))

    with mock.patch("jaxlib.version.__version__", "0.9.1"):
      with self.assertRaisesRegex(jsu.MissingCompilerError, "0.10.2 or later"):
        find("rocm")
    with mock.patch("jaxlib.version.__version__", "0.9.2"):
      with self.assertRaisesRegex(jsu.MissingCompilerError, "another release"):
        find("cuda")
    with mock.patch("jaxlib.version.__version__", "9.9.9"):
      with self.assertRaisesRegex(jsu.MissingCompilerError, "jaxlib 9.9.9"):
        find("cuda")
      with self.assertRaisesRegex(jsu.MissingCompilerError, "0.10.2 to 0.12.0"):
        find("rocm")

  @parameterized.parameters(
      ("cuda", "0.12.1", "Install the [cuda] extra"),
      ("cuda", "0.12.2", "only for JAX 0.8.0 to 0.12.1"),
      ("rocm", "0.12.1", "only for JAX 0.10.2 to 0.12.0"))
  def test_advice_names_only_what_exists(self, platform, version, said):
    with mock.patch("os.uname", return_value=mock.Mock(machine="x86_64")):
      self.assertIn(said, plugins.advice(platform, version))
    with mock.patch("sys.platform", "darwin"):
      self.assertNotIn("nstall", plugins.advice(platform, version))

  def test_unsupported_jax(self):
    result = self.script(
        "import jax, jax_smem_util as jsu; del jax.sharding.AbstractDevice\n"
        "jsu.measure(print, device='L4')", status=1)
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
