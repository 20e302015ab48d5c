"""Tests of what is cached of a call."""

from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import programs
import support

import jax_smem_util as jsu
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels import sizing
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import plugins


def compiled(targets, is_kernel=True, is_dropped=False, built_for=()):
  """Returns the launches of a call that lowers to these custom calls."""
  call = mock.Mock(is_kernel=is_kernel, unlowered=lambda: launches.Launch(
      "k", None, built_for=built_for))
  lowered = [mock.Mock(target=each, is_dropped=is_dropped) for each in targets]
  known = mock.Mock(read=lambda *_: [launches.Launch("k", 7, grid=(0, 1, 1))])
  with (mock.patch.object(sizing.custom_calls, "within", return_value=lowered),
        mock.patch.dict(sizing.backends.BACKENDS, known=known)):
    found = sizing._compile(call, jsu.get_device("L4"), is_cached=True)
  return [launch for [launch] in found]


class SizingTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.use_cache(self.folder)

  @parameterized.parameters(
      ("key", {}, 1), (None, {}, 2), ("key", {"complaint": "no wgmma"}, 1),
      ("key", {"complaint": "libdevice not found"}, 2),
      ("key", {"unassembled": "Unsupported .version"}, 2))
  def test_only_a_verdict_on_the_kernel_is_kept(self, key, fields, compiles):
    found = [[launches.Launch("a", 1), launches.Launch("b", 2, **fields)]]
    compile_now = mock.Mock(return_value=found)
    for _ in range(2):
      self.assertEqual(sizing._cached(key, compile_now), found)
    self.assertEqual(compile_now.call_count, compiles)

  def test_kernel_is_lowered_once_for_each_gpu(self):
    with mock.patch.object(lowering, "lower", wraps=lowering.lower) as lower:
      for gpu in ("H100", "H100", "B200"):
        support.measure(programs.staged(512), gpu)
    self.assertEqual(lower.call_count, 2)

  def test_key_covers_the_toolchain(self):
    def key(plugin="a", ptxas="a", gpu="L4"):
      found = mock.Mock(return_value=mock.Mock(identity=ptxas))
      with (mock.patch.object(assembler, "find", found),
            mock.patch.object(plugins, "get", lambda _: mock.Mock(
                identity=plugin))):
        return sizing._key(jsu.get_device(gpu), "kernel")

    self.assertLen({key(), key(), key(plugin="b"), key(ptxas="b")}, 3)
    self.assertEqual(key(gpu="MI250"), key(gpu="MI250", ptxas="b"))
    self.assertIsNone(sizing._key(jsu.get_device("L4"), None))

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
