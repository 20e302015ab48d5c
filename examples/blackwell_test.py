"""Tests that overflow on an RTX PRO 6000 Blackwell, and are skipped only there.

To see that: JAX_SMEM_DEVICE="RTX PRO 6000" python blackwell_test.py
"""

import inspect

from absl.testing import absltest
import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
import jax.numpy as jnp
import numpy as np

import jax_smem_util as jsu

try:
  from jax.experimental.pallas import triton as pltriton
except ImportError:
  pltriton = None


class BlackwellTest(absltest.TestCase):

  @absltest.skipUnless(pltriton, f"JAX {jax.__version__} has no Pallas-Triton")
  @jsu.skip_if_device_kind_matches(
      ("sm_7", "sm_86", "sm_89"), reason="written for data-centre GPUs")
  @jsu.skip_if_triton_exceeds_shared_memory("RTX PRO 6000 Blackwell")
  def test_triton_matmul(self):
    def matmul_kernel(x_ref, y_ref, out_ref):
      def step(i, total):
        ks = pl.ds(i * 128, 128)
        return total + jnp.dot(
            x_ref[:, ks], y_ref[ks, :], preferred_element_type=jnp.float32)

      out_ref[...] = jax.lax.fori_loop(0, 4, step, jnp.zeros((128, 128)))

    rng = np.random.default_rng(0)
    x, y = rng.integers(-4, 5, (128, 512)), rng.integers(-4, 5, (512, 128))
    out = pl.pallas_call(
        matmul_kernel, jax.ShapeDtypeStruct((128, 128), jnp.float32),
        compiler_params=pltriton.CompilerParams(),
        interpret=jax.default_backend() == "cpu",
    )(jnp.asarray(x, jnp.float16), jnp.asarray(y, jnp.float16))
    np.testing.assert_array_equal(out, x @ y)

  @absltest.skipUnless(
      "out_type" in inspect.signature(plgpu.kernel).parameters,
      f"JAX {jax.__version__} has no plgpu.kernel(out_type=...)")
  @jsu.skip_if_device_kind_matches("gfx", reason="Mosaic GPU is for NVIDIA")
  @jsu.skip_if_device_kind_matches(
      ("sm_7", "sm_8"), reason="written for Hopper and later")
  @jsu.skip_if_mosaic_gpu_exceeds_shared_memory("RTX PRO 6000 Blackwell")
  def test_mosaic_gpu_scratch(self):
    def double_kernel(x_ref, out_ref, scratch_ref):
      scratch_ref[255] = x_ref[...]
      out_ref[...] = 2 * scratch_ref[255]

    x = jnp.arange(128.0)
    out = plgpu.kernel(
        double_kernel, out_type=jax.ShapeDtypeStruct(x.shape, x.dtype),
        scratch_types=[plgpu.SMEM((256, 128), jnp.float32)],  # 128 KiB.
        interpret=jax.default_backend() == "cpu")(x)
    np.testing.assert_array_equal(out, 2 * x)


if __name__ == "__main__":
  absltest.main()
