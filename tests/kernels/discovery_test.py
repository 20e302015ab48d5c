"""Tests that every kernel in a function is found."""

import concurrent.futures
import functools
import importlib
from unittest import mock
import warnings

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
from jax_smem_util._src.kernels import discovery
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.backends import base

SQUARE = programs.Array((8, 8), jnp.float32)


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
    both = measure(exported(*programs.matmul(64), ["cuda", "rocm"]))
    self.assertIn("Export it for one", both.not_checked[0])

  def test_kernel_behind_another_librarys_primitive(self):
    fn, args = programs.matmul(64)
    hidden = core.Primitive("hidden")
    hidden.def_abstract_eval(lambda *_: core.ShapedArray((128, 128), "float32"))
    mlir.register_lowering(hidden, mlir.lower_fun(fn, multiple_results=False))
    self.assertEqual(measure((hidden.bind, args)).bytes, 65536)

  def test_renamed_kernel_primitive_is_still_sized(self):
    fn, args = programs.matmul(128)
    with mock.patch.object(pallas_call.pallas_call_p, "name", "launch"):
      self.assertEqual(measure((fn, args)).bytes, 131072)
      with self.assertRaisesRegex(Exception, "requested 131072"):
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


def named(fn, *args):
  """Returns the needs of `fn` and a small kernel, and what is not checked."""
  small, [row] = programs.mosaic_scratch(2)
  result = jsu.measure(
      lambda row, *args: (small(row), fn(*args)), row, *args, device="H100")
  assert result.exact == (not result.not_checked)
  assert set(result.not_checked) <= set(result.notes)
  return [each.bytes for each in result.kernels], " ".join(result.not_checked)


class NotUnderstoodTest(parameterized.TestCase):

  @parameterized.parameters(
      "cutile_launch", "flash_mha_fwd", "CuteDSLRT_NvJaxCutlassCall",
      "triton_kernel_call")
  def test_ffi_target_is_named_and_other_kernels_are_sized(self, target):
    sizes, words = named(jax.ffi.ffi_call(target, SQUARE), SQUARE)
    self.assertEqual(sizes, [1024])
    self.assertRegex(words, f"discovery_test.py.*{target}")

  def test_exported_function_with_both(self):
    fn, [row] = programs.mosaic_scratch(4)
    allowed = map(jax.export.DisabledSafetyCheck.custom_call,
                  ("acme_gemm", "mosaic_gpu_v2"))
    with jsu.simulate_device("H100"):
      exported = jax.export.export(
          jax.jit(lambda x: fn(jax.ffi.ffi_call("acme_gemm", row)(x))),
          disabled_checks=list(allowed))(row)
    sizes, words = named(exported.call, row)
    self.assertEqual(sizes, [1024, 2048])
    self.assertIn("acme_gemm", words)

  def test_callback(self):
    _, words = named(lambda x: jax.pure_callback(np.sin, SQUARE, x), SQUARE)
    self.assertIn("pure_callback", words)

  def test_another_librarys_primitive_that_holds_a_jaxpr(self):
    wrapper = core.Primitive("wrapper")
    wrapper.def_abstract_eval(lambda x, body: x)
    bind = functools.partial(wrapper.bind, body=jax.make_jaxpr(jnp.sin)(SQUARE))
    self.assertIn("in wrapper", named(bind, SQUARE)[1])
    mlir.register_lowering(wrapper, mlir.lower_fun(
        lambda x, body: jax.ffi.ffi_call("acme_gemm", SQUARE)(x), False))
    self.assertIn("acme_gemm", named(lambda x: bind(x + 1), SQUARE)[1])

  def test_executor(self):
    if not importlib.util.find_spec("jax.executor"):
      self.skipTest("this JAX has no jax.executor")
    executor = importlib.import_module("jax.executor")
    large, [row] = programs.mosaic_scratch(1000)

    @executor.jit
    def program(ref):
      executor.copy(executor.call_jax(lambda r: large(r[...]), ref), ref)

    self.assertIn("thunky", named(lambda x: program(jax.new_ref(x)), row)[1])

  def test_jaxs_own_operations_are_silent(self):
    def linear_algebra(x):
      return jnp.linalg.qr(x), jnp.fft.fft(x), jnp.sort(x), jax.lax.top_k(x, 2)

    def everyday(x):
      jax.debug.print("{}", x)
      relu = jax.checkpoint(lambda x: jax.nn.relu(x).sum())
      solved = jax.lax.custom_linear_solve(
          jnp.negative, x, lambda _, b: jnp.ldexp(b, 1))
      return (linear_algebra(x), jax.grad(relu)(x), x.at[0].apply(jnp.sin),
              jax.random.gamma(jax.random.key(0), x), solved)

    exported = jax.export.export(jax.jit(linear_algebra), platforms=["cuda"])
    self.assertEqual(named(everyday, SQUARE), ([1024], ""))
    self.assertEqual(named(exported(SQUARE).call, SQUARE), ([1024], ""))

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


class WalkTest(parameterized.TestCase):

  @parameterized.parameters(
      ("cuda", [["tpu"], ["cuda"], None], [1]),
      ("rocm", [["tpu"], ["cuda"], None], [2]),
      ("rocm", [["tpu"], ["cuda"], ["cpu"]], []), ("cuda", None, [0, 1, 2]))
  def test_branch_of_a_platform(self, platform, platforms, taken):
    eqn = mock.Mock(params={"branches_platforms": platforms})
    with mock.patch.object(
        discovery.jaxprs, "in_params", return_value=[0, 1, 2]):
      self.assertEqual(discovery._taken_on(platform, eqn), taken)

  def test_call_has_the_mesh_around_it(self):
    call = jax.ffi.ffi_call("acme_gemm", SQUARE)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("i",))
    whole = jax.sharding.PartitionSpec()
    mapped = jax.shard_map(
        call, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
    jaxpr = jax.make_jaxpr(lambda x: (call(x), mapped(x)))(SQUARE)
    self.assertEqual(
        [each.mesh.axis_names for each in discovery.in_jaxpr(jaxpr, "cuda")],
        [(), ("i",)])

  @parameterized.parameters(
      (programs.Array((1,), "float64"), True), (np.ones(1), False),
      (SQUARE, False))
  def test_type_that_jax_narrows_is_named(self, array, is_named):
    with (mock.patch.object(discovery.logger, "warning") as warning,
          warnings.catch_warnings(action="ignore")):  # Newer JAX has its own.
      jsu.measure(jnp.sin, array, device="L4")
    self.assertEqual(warning.called, is_named)


if __name__ == "__main__":
  absltest.main()
