"""Tests that the compiler's worker is kept apart from its user."""

import concurrent.futures
import os
import signal
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import programs
import support
from support import measure

import jax_smem_util as jsu
from jax_smem_util._src.core import refusals
from jax_smem_util._src.toolchain import xla

# Leaves a thread waiting for a compile that takes minutes.
BUSY = support.MEASURE.format("L4") + """
import os, signal, sys, threading, jax.numpy as jnp
from jax_smem_util._src.toolchain import xla
sys.stdout.flush()
worker, waiting = xla.get(jsu.get_device("L4")).start(), threading.Event()
poll = worker.connection.poll
worker.connection.poll = lambda seconds: waiting.set() or poll(seconds)
slow, x = programs.mapped(
    lambda x: jnp.dot(x, x, precision="highest"), (512, 512))
threading.Thread(target=lambda: jsu.measure(slow, *x, device="L4")).start()
waiting.wait()
"""


class IsolationTest(support.CompilingTestCase):

  def test_threads(self):
    def job(i):
      if i % 2:
        return measure(programs.mosaic_scratch(2 * i), "H100").bytes == 1024 * i
      device, need = (("L4", 65536), ("H100", 98304))[i % 4 // 2]
      return measure(programs.matmul(64), device).bytes == need

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
      self.assertEqual(list(pool.map(job, range(16))), [True] * 16)

  @parameterized.parameters("L4", "MI250")
  def test_jax_is_left_quiet_and_as_it_was(self, device):
    self.require_compiler(device)
    result = self.script(support.MEASURE.format(device) + """
import jax.extend, warnings
state = lambda: (dict(jax.config.values), jax.extend.backend.backends().keys(),
                 jax.sharding.get_abstract_mesh(), list(warnings.filters))
before = state()
jsu.measure(programs.matmul(32)[0], *args, device="H100")
assert state() == before
""", JAX_PLATFORMS="")
    self.assertEqual(result.stdout, "65536\n")
    self.assertNotIn("Traceback", result.stderr)

  def test_crash_is_an_error_and_the_next_kernel_is_fine(self):
    measure(programs.matmul(16))
    worker = xla.get(jsu.get_device("L4")).start()
    worker.process.send_signal(signal.SIGSTOP)
    kill = lambda _: worker.process.kill() or True
    with mock.patch.object(worker.connection, "poll", kill):
      with self.assertRaisesRegex(jsu.KernelError, "crashed with status -9"):
        measure(programs.matmul(32))
    self.assertEqual(measure(programs.matmul(64)).bytes, 65536)

  def test_starved_compiler_is_no_verdict_on_the_kernel(self):
    with mock.patch.object(xla._Worker, "ask", return_value="std::bad_alloc"):
      with self.assertRaisesRegex(refusals.NoVerdictError, "out of memory"):
        measure(programs.matmul(32))

  def test_interrupt_leaves_no_stale_answer(self):
    measure(programs.matmul(16))
    worker = xla.get(jsu.get_device("L4")).start()
    interrupt = mock.Mock(side_effect=KeyboardInterrupt)
    with mock.patch.object(worker.connection, "recv", interrupt):
      self.assertRaises(KeyboardInterrupt, measure, programs.matmul(128))
    self.assertEqual(measure(programs.matmul(64)).bytes, 65536)

  def test_slow_compile_is_announced_and_then_stopped(self):
    measure(programs.matmul(16))
    xla.get(jsu.get_device("L4")).start().process.send_signal(signal.SIGSTOP)
    with (mock.patch.dict(os.environ, JAX_SMEM_COMPILE_TIMEOUT="0.5"),
          mock.patch.object(xla, "_SLOW", 0.01), self.assertLogs() as logs,
          self.assertRaisesRegex(jsu.KernelError, "JAX_SMEM_COMPILE_TIMEOUT")):
      measure(programs.matmul(32))
    self.assertIn("Still compiling matmul_kernel for NVIDIA L4", logs.output[0])
    self.assertEqual(measure(programs.matmul(64)).bytes, 65536)

  def test_fork_while_another_thread_measures(self):
    result = self.script(BUSY + """
if not (child := os.fork()):
  signal.alarm(60)
  fn = programs.matmul(128, stages=2)[0]
  print(jsu.measure(fn, *args, device="L4").bytes, flush=True)
  os._exit(0)
os._exit(os.waitpid(child, 0)[1])
""")
    self.assertEqual(result.stdout.split(), ["65536", "65536"])

  def test_worker_ends_with_its_parent(self):
    result = self.script(BUSY + """
print(worker.process.pid, flush=True)
os.kill(os.getpid(), signal.SIGTERM)
""", status=-signal.SIGTERM)
    self.assert_process_ends(result.stdout.split()[-1])


class SettingsTest(parameterized.TestCase):

  @parameterized.parameters(("cuda", True), ("rocm", False))
  def test_only_nvidias_worker_is_told_of_ptxas(self, platform, is_told):
    ptxas = mock.Mock(variables=lambda: {"PATH": "its folder"})
    with mock.patch.object(xla.assembler, "find", return_value=ptxas):
      settings = xla._settings(mock.Mock(platform=platform))
    self.assertEqual("PATH" in settings, is_told)


if __name__ == "__main__":
  absltest.main()
