"""A Mosaic GPU pipeline, under each kind of decorator.

To check it with no GPU:
  pytest --smem-device="RTX PRO 6000" --smem-check-only mosaic_gpu_test.py
"""

import inspect

from absl.testing import absltest
import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
import jax.numpy as jnp
import numpy as np

import jax_smem_util as jsu


def add_one(x, stages):
  def add_one_kernel(x_ref, out_ref):
    def step(_, x_smem, out_smem):
      out_smem[...] = x_smem[...] + 1

    spec = pl.BlockSpec((32, 128), lambda i: (i, 0))
    plgpu.emit_pipeline(
        step, grid=(len(x) // 32,), in_specs=[spec], out_specs=[spec],
        max_concurrent_steps=stages)(x_ref, out_ref)

  out = jax.ShapeDtypeStruct(x.shape, x.dtype)
  return plgpu.kernel(add_one_kernel, out_type=out)(x)


def exact_need(stages, device):
  x = jax.ShapeDtypeStruct((512, 128), jnp.float32)
  return jsu.measure(add_one, x, stages, device=device)


@absltest.skipUnless("out_type" in inspect.signature(plgpu.kernel).parameters,
                     f"JAX {jax.__version__} has no plgpu.kernel(out_type=...)")
@jsu.skip_unless_device_kind_matches(
    ("sm_9", "sm_1"), reason="written for Hopper and later")
class PipelineTest(absltest.TestCase):

  def check(self, stages):
    x = jnp.arange(512 * 128, dtype=jnp.float32).reshape(512, 128)
    np.testing.assert_array_equal(add_one(x, stages), x + 1)

  @jsu.adjust_blocks_for_smem("stages", choices={"stages": (4, 3, 2, 1)})
  def test_add_one(self, stages=4):
    self.check(stages)

  # With an estimate, the body runs only once, with stages that fit.
  @jsu.adjust_blocks_for_smem("stages", estimate=exact_need, floor=1)
  def test_measured_first(self, stages=8):
    self.check(stages)

  # Here the depth is what is being tested, so there is nothing to shrink.
  @jsu.skip_if_errors(error_patterns="exceeds available shared memory",
                      device_patterns="sm_12")
  def test_deep_pipeline(self):
    self.check(stages=6)


if __name__ == "__main__":
  absltest.main()
