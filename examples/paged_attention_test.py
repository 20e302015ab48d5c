"""Paged attention: the compute blocks shrink, and the page size never does."""

from absl.testing import absltest
from absl.testing import parameterized
import jax
import jax.numpy as jnp
import numpy as np

import jax_smem_util as jsu

try:
  from jax.experimental.pallas.ops.gpu import paged_attention
except ImportError:
  paged_attention = None


@absltest.skipUnless(
    paged_attention, f"JAX {jax.__version__} has no Triton paged attention")
class PagedAttentionTest(parameterized.TestCase):

  @parameterized.product(
      block_h=[16], pages_per_compute_block=[8], page_size=[16, 64],
      head_dim=[128], dtype=[jnp.float16])
  @jsu.adjust_blocks_for_smem(
      ("block_h", "pages_per_compute_block"),
      estimate=jsu.estimate.paged_attention,
      floor={"block_h": 16, "pages_per_compute_block": 1})
  def test_decode(
      self, block_h, pages_per_compute_block, page_size, head_dim, dtype):
    pages = 32
    keys = jax.random.split(jax.random.key(0), 4)
    q = jax.random.normal(keys[0], (1, 16, head_dim), dtype) / head_dim**0.5
    k, v = (jax.random.normal(key, (1, pages, page_size, head_dim), dtype)
            for key in keys[1:3])
    table = jax.random.permutation(keys[3], pages)
    lengths = jnp.array([pages * page_size - 5], jnp.int32)

    out = paged_attention.paged_attention(
        q, k, v, table[None], lengths, block_h=block_h, k_splits=2,
        pages_per_compute_block=pages_per_compute_block,
        interpret=jax.default_backend() == "cpu")

    in_order = lambda x: x[0, table].reshape(1, -1, 1, head_dim)
    expected = paged_attention.paged_attention_reference(
        q, in_order(k), in_order(v), lengths)
    np.testing.assert_allclose(out, expected, atol=0.01)


if __name__ == "__main__":
  absltest.main()
