"""Tests of placeholders, and of the watch on who reads them."""

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax._src.interpreters import pxla
import jax.numpy as jnp
import numpy as np

from jax_smem_util._src.common import patching
from jax_smem_util._src.jax_bridge import arrays


def placeholder(like):
  return arrays.placeholder(
      jax.typeof(like), arrays.on_one_device(jax.devices()[0]))


class ArraysTest(parameterized.TestCase):

  def setUp(self):
    super().setUp()
    self.heard = set()
    watch = patching.Patches(lambda: arrays.patches(
        lambda: self.heard.add("read"), lambda: self.heard.add("print"),
        watch.undo))
    self.enter_context(watch)

  @parameterized.parameters(
      (np.asarray, {"read"}), (float, {"read"}), (bool, {"read"}),
      (str, {"print"}), ("{:.1f}".format, {"print"}),
      (repr, set()), (jax.device_put, set()), (np.shape, set()))
  def test_watch(self, use, heard):
    use(jnp.float32(1))
    self.assertEmpty(self.heard)
    use(placeholder(1.0))
    self.assertEqual(self.heard, heard)

  @parameterized.parameters(
      jax.device_put, lambda x: x.addressable_data(0),
      lambda x: x.addressable_shards[0].data,
      lambda x: jax.make_array_from_single_device_arrays(
          x.shape, x.sharding, [x]),
      lambda x: jax.make_array_from_callback(x.shape, x.sharding, lambda _: x),
      lambda x: jax.device_put([jnp.ones(2), x], jax.devices()[0])[1],
      lambda x: jax.device_put(x, jax.sharding.NamedSharding(
          jax.make_mesh((1,), ("x",)), jax.sharding.PartitionSpec())))
  def test_copy_is_one_too(self, copy):
    self.assertTrue(arrays.is_placeholder(copy(placeholder(np.ones(2)))))
    self.assertFalse(arrays.is_placeholder(copy(jnp.ones(2))))

  def test_shard_that_must_be_moved(self):
    shard, device = np.zeros(2, np.float32), jax.devices()[0]
    for is_marked in (False, True):
      whole = pxla.batched_device_put(
          jax.typeof(shard), arrays.on_one_device(device), [shard], [device])
      self.assertEqual(arrays.is_placeholder(whole), is_marked)
      arrays.mark(shard)

  def test_key(self):
    key = jax.random.key(0)
    self.assertTrue(arrays.can_make(jax.typeof(key)))
    self.assertTrue(arrays.is_placeholder(placeholder(key)))
    self.assertIn("Placeholder", repr(placeholder(1.0)))

  def test_donation_takes_one_argument_for_each_output(self):
    args = [jnp.ones(size) for size in (2, 3, 2, 2)]
    arrays.donate(args, [False, True, True, True], [jnp.ones(2)])
    self.assertEqual([arg.is_deleted() for arg in args],
                     [False, False, True, False])

  def test_reference(self):
    ref, other = jax.new_ref(1.0), jax.new_ref(1.0)
    arrays.mark(ref)
    self.assertEqual(list(map(arrays.is_placeholder, (ref, other))),
                     [True, False])

  def test_what_has_no_values_to_make_up(self):
    self.assertFalse(arrays.can_make(jax.typeof(jax.lax.create_token())))
    self.assertIsInstance(
        placeholder(np.zeros(2, jax.dtypes.float0)), np.ndarray)

  def test_real_array_beside_a_placeholder_is_copied_as_it_is(self):
    real, _ = jax.device_put([jnp.ones(2), placeholder(1.0)], jax.devices()[0])
    self.assertFalse(arrays.is_placeholder(real))


if __name__ == "__main__":
  absltest.main()
