"""Tests of what a simulation sees of a computation."""

import dataclasses
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
import numpy as np

from jax_smem_util._src.common import patching
from jax_smem_util._src.jax_bridge import hooks
from jax_smem_util._src.jax_bridge import lowering


def dispatches(fn, calls=1, **options):
  seen = []

  def handle(dispatch):
    seen.append(dispatch)
    return dispatch.run(**options)

  with patching.Patches(lambda: [hooks.on_dispatch(handle)]):
    for _ in range(calls):
      fn(np.float32(1))
  return seen


def mesh():
  return jax.sharding.Mesh(np.array(jax.devices()[:1]), ["x"])


class HooksTest(parameterized.TestCase):

  @parameterized.parameters((True, 3), (False, 1))
  def test_only_what_is_watched_comes_again(self, watch, times):
    self.assertLen(dispatches(jax.jit(lambda x: -x), 3, watch=watch), times)

  def test_where_it_runs(self):
    whole = jax.sharding.PartitionSpec()
    asked = jax.sharding.NamedSharding(mesh(), whole)
    [plain] = dispatches(jax.jit(lambda x: -x, out_shardings=asked))
    self.assertEqual(plain.shardings_asked, [asked])
    self.assertFalse(plain.may_leave_the_default_device())
    [mapped] = dispatches(jax.jit(jax.shard_map(
        abs, mesh=mesh(), in_specs=whole, out_specs=whole)))
    self.assertEqual(mapped.shardings_asked, [None])
    self.assertTrue(mapped.may_leave_the_default_device())

  def test_one_argument_elsewhere_is_enough_to_leave(self):
    [dispatch] = dispatches(jax.jit(lambda x: -x))
    elsewhere = mock.Mock(jax.sharding.Sharding, device_set={"another"})
    args = (jax.numpy.ones(1), mock.Mock(sharding=elsewhere))
    self.assertTrue(
        dataclasses.replace(dispatch, args=args).may_leave_the_default_device())

  @parameterized.parameters(True, False)
  def test_check_is_not_optimized(self, optimize):
    real = mock.Mock(return_value=(1, 2))
    dispatch = hooks.Dispatch(real, (), {"compiler_options_kvs": ()})
    dispatch.run(optimize=optimize)
    self.assertLen(real.call_args.kwargs["compiler_options_kvs"], not optimize)

  def test_rule_is_replaced(self):
    def substitute(equation):
      platforms.append(equation.platforms)
      return lowering.zeros

    platforms = []
    with patching.Patches(lambda: [hooks.on_equation(substitute)]):
      out = jax.jit(lambda x: jax.lax.cbrt(x))(np.float32(8))
    self.assertEqual((out.item(), list(map(len, platforms))), (0, [1]))


if __name__ == "__main__":
  absltest.main()
