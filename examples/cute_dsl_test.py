"""A CuTe DSL kernel, whose tile shrinks on GPUs that need it.

To check it with no GPU:
  pytest --smem-device=L4 --smem-check-only cute_dsl_test.py
"""

from absl.testing import absltest
import numpy as np

import jax_smem_util as jsu

try:
  import cutlass
  from cutlass import cute
  import cutlass.jax
except ImportError:
  cutlass = None
else:
  @cute.kernel
  def reverse(x: cute.Tensor, out: cute.Tensor, words: cutlass.Constexpr):
    thread, _, _ = cute.arch.thread_idx()
    tile = cutlass.memory.SmemAllocator().allocate_tensor(
        cutlass.Float32, cute.make_layout(words))
    tile[thread] = x[thread]
    cute.arch.sync_threads()
    out[thread] = tile[127 - thread]

  @cute.jit
  def launch(stream, x, out, *, words: cutlass.Constexpr):
    reverse(x, out, words).launch(grid=1, block=128, stream=stream)


@absltest.skipUnless(cutlass, "nvidia-cutlass-dsl is not installed")
class ReverseTest(absltest.TestCase):

  @jsu.skip_unless_device_kind_matches("sm_", reason="CuTe DSL is for NVIDIA")
  @jsu.adjust_blocks_for_smem("words")
  def test_reverse(self, words=32768):
    x = np.arange(128, dtype="float32")
    call = cutlass.jax.cutlass_call(launch, output_shape_dtype=x, words=words)
    np.testing.assert_array_equal(call(x), x[::-1])


if __name__ == "__main__":
  absltest.main()
