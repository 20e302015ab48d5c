"""A jax-triton matmul, whose block shrinks on GPUs that need it.

To check it with no GPU:
  pytest --smem-device=L4 --smem-check-only jax_triton_test.py
"""

from absl.testing import absltest
import jax
import numpy as np

import jax_smem_util as jsu

try:
  import jax_triton
  import triton
  import triton.language as tl
except ImportError:
  jax_triton = None
else:
  @triton.jit
  def matmul_kernel(x, y, out, DEPTH: tl.constexpr, BLOCK_K: tl.constexpr):
    side = tl.arange(0, 128)
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, DEPTH, BLOCK_K):
      ks = start + tl.arange(0, BLOCK_K)
      lhs = tl.load(x + side[:, None] * DEPTH + ks[None, :])
      total += tl.dot(lhs, tl.load(y + ks[:, None] * 128 + side[None, :]))
    tl.store(out + side[:, None] * 128 + side[None, :], total)


@absltest.skipUnless(jax_triton, "jax-triton is not installed")
class MatmulTest(absltest.TestCase):

  @jsu.skip_if_device_kind_matches("cpu", reason="Triton has no interpreter")
  @jsu.adjust_blocks_for_smem("block_k")
  def test_matmul(self, block_k=128):
    x = np.random.default_rng(0).integers(-1, 2, (128, 1024)).astype("float16")
    out = jax_triton.triton_call(
        x, x.T.copy(), kernel=matmul_kernel, grid=1, DEPTH=1024,
        BLOCK_K=block_k, out_type=jax.ShapeDtypeStruct((128, 128), "float32"))
    np.testing.assert_array_equal(out, np.matmul(x, x.T, dtype="float32"))


if __name__ == "__main__":
  absltest.main()
