"""Tests of which computations a check-only run leaves out."""

import types

from absl.testing import absltest
from absl.testing import parameterized
import jax
import jax.numpy as jnp
import numpy as np

from jax_smem_util._src.jax_bridge import arrays
from jax_smem_util._src.simulation import placeholders
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import trackers


def kernel(**facts):
  return types.SimpleNamespace(
      **{"must_be_interpreted": False, "prints": False} | facts)


def printing(x):
  jax.debug.print("{}", x)
  return x


class PlaceholdersTest(parameterized.TestCase):

  @parameterized.parameters(
      # Is it left out, do its values count as read, and is there a gap?
      (jnp.sin, [], (False, False, False)),
      (jnp.sin, [kernel()], (True, False, False)),
      (jnp.sin, [kernel(must_be_interpreted=True)], (False, False, False)),
      (jnp.sin, [kernel(), kernel(prints=True)], (True, True, False)),
      (printing, [kernel()], (True, True, False)),
      (lambda x: jnp.ones(2**20).sum(), [], (False, False, False)),
      (lambda x: jnp.ones(2**20 + 1).sum(), [], (True, False, False)),
      (lambda x: (x, jax.lax.create_token()), [kernel()], (False, True, True)),
      (lambda x: jax.pure_callback(abs, x, x), [kernel()], (True, False, True)))
  def test_computation(self, fn, kernels, expected):
    with runs.current().tracking(trackers.Tracker()) as tracker:
      is_left_out = placeholders.stand_in_for(
          jax.make_jaxpr(fn)(1.0), [1.0], kernels)
    self.assertEqual(
        (is_left_out, tracker.has_used_zeros, bool(tracker.result.gaps)),
        expected)

  def test_run_that_is_no_check_computes_what_it_can(self):
    jaxpr = jax.make_jaxpr(lambda: jnp.ones(2**21))()
    self.assertFalse(placeholders.stand_in_for(jaxpr, [], [kernel()], False))

  def test_placeholder_makes_placeholders(self):
    jaxpr = jax.make_jaxpr(jnp.add)(1.0, 1.0)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ["x"])
    for given in ([], [mesh]):
      [zero] = placeholders.make(
          jaxpr, placeholders.plain_shardings(jaxpr, given))
      self.assertTrue(arrays.is_placeholder(zero))
      self.assertEqual(hasattr(zero.sharding, "mesh"), bool(given))
    with runs.current().tracking(trackers.Tracker()):
      self.assertTrue(placeholders.stand_in_for(jaxpr, [1.0, zero], []))


if __name__ == "__main__":
  absltest.main()
