"""Fused attention, with blocks that shrink only where they must.

To see it as an MI250 would: JAX_SMEM_DEVICE=MI250 python attention_test.py
"""

from absl.testing import absltest
from absl.testing import parameterized
import jax
import jax.numpy as jnp
import numpy as np

import jax_smem_util as jsu

try:
  from jax.experimental.pallas.ops.gpu import attention
except ImportError:
  attention = None


def random_qkv(head_dim, dtype):
  keys = jax.random.split(jax.random.key(0), 3)
  return [jax.random.normal(key, (1, 256, 2, head_dim), dtype) for key in keys]


def mha(q, k, v, blocks, causal=False):
  return attention.mha(
      q, k, v, None, sm_scale=q.shape[-1] ** -0.5, causal=causal,
      block_sizes=attention.BlockSizes(**blocks),
      interpret=jax.default_backend() == "cpu")


def reference(q, k, v, causal=False):
  return attention.mha_reference(
      q, k, v, None, sm_scale=q.shape[-1] ** -0.5, causal=causal)


@absltest.skipUnless(attention, f"JAX {jax.__version__} has no Triton mha")
class AttentionTest(parameterized.TestCase):

  @parameterized.product(
      block_q=[128], block_k=[128], head_dim=[64, 128, 256], causal=[True])
  @jsu.adjust_blocks_for_smem(
      ("block_q", "block_k"), estimate=jsu.estimate.attention_forward, floor=32)
  def test_forward(self, block_q, block_k, head_dim, causal, dtype=jnp.float16):
    q, k, v = random_qkv(head_dim, dtype)
    out = mha(q, k, v, {"block_q": block_q, "block_k": block_k}, causal)
    np.testing.assert_allclose(out, reference(q, k, v, causal), atol=0.01)

  @parameterized.named_parameters(
      (f"head_dim_{head_dim}", head_dim,
       {"block_q": 128, "block_k": 128, "block_q_dkv": 64, "block_kv_dkv": 64,
        "block_q_dq": 64, "block_kv_dq": 64})
      for head_dim in (64, 256))
  @jsu.adjust_blocks_for_smem(
      ("blocks.block_q", "blocks.block_k"),
      estimate=(jsu.estimate.attention_forward,
                jsu.estimate.attention_backward),
      floor={"block_q": 32, "block_k": 32},
      # The backward blocks shrink in proportion to the forward ones.
      scale={"block_q_dkv": "block_q", "block_q_dq": "block_q",
             "block_kv_dkv": "block_k", "block_kv_dq": "block_k"},
      # The backward kernel computes dq and dkv on one grid.
      valid=lambda block_q_dq, block_kv_dkv: block_q_dq == block_kv_dkv)
  def test_backward(self, head_dim, blocks, dtype=jnp.float16):
    qkv = random_qkv(head_dim, dtype)
    grads = jax.grad(lambda qkv: mha(*qkv, blocks).sum())(qkv)
    expected = jax.grad(lambda qkv: reference(*qkv).sum())(qkv)
    for got, want in zip(grads, expected):
      np.testing.assert_allclose(got, want, atol=0.05)


if __name__ == "__main__":
  absltest.main()
