"""Tests of the estimates that need no compiler."""

from absl.testing import absltest
from absl.testing import parameterized
import jax.numpy as jnp
import numpy as np

import jax_smem_util as jsu
from jax_smem_util._src.core import gpus

CALLS = {
    "dot": dict(m=64, n=64, k=64),
    "matmul": dict(block_m=64, block_n=64, block_k=64),
    "attention_forward": dict(block_q=64, block_k=64, head_dim=64),
    "attention_backward": dict(block_q_dkv=64, block_kv_dkv=64, block_q_dq=64,
                               block_kv_dq=64, head_dim=64),
    "paged_attention": dict(block_h=16, pages_per_compute_block=4, page_size=16,
                            head_dim=64),
}


def estimate(kernel, **changes):
  arguments = CALLS[kernel] | {"dtype": "float16", "device": "L4"} | changes
  return getattr(jsu.estimate, kernel)(**arguments)


class EstimateTest(parameterized.TestCase):

  # What the compilers of JAX 0.11.2 need.
  @parameterized.parameters(
      (64, 128, 128, (49152, 81920, 81952, 32768, 32768)),
      (128, 128, 128, (98304, 163840, 164384, 98304, 65536)),
      (128, 64, 64, (57344, 81920, 82464, 40960, 40960)))
  def test_attention_is_close_and_never_low(self, head_dim, q, k, needs):
    for arch, need in zip("8.9 9.0 10.0 gfx90a gfx1201".split(), needs):
      self.assertBetween(
          estimate("attention_forward", block_q=q, block_k=k, head_dim=head_dim,
                   device=arch), need, 1.03 * need)

  def test_need_is_not_monotonic(self):
    need = lambda q: estimate("attention_forward", block_q=q, block_k=128,
                              head_dim=128, device="gfx1201")
    self.assertEqual((need(128), need(64)), (65536, 81920))

  def test_head_dim_is_padded(self):
    self.assertEqual(estimate("attention_forward", head_dim=72),
                     estimate("attention_forward", head_dim=128))

  def test_default_stages_are_the_platforms(self):
    for device, stages in (("L4", 3), ("MI250", 1)):
      self.assertEqual(estimate("matmul", device=device),
                       estimate("matmul", device=device, num_stages=stages))

  def test_segment_ids_may_be_the_array_itself(self):
    need = lambda ids: estimate("attention_forward", segment_ids=ids)
    self.assertEqual(need(np.zeros((1, 8))), need(True))
    self.assertLess(need(None), need(True))

  @parameterized.parameters(*CALLS)
  def test_every_architecture_and_type(self, kernel):
    new = [jsu.Device("New", "cuda", arch, 1) for arch in ("sm_150", None)]
    for device in (*gpus.LIMITS, *new):
      for dtype in ("int8", "float8_e4m3fn", jnp.float8_e5m2fnuz, "float64"):
        need = estimate(kernel, device=device, dtype=dtype)
        self.assertIsInstance(need, int)
        self.assertGreaterEqual(need, 64 * 64)

  def test_spellings_of_a_type(self):
    spellings = (jnp.float16, np.dtype("<f2"), "half", "f16", "FP16", "bf16",
                 jnp.bfloat16)
    needs = {estimate("dot", dtype=dtype, k=256) for dtype in spellings}
    self.assertEqual(needs, {2 * 64 * 256 * 2})

  @parameterized.parameters(
      ({"dtype": "float17"}, "Unknown dtype 'float17'"),
      ({"dtype": None}, "Unknown dtype None"),
      ({"dtype": str}, "Unknown dtype"),
      ({"block_m": 0}, "block_m must be a positive integer"),
      ({"num_stages": -1}, "num_stages must be a positive integer"),
      ({"device": "cpu"}, "cpu is not a GPU"))
  def test_bad_input(self, changes, message):
    with self.assertRaisesRegex(ValueError, message):
      estimate("matmul", **changes)


if __name__ == "__main__":
  absltest.main()
