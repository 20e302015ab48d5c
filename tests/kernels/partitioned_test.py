"""Tests that `custom_partitioning` is sized at each GPU's share."""

import json

from absl.testing import absltest
import jax
from jax.experimental import custom_partitioning
import programs
import support

import jax_smem_util as jsu

P = jax.sharding.PartitionSpec
ON_TWO_GPUS = """
import jax, jax.numpy as jnp, numpy as np, pytest
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
import jax_smem_util as jsu
from programs import doubled_in_smem

def split(whole):
  fn = custom_partitioning(whole)
  fn.def_partition(
      partition=lambda mesh, args, out: (
          mesh, doubled_in_smem, args[0].sharding, (args[0].sharding,)),
      sharding_rule="i j -> i j")
  return fn

mesh = Mesh(np.array(jax.devices()), ("x",))
both, hidden = split(doubled_in_smem), split(lambda x: 2 * x)

def rows(count):
  return jax.device_put(jnp.ones((count, 128)), NamedSharding(mesh, P("x")))

def test_share(): jax.jit(both)(rows(256))
def test_one_gpu(): jax.jit(both)(jnp.ones((64, 128)))
def test_ahead_of_time(): jax.jit(both).lower(rows(64)).compile()(rows(64))
def test_only_the_share_overflows(): jax.jit(hidden)(rows(512))

def test_beside_a_placeholder():
  jax.jit(lambda x, y: hidden(x) + y[0])(rows(32), jnp.ones(2**21))

def test_mapped():
  jax.jit(jax.shard_map(both, mesh=mesh, in_specs=P("x"), out_specs=P("x"),
                        check_vma=False))(rows(16))

def test_measure():
  assert jsu.measure(hidden, rows(128), device="H100").bytes == 32768
"""


class PartitionedTest(support.TestCase):

  @absltest.skipIf(jax.__version_info__ < (0, 9), "it names some as unchecked")
  def test_on_two_gpus(self):
    self.write("a_test.py", ON_TWO_GPUS)
    out = self.python(
        "-m", "jax_smem_util", "check", "--device", support.SMALL,
        "--device-count=2", "--baseline=b", "--update").stdout
    [gpu] = json.loads((self.folder / "b").read_text())["devices"].values()
    self.assertCountEqual(
        [(test.removeprefix("test_"), entry.get("bytes") or entry["fails"])
         for test, shown in gpu["tests"]["a_test.py"].items()
         for entry in shown],
        [("share", 65536), ("one_gpu", 32768), ("ahead_of_time", 16384),
         ("only_the_share_overflows", 131072), ("beside_a_placeholder", 8192),
         ("only_the_share_overflows", "an overflow"), ("mapped", 4096)])
    self.assertIn("7 tests ran", out)

  def test_with_no_devices_to_split_among(self):
    fn = custom_partitioning.custom_partitioning(programs.doubled_in_smem)
    fn.def_partition(partition=print, sharding_rule="i j -> i j")
    whole = programs.Array((64, 128), "float32")
    self.assertEqual(jsu.measure(fn, whole, device="H100").bytes, 32768)

    mesh = jax.sharding.AbstractMesh(
        (2,), ("x",), (jax.sharding.AxisType.Auto,))
    split = whole.update(sharding=jax.sharding.NamedSharding(mesh, P("x")))
    with jax.sharding.use_abstract_mesh(mesh):
      result = jsu.measure(fn, split, device="H100")
    self.assertEmpty(result.kernels)
    self.assertIn("each GPU's share", result.not_checked[0])


if __name__ == "__main__":
  absltest.main()
