"""Tests of `fit`'s process for each GPU."""

import json
import signal
import subprocess
import sys

from absl.testing import absltest
from absl.testing import parameterized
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

  def test_module_as_users_write_it(self):
    self.write("mine.py", """
        import os
        os.environ["JAX_ENABLE_X64"] = "1"
        os.write(1, b"a banner from C")
        import jax.numpy as jnp, programs
        def default_floats():
          return programs.doubled_in_smem(jnp.ones((128, 128)))
        """)
    long = self.write("long" * 40 + "/file", "").parent
    [row] = json.loads(self.python(
        "-m", "jax_smem_util", "fit", "mine:default_floats", "--json",
        f"--device={support.SMALL}", TMPDIR=str(long)).stdout)
    self.assertEqual((row["need"], row["fits"]), (131072, False))

  @parameterized.parameters(signal.SIGINT, signal.SIGTERM)
  def test_signal_leaves_no_process_and_no_traceback(self, number):
    self.write("mine.py",
               "import os, time; print(os.getpid()); time.sleep(600)")
    # A shell has its background jobs ignore Ctrl-C, and a child inherits that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    self.addCleanup(signal.signal, signal.SIGINT, before)
    with subprocess.Popen(
        [sys.executable, "-m", "jax_smem_util", "fit", "mine:f"], text=True,
        cwd=self.folder,
        env=support.environment(), stderr=subprocess.PIPE) as fit:
      fit.stderr.readline()
      pid = int(fit.stderr.readline())
      fit.send_signal(number)
      self.assertNotIn("Traceback", fit.stderr.read())
    self.assertNotEqual(fit.returncode, 0)
    self.assert_process_ends(pid)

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
