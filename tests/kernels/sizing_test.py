"""Tests of what is cached of a call."""

import types
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
import programs
import support

import jax_smem_util as jsu
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels import sizing
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import plugins

LOWERED = types.SimpleNamespace(
    target="known", is_dropped=False, has_arrays=True, alone=lambda: "code")


def compiled(targets, is_kernel=True, is_dropped=False, built_for=()):
  """Returns the launches of a call that lowers to these custom calls."""
  call = mock.Mock(is_kernel=is_kernel, unlowered=lambda: launches.Launch(
      "k", None, built_for=built_for))
  call.compile.return_value = None
  lowered = [mock.Mock(target=each, is_dropped=is_dropped) for each in targets]
  known = mock.Mock(read=lambda *_: [launches.Launch("k", 7, grid=(0, 1, 1))])
  with (mock.patch.object(sizing.custom_calls, "in_module",
                          return_value=lowered),
        mock.patch.object(sizing, "_key", lambda *_: str(is_dropped)),
        mock.patch.dict(sizing.backends.BACKENDS, known=known)):
    found = sizing._compile(call, jsu.get_device("L4"))
  return [launch for [launch] in found]


class SizingTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.use_cache(self.folder)

  @parameterized.parameters(
      ({}, 1), ({"complaint": "no wgmma"}, 1),
      ({"complaint": "libdevice not found"}, 2),
      ({"unassembled": "Unsupported .version"}, 2))
  def test_only_a_verdict_on_the_kernel_is_kept(self, fields, compiles):
    found = [launches.Launch("a", 1, "known"),
             launches.Launch("b", 2, "known", **fields)]
    backend = mock.Mock(**{"read.return_value": found}, identity=lambda _: "")
    with mock.patch.dict(sizing.backends.BACKENDS, known=backend):
      for _ in range(2):
        self.assertEqual(sizing._read(LOWERED, jsu.get_device("L4")), found)
    self.assertEqual(backend.read.call_count, compiles)

  def test_kernel_is_read_once_for_each_gpu_wherever_it_is_called(self):
    backend = sizing.backends.BACKENDS["mosaic_gpu_v2"]
    with mock.patch.object(backend, "read", wraps=backend.read) as read:
      support.measure(programs.staged(128), support.SMALL)
      support.measure(programs.staged(128), support.SMALL)
      support.measure(programs.staged(128), "H100")
    self.assertEqual(read.call_count, 2)

  def test_warm_cache_does_not_hide_a_setting(self):
    if not hasattr(jax.config, "jax_pallas_poison_buffers"):
      self.skipTest("this JAX has no such setting")

    def scoped(x):
      def kernel(x_ref, out_ref):
        def body(unused):
          out_ref[...] = x_ref[...]
        pl.run_scoped(body, plgpu.SMEM((128,), "float32"))

      return programs.mosaic_call(kernel, programs.Array(x.shape, x.dtype))(x)

    program = scoped, [programs.Array((128,), "float32")]
    self.assertTrue(support.measure(program, support.SMALL).fits)
    jax.config.update("jax_pallas_poison_buffers", True)
    self.addCleanup(jax.config.update, "jax_pallas_poison_buffers", False)
    with self.assertRaisesRegex(jsu.KernelError, "poisoning"):
      support.measure(program, support.SMALL)

  def test_key_covers_the_toolchain(self):
    def key(plugin="a", ptxas="a", gpu="L4"):
      found = mock.Mock(return_value=mock.Mock(identity=ptxas))
      with (mock.patch.object(assembler, "find", found),
            mock.patch.dict(sizing.backends.BACKENDS, known=mock.Mock(
                identity=lambda _: "")),
            mock.patch.object(plugins, "get", lambda _: mock.Mock(
                identity=plugin))):
        return sizing._key(LOWERED, jsu.get_device(gpu))

    self.assertLen({key(), key(), key(plugin="b"), key(ptxas="b")}, 3)
    self.assertEqual(key(gpu="MI250"), key(gpu="MI250", ptxas="b"))
    self.assertNotEqual(key(gpu="H100"), key(gpu="H100 PCIe"))

  @parameterized.parameters(
      (True, [], [(0, "", False)]), (False, [], []), (False, ["Sharding"], []),
      (True, ["acme"], [(None, "", True)]),
      (True, ["Sharding", "known"], [(7, "known", False)]))
  def test_launches_of_lowered_code(self, is_kernel, targets, expected):
    self.assertEqual(
        [(it.bytes, it.target, bool(it.unsized))
         for it in compiled(targets, is_kernel=is_kernel)], expected)

  def test_kernel_that_is_launched_in_an_unknown_way(self):
    with self.assertRaisesRegex(jsu.MissingCompilerError, "unknown way"):
      compiled(["Sharding"])

  def test_grid_of_a_call_that_xla_drops_is_no_fault(self):
    self.assertEqual(compiled(["known"])[0].grid, (0, 1, 1))
    self.assertEqual(compiled(["known"], is_dropped=True)[0].grid, (1, 1, 1))

  def test_kernel_for_another_vendor_is_not_lowered(self):
    [it] = compiled(["known"], built_for=("rocm",))
    self.assertIsNone(it.bytes)


if __name__ == "__main__":
  absltest.main()
