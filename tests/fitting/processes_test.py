"""Tests of `fit`'s process for each GPU."""

import json

from absl.testing import absltest
import support


class ProcessesTest(support.TestCase):

  def test_answer_is_each_gpus_own(self):
    self.write("mine.py", """
        import functools, jax, programs
        is_large = functools.cache(
            lambda: jax.devices()[0].compute_capability == "9.0")
        def copy(x, block_rows=jax.devices()[0].core_count // 80 * 16):
          return programs.pipelined(x, 4 if is_large() else 2, block_rows)
        """)
    rows = json.loads(self.python(
        "-m", "jax_smem_util", "fit", "mine:copy", "f32[512,128]", "--json",
        "--device=H100", "--device=RTX 5090", "--device=sm_90",
        PYTHONPATH=self.hide_compilers()).stdout)
    self.assertEqual([row["need"] for row in rows], [65568, 65552, 65568])
    # It read the cores as it was imported, and sm_90's are a guess.
    self.assertEqual([row["exact"] for row in rows], [True, True, False])

  def test_slow_candidate_is_passed_over(self):
    self.write("mine.py", """
        import programs, time
        def add(x, block_rows):
          time.sleep(600 * (block_rows == 32))
          return programs.pipelined(x, 2, block_rows)
        """)
    out = self.python(
        "-m", "jax_smem_util", "fit", "mine:add", "f32[512,128]",
        "block_rows=64", f"--device={support.SMALL}",
        JAX_SMEM_COMPILE_TIMEOUT="4", PYTHONPATH=self.hide_compilers()).stdout
    self.assertRegex(out, "passed over:\n.*=32 .*after 4 s.*COMPILE_TIMEOUT")
    self.assertRegex(out, "figure +largest that fits\n.*block_rows=16")


if __name__ == "__main__":
  absltest.main()
