"""Tests of what is read from jaxprs, and of the names kept for them."""

import functools
import inspect
import types
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax.experimental.pallas import mosaic_gpu as plgpu
import programs

import jax_smem_util as jsu
from jax_smem_util._src.jax_bridge import disguise
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import mosaic
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.jax_bridge import users_names

H100 = jsu.get_device("H100")


class JaxprsTest(parameterized.TestCase):

  def test_effects(self):
    ref = jax.new_ref(0.0)
    for fn, expected in (
        (lambda: 1.0, (False, False)),
        (lambda: (ref[...], jax.debug.print("")), (True, True))):
      jaxpr = jax.make_jaxpr(fn)()
      self.assertEqual(
          (jaxprs.touches_refs(jaxpr), jaxprs.shows_values(jaxpr)), expected)

  def test_live_part(self):
    closed = jax.make_jaxpr(lambda x: (jax.lax.sin(x), jax.lax.cos(x))[1])(1.0)
    self.assertEqual(
        [eqn.primitive.name for eqn in jaxprs.live_part(closed).eqns], ["cos"])

  def test_line_is_the_users(self):
    self.assertIn("jaxprs_test.py:", jaxprs.users_line([]))
    self.assertEqual(jaxprs.functions_in(None), [])
    self.assertIn(inspect.currentframe().f_code,
                  jaxprs.functions_in(jaxprs.traceback_here()))

  def test_high_level_jaxpr_is_expanded(self):
    traced = mock.Mock()
    self.assertIs(jaxprs.of_traced(traced), traced.lojax.jaxpr)
    with mock.patch.object(jaxprs, "private_partial_eval") as private:
      self.assertIs(jaxprs.expanded(traced), private.lower_jaxpr2())

  def test_tiling_is_undone(self):
    step = {"transform_type": lambda self, aval: aval + 1}
    other, untiling = type("Swizzle", (), step)(), type("Untiling", (), step)()
    self.assertEqual(jaxprs.untiled(0, [other]), 0)
    self.assertEqual(jaxprs.untiled(0, [other, untiling]), 2)

  def test_pipelines_buffers_keep_their_names(self):
    with disguise.pose(H100, poses.Purpose.TRACE):
      jaxpr = jax.make_jaxpr(programs.pipelined)(jax.numpy.ones((64, 128)))
    names = {users_names.in_its_pipeline(var)
             for eqn in jaxprs.equations({"jaxpr": jaxpr})
             for inner in jaxprs.in_params(eqn.params) for var in inner.invars}
    self.assertContainsSubset({"x_smem", "out_smem"}, names)
    self.assertFalse(hasattr(plgpu.emit_pipeline, "__wrapped__"))

  def test_kernel_keeps_its_name_under_vmap(self):
    def mine(x_ref, size):
      pass

    def batched_body(*refs):
      body(*refs)

    body = functools.partial(mine, size=1)
    self.assertIs(users_names._kernel(lambda it: it, batched_body).__wrapped__,
                  mine)
    self.assertEqual(users_names._kernel(lambda **it: it, body=1), {"body": 1})

  @parameterized.parameters(
      (None, None), (types.SimpleNamespace(), None),
      (types.SimpleNamespace(artificial_shared_memory_limit=0,
                             _SMEM_SIZE_BOUND=7), 7))
  def test_jaxs_cap(self, core, cap):
    with mock.patch.dict("sys.modules", {internals.MOSAIC_CORE: core}):
      self.assertEqual(mosaic.cap(), cap)

  def test_version_of_ptx_is_ours_only_in_a_pose(self):
    with mosaic.answering_ptx_version(lambda: 77):
      arrays = programs.mgpu.fragmented_array
      with disguise.pose(H100, poses.Purpose.TRACE):
        self.assertEqual(
            arrays.mgpu_lib._mosaic_gpu_ext._get_ptxas_isa_version(), 77)


if __name__ == "__main__":
  absltest.main()
