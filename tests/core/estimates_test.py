"""Tests of the estimates that need no compiler."""

import ast

from absl.testing import absltest
from absl.testing import parameterized
import jax.numpy as jnp
import numpy as np

import jax_smem_util as jsu
from jax_smem_util._src.core import estimates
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

# What the compilers of JAX 0.11.2 need. Each table names its columns.
NEEDS = {
    ("dot",
     "device m n k dtype trans_lhs trans_rhs bytes "): """
        sm_89 128 16 64 float32 False True 32768
        sm_89 256 128 16 float16 False True 16384
        sm_89 32 128 128 int8 False False 20480
        sm_89 64 256 256 bfloat16 False True 49152
        sm_90 64 64 16 int8 True True 8192
        sm_90 128 128 32 float32 False False 32768
        sm_90 256 256 128 float32 True False 131072
        sm_90 32 16 32 float32 True True 4096
        sm_100 32 128 32 float32 True True 8192
        sm_100 256 128 32 bfloat16 False False 24584
        sm_100 128 128 256 float16 False True 131080
        sm_100 256 256 256 float32 True True 262152
        gfx90a 32 64 256 float32 False True 65536
        gfx90a 16 64 64 float32 False False 16384
        gfx90a 16 32 64 float32 True False 8192
        gfx90a 256 256 16 bfloat16 False True 8192
        gfx942 32 32 64 float16 True True 4096
        gfx942 256 256 256 bfloat16 False True 131072
        gfx942 64 64 64 float16 True False 8192
        gfx942 128 64 256 float32 False False 131072
        gfx1201 32 16 32 float16 True True 2048
        gfx1201 256 64 16 int8 False True 4096
        gfx1201 64 256 64 float32 False True 65536
        gfx1201 16 256 128 float16 False True 16384
        gfx90a 256 16 64 float32 True True 16384
        gfx950 128 16 256 float16 True True 65536
        gfx950 16 32 32 int8 False True 1024
        gfx950 32 256 32 float16 False True 8192
        sm_100 256 128 16 int8 True False 16384
        sm_100 256 64 16 float32 True False 8192
        sm_120 128 64 32 bfloat16 True False 8192
        sm_80 128 128 256 int8 True True 16384
        gfx950 64 128 16 float8_e4m3fnuz False False 16384
        sm_100 64 16 16 float32 True False 4096
        gfx906 32 16 64 float8_e4m3fn False True 8192
        """,
    ("matmul",
     "device block_m block_n block_k dtype num_warps num_stages bytes "): """
        sm_89 256 64 128 int8 8 3 81920
        sm_89 16 16 32 int8 8 2 1024
        sm_89 64 32 256 bfloat16 8 3 98304
        sm_89 32 16 32 int8 4 3 3072
        sm_90 16 256 32 float32 4 2 34816
        sm_90 32 128 32 float16 4 3 20480
        sm_90 32 64 16 int8 4 1 4096
        sm_90 256 16 32 float16 8 4 69632
        sm_100 256 256 64 float16 4 4 262160
        sm_100 32 128 16 float16 4 1 8192
        sm_100 16 64 32 float32 4 1 8192
        sm_100 64 16 128 float32 8 2 49168
        gfx90a 128 32 256 bfloat16 8 4 245760
        gfx90a 16 32 64 int8 4 2 3072
        gfx90a 16 32 64 float16 8 1 4096
        gfx90a 16 16 64 float32 8 1 4096
        gfx942 16 16 128 int8 8 4 12288
        gfx942 64 256 64 float16 4 3 81920
        gfx942 64 256 256 int8 8 2 81920
        gfx942 32 16 256 float32 8 4 147456
        gfx1201 64 128 32 float16 4 2 12288
        gfx1201 32 32 128 int8 8 3 16384
        gfx1201 16 64 16 float32 8 3 10240
        gfx1201 64 64 64 float32 4 2 32768
        gfx942 16 32 16 int8 4 2 2048
        gfx950 32 16 16 int8 4 4 2304
        sm_100 128 128 64 int8 4 3 49168
        sm_100 64 128 16 float16 8 1 8192
        sm_80 256 64 64 int8 8 2 32768
        sm_90 64 64 256 int8 4 4 81920
        gfx942 64 32 64 float8_e4m3fnuz 4 2 6144
        gfx1030 128 64 16 float16 4 4 18432
        """,
    ("attention_forward",
     "device block_q block_k head_dim dtype causal segment_ids "
     "num_stages bytes "): """
        sm_89 16 32 256 bfloat16 False False 1 25600
        sm_89 256 32 128 bfloat16 False True 3 98560
        sm_89 16 256 256 float16 False False 2 278528
        sm_89 256 16 72 float16 False False 1 69632
        sm_90 64 32 128 float16 False False 1 24576
        sm_90 32 32 72 bfloat16 False True 4 59776
        sm_90 16 64 256 float32 True True 3 283136
        sm_90 256 128 32 bfloat16 False True 3 66560
        sm_100 32 64 32 float16 False False 2 10240
        sm_100 16 32 256 float32 True True 2 84096
        sm_100 32 16 64 float32 True True 4 35008
        sm_100 32 64 64 float32 True False 1 24576
        gfx90a 16 16 32 float32 False False 3 9216
        gfx90a 16 32 64 float16 True False 4 8192
        gfx90a 256 64 256 float16 True False 2 131072
        gfx90a 64 128 72 float32 False True 2 163840
        gfx942 128 32 64 float16 True False 1 16384
        gfx942 32 256 64 bfloat16 False False 1 32768
        gfx942 32 64 64 bfloat16 True False 2 16384
        gfx942 64 256 128 float16 True False 3 294912
        gfx1201 64 32 72 float32 False False 1 32768
        gfx1201 16 128 64 bfloat16 False False 3 65536
        gfx1201 256 256 72 bfloat16 False False 4 131072
        gfx1201 256 16 128 bfloat16 False False 1 65536
        gfx1201 16 16 32 float32 True True 4 4096
        gfx1201 64 64 64 bfloat16 False False 2 16384
        gfx950 128 64 32 float32 True False 2 16384
        sm_90 128 64 32 float32 True False 2 40960
        """,
    ("attention_backward",
     "device block_q_dkv block_kv_dkv block_kv_dq head_dim dtype causal "
     "segment_ids block_q_dq bytes "): """
        sm_89 64 256 64 128 float16 True False 256 197120
        sm_89 32 256 64 32 bfloat16 False False 256 53504
        sm_89 256 32 64 32 bfloat16 True True 32 56320
        sm_89 64 64 256 64 bfloat16 False True 64 82944
        sm_90 32 16 16 32 float16 True False 16 7424
        sm_90 128 32 64 32 float32 True True 32 42496
        sm_90 32 64 32 64 bfloat16 True False 64 32768
        sm_90 256 32 16 64 float16 True True 32 93184
        sm_100 32 32 32 128 float32 False True 32 65920
        sm_100 16 64 16 64 bfloat16 False True 64 26736
        sm_100 32 32 256 72 float16 True False 32 163840
        sm_100 128 32 256 128 bfloat16 True True 32 164864
        gfx90a 256 16 32 256 bfloat16 True False 16 131072
        gfx90a 16 128 128 32 bfloat16 True True 128 16384
        gfx90a 256 256 128 32 float32 False False 256 262144
        gfx90a 32 128 256 32 float16 False False 128 32768
        gfx942 32 256 256 32 bfloat16 True True 256 32768
        gfx942 64 32 256 64 float16 False True 32 65536
        gfx942 128 64 16 64 float32 False True 64 32768
        gfx942 128 256 256 256 float16 False False 256 262144
        gfx1201 16 128 256 64 float32 True True 128 131072
        gfx1201 128 128 128 32 float32 True True 128 98304
        gfx1201 128 32 64 72 bfloat16 True False 32 32768
        gfx1201 16 128 128 256 float16 False False 128 131072
        gfx1201 32 32 64 256 float32 False True 32 69632
        sm_100 64 128 64 64 bfloat16 True True 128 99136
        sm_80 16 32 32 32 float32 False True 32 16512
        sm_90 16 64 256 32 float32 False True 64 115712
        sm_90 32 128 64 32 float32 True False 128 65792
        sm_90 64 128 128 32 float16 True True 128 49920
        gfx90a 128 128 256 64 float32 True False 128 196608
        """,
    ("paged_attention",
     "device block_h page_size pages_per_compute_block head_dim dtype "
     "bytes "): """
        gfx90a 16 64 8 64 bfloat16 131072
        gfx90a 128 32 4 64 bfloat16 65536
        gfx90a 64 64 1 64 float16 24576
        gfx90a 16 32 1 256 bfloat16 32768
        gfx942 16 64 4 128 float16 131072
        gfx942 128 32 2 128 float16 49152
        gfx942 32 16 4 32 float16 8192
        gfx942 32 16 4 32 bfloat16 8192
        gfx1201 16 32 4 64 bfloat16 32768
        gfx1201 128 16 4 256 float16 65536
        gfx1201 16 64 1 128 float32 32768
        gfx1201 16 32 2 256 bfloat16 65536
        gfx90a 32 32 2 32 float32 16384
        """,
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

  def test_backward_with_one_dot_on_tcgen05_is_close_and_never_low(self):
    need = 99328  # By the compiler of JAX 0.11.2.
    self.assertBetween(
        estimate("attention_backward", block_q_dkv=128, block_kv_dkv=32,
                 block_q_dq=32, block_kv_dq=16, dtype="float32", causal=False,
                 segment_ids=False, device="sm_100"), need, 1.01 * need)

  # What the compiler of JAX 0.11.2 needs. The model allows for the scratch of
  # reductions, which it does not always use.
  @parameterized.parameters(
      (64, 32, 16, "bfloat16", 1, 3080), (64, 16, 16, "bfloat16", 3, 5152),
      (64, 32, 32, "float16", 1, 6152), (64, 16, 64, "bfloat16", 1, 10248),
      (128, 64, 64, "float32", 1, 16392), (64, 32, 32, "float32", 2, 16416),
      (128, 16, 64, "float32", 2, 20496))
  def test_attention_on_blackwell_is_close_and_never_low(
      self, q, k, head_dim, dtype, stages, need):
    self.assertBetween(
        estimate("attention_forward", block_q=q, block_k=k, head_dim=head_dim,
                 dtype=dtype, num_stages=stages, device="sm_100"),
        need + 1000, need + 1056)

  @parameterized.parameters((*key, table) for key, table in NEEDS.items())
  def test_equals_the_compiler(self, kernel, columns, table):
    for row in table.strip().splitlines():
      case = {name: word if name in ("device", "dtype") else
              ast.literal_eval(word)
              for name, word in zip(columns.split(), row.split(), strict=True)}
      need = case.pop("bytes")
      self.assertEqual(getattr(jsu.estimate, kernel)(**case), need, row)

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
    for device in (*gpus.SPECS, *new):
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
      ("i8", "int8"), ("u8", "uint8"), ("i4", "int4"), ("S32", "int32"),
      ("ui16", "uint16"), ("f8e4m3fn", "float8_e4m3fn"), ("f64", "float64"),
      ("f8_e5m2", "float8_e5m2"), ("fp8", "float8_e4m3fn"), (int, "int32"))
  def test_digits_count_bits(self, short, name):
    self.assertEqual(estimates.as_dtype(short).name, name)

  @parameterized.parameters(
      ({"dtype": "f8"}, "could be several"),
      ({"dtype": "f2"}, "Unknown dtype"),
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
