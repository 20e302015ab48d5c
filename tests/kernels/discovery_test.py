"""Tests that every kernel in a function is found."""

import concurrent.futures
import functools
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax._src import core
from jax._src.interpreters import mlir
from jax._src.pallas import pallas_call
import jax.numpy as jnp
import numpy as np
import programs
import support
from support import measure

import jax_smem_util as jsu
from jax_smem_util._src.kernels import backends
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.backends import base


class DiscoveryTest(support.TritonTestCase):

  def test_transformations(self):
    fn, (x, y) = programs.matmul(64, interpret=True)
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
            x, y, tpu=programs.matmul(16)[0], cuda=fn),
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

    self.assertEqual(measure(exported(*programs.matmul(128))).kernels,
                     (jsu.Kernel("matmul_kernel", 131072),))
    # A new thread has none of the MLIR dialects that exporting has loaded.
    with concurrent.futures.ThreadPoolExecutor() as pool:
      result = pool.submit(measure, exported(*programs.mosaic_copy(8)), "H100")
    self.assertEqual(
        result.result().kernels, (jsu.Kernel("copy_kernel", 4104),))
    with self.assertRaisesRegex(jsu.MissingCompilerError, "Export it for one"):
      measure(exported(*programs.matmul(64), ["cuda", "rocm"]))

  def test_kernel_behind_another_librarys_primitive(self):
    fn, args = programs.matmul(64)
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
    fn, args = programs.matmul(64)
    with mock.patch.object(pallas_call.pallas_call_p, "name", "launch"):
      with self.assertRaisesRegex(jsu.MissingCompilerError, "primitive launch"):
        measure((fn, args))
      with self.assertRaisesRegex(jsu.MissingCompilerError, "primitive launch"):
        with jsu.simulate_device("L4"):
          fn(*args)

  def test_custom_derivative_in_program_order(self):
    forward, (x, y) = programs.matmul(256, name="forward")
    backward, _ = programs.matmul(64, name="backward")
    fn = jax.custom_vjp(lambda x: forward(x, y))
    fn.defvjp(lambda x: (forward(x, y), x),
              lambda x, _: (x * backward(x, y)[0, 0].astype(x.dtype),))
    result = jsu.measure(jax.grad(lambda x: fn(x).sum()), x, device="L4")
    self.assertEqual(result.kernels, (jsu.Kernel("forward", 262144),
                                      jsu.Kernel("backward", 65536)))

  def test_pytrees_keywords_and_static_arguments(self):
    def program(inputs, *, fn, block_k):
      return programs.matmul(block_k)[0](inputs["x"], fn[0])

    x, y = programs.matmul(64)[1]
    result = jsu.measure(program, {"x": programs.Array(x.shape, x.dtype)},
                         fn=[y], block_k=64, device="L4")
    self.assertEqual(result.bytes, 65536)


class TargetsTest(parameterized.TestCase):

  @parameterized.parameters(
      ("mosaic_gpu_v2", True), ("CuteDSLRT_NvJaxCutlassCall", True),
      ("CuTeDSL_call", True), ("myTritonCall", True), ("pallas.next", True),
      ("plan_execute", False), ("cutensor_contract", False))
  def test_target(self, target, is_a_kernel):
    self.assertEqual(backends.launches_a_kernel(target), is_a_kernel)

  def test_other_ffi_call_is_no_kernel_and_no_error(self):
    x = np.ones(8, np.float32)
    fn = jax.ffi.ffi_call("plan_execute", x)
    self.assertEmpty(measure((fn, [x])).kernels)

  def test_new_back_end_takes_one_class_and_one_entry(self):
    class New(base.Backend):

      def read(self, call, device):
        return [launches.Launch("new", call.settings["size"].value)]

      def overflow_error(self, finding):
        return MemoryError(finding.bytes)

    x = np.ones(8, np.float32)
    fn = functools.partial(jax.ffi.ffi_call("acme_launch", x), size=2**17)
    with mock.patch.dict(backends.BACKENDS, acme_launch=New()):
      self.assertEqual(measure((fn, [x])).kernels, (jsu.Kernel("new", 2**17),))
      with jsu.simulate_device("L4"):
        self.assertRaises(MemoryError, fn, x)


if __name__ == "__main__":
  absltest.main()
