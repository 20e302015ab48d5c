"""Tests that each known kernel is the one that its estimate models."""

from absl.testing import absltest
from absl.testing import parameterized
import jax
import support

import jax_smem_util as jsu
from jax_smem_util._src.fitting import known_kernels


class KnownKernelsTest(support.TritonTestCase):

  @parameterized.parameters(
      ("dot", dict(m=32, n=64, k=128, dtype="int8")),
      ("dot", dict(m=32, n=64, k=128, trans_lhs=True, trans_rhs=True)),
      ("matmul", dict(block_m=32, block_n=32, block_k=64, num_stages=4)),
      ("attention_forward", dict(
          block_q=32, block_k=16, head_dim=32, segment_ids=True, num_stages=3)),
      ("attention_backward", dict(block_q_dkv=16, block_kv_dkv=32, head_dim=32,
                                  block_q_dq=32, block_kv_dq=16)),
      ("paged_attention", dict(
          block_h=16, pages_per_compute_block=2, page_size=16, head_dim=32)))
  def test_need_is_the_estimate(self, kernel, arguments):
    if "attention" in kernel and jax.__version_info__ >= (0, 12, 1):
      self.skipTest("this JAX has no such kernel")
    arguments = {"dtype": "float16", "device": "L4"} | arguments
    need = known_kernels.measure(kernel, **arguments).bytes
    self.assertBetween(
        getattr(jsu.estimate, kernel)(**arguments), need, need + 8)

  def test_integers_have_no_gradient(self):
    with self.assertRaisesRegex(ValueError, "no gradients"):
      known_kernels.attention_backward(16, 16, 16, 16, 16, "int8")


class ShapesTest(absltest.TestCase):

  def test_attention_has_as_many_blocks_of_queries_as_of_keys(self):
    if jax.__version_info__ >= (0, 12, 1):
      self.skipTest("this JAX has no such kernel")
    _, (q, k, _, ids) = known_kernels.attention_backward(
        16, 32, 64, 16, 32, "float16", segment_ids=True)
    self.assertEqual(q.shape[1] / 64, k.shape[1] / 32)
    self.assertEqual(ids.shape, k.shape[:2])


if __name__ == "__main__":
  absltest.main()
