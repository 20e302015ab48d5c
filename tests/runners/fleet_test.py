"""Tests of how `check` starts and follows its processes."""

import contextlib
import io
import os
import re
import signal
import sys
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import shown
import support

import jax_smem_util as jsu
from jax_smem_util._src.common import processes
from jax_smem_util._src.results import results
from jax_smem_util._src.runners import fleet
from jax_smem_util._src.runners import mailbox
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import plugins


@absltest.skipUnless(sys.platform == "linux", "it has no cgroups")
class FleetTest(support.TestCase):

  @parameterized.parameters(
      ({}, 64),
      ({"cpu.max": "max 100000", "memory.max": "max"}, 64),
      ({"cpu.max": "150000 100000"}, 2),
      ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, 64),
      ({"cpu/cpu.cfs_quota_us": "3000", "cpu/cpu.cfs_period_us": "1000"}, 3),
      ({"memory.max": str(13 * 2**30)}, 4),
      ({"memory/memory.limit_in_bytes": "1"}, 1))
  def test_default_jobs(self, files, jobs):
    for name, text in files.items():
      self.write(name, f"{text}\n")
    with (mock.patch.object(os, "sched_getaffinity", lambda _: range(64)),
          mock.patch.object(os, "sysconf", lambda _: 2**20)):
      self.assertEqual(fleet.default_jobs(self.folder), jobs)

  @parameterized.parameters(
      (mailbox.Progress(), False, "NVIDIA L4: starting"),
      (mailbox.Progress("t", 1, 0, 9), False, "NVIDIA L4: 1/?, running t"),
      (mailbox.Progress("t", 1, 11, 3), True, "NVIDIA L4: 1/11, running t"),
      (mailbox.Progress("t", 2, 11, 3), False, "NVIDIA L4: 2/11, running t"),
      (mailbox.Progress("t", 1, 11, 2), False, "NVIDIA L4: 1/11, running t"))
  def test_progress(self, progress, is_cold, said):
    mailbox.leave(self.folder, progress)
    with mock.patch.object(fleet, "_start_pytest"):
      process = fleet._Process(shown.settings(), [], self.folder)
    self.assertEqual(
        (process.has_much_to_compile(), process.status()), (is_cold, said))

  @parameterized.parameters(
      ("", 1, "^$"), ("", 3, "exited with 3.*last words:\\nthe end$"),
      ("cut", 0, "exited with 0"), (None, 0, "exited with 0"),
      ("", -9, "was killed"))
  def test_results_count_only_if_pytest_ended_well(self, trouble, status, said):
    self.write("log", "the end")
    if trouble is not None:
      mailbox.leave(self.folder, results.Suite("L4", {}, trouble))
    with mock.patch.object(fleet, "_start_pytest") as start:
      start().process.returncode = status
      process = fleet._Process(shown.settings(), [], self.folder)
    self.assertRegex(process.suite().trouble, said)

  @parameterized.parameters(
      (["a"], "a --ours .*run/pytest$"),
      (["a", "--", "b"], "a --ours .* -- b$"))
  def test_our_flags_are_the_last(self, arguments, pattern):
    with mock.patch.object(processes, "Child") as child:
      fleet._start_pytest(arguments, ["--ours"], self.folder / "run")
    self.assertRegex(" ".join(child.call_args.args[0]), pattern)

  @parameterized.parameters(
      (False, "abcdefgh\n\\x07\n"), (True, "\r\x1b[Kabcd  \\x07  "))
  def test_status_line(self, is_terminal, expected):
    stream = mock.Mock(wraps=io.StringIO(), isatty=lambda: is_terminal,
                       fileno=int)
    with (mock.patch.object(sys, "stderr", stream),
          mock.patch.object(os, "get_terminal_size",
                            return_value=os.terminal_size((13, 1)))):
      fleet._show_status(["abcdefgh", "\a"])
    self.assertEqual(stream.getvalue(), expected)

  @parameterized.parameters(
      (1, 1, 1, []), (3, 2, 2, []), (2, 3, 2, []), (2, 7, 2, ["-n 3"]),
      (2, 7, 2, [], 3600))
  def test_share_of_the_cores(self, count, at_once, most, tips, long_run=0):
    started, ended, running = [], set(), []

    def start(settings, *args):
      process = mock.Mock(settings=settings)
      process.child.is_running = False
      process.child.stop = lambda: ended.add(settings)
      process.suite.return_value = settings.device_count
      started.append(process)
      running.append(len(started) - len(ended))
      return process

    jobs = [shown.settings(device_count=i) for i in range(count)]
    with (mock.patch.object(fleet, "_Process", start),
          mock.patch.object(fleet, "_LONG_RUN_SECONDS", long_run),
          contextlib.redirect_stderr(io.StringIO()) as said):
      self.assertEqual(fleet.run(jobs, [], at_once), list(range(count)))
    self.assertEqual(max(running), most)
    self.assertEqual(re.findall(r"-n \d", said.getvalue()), tips)

  def test_signal_stops_each_run_and_says_where(self):
    with mock.patch.object(fleet, "_Process") as process:
      process().status.return_value = "at t"
      process.side_effect = lambda *args: (
          signal.raise_signal(signal.SIGTERM) or process.return_value)
      with self.assertRaisesRegex(fleet.Interrupted, "^at t$"):
        fleet.run([shown.settings()], [], 1)
    process.return_value.child.stop.assert_called_once()

  def test_versions_of_the_compilers(self):
    versions = mailbox.compilers(shown.L4)
    self.assertEqual(versions["jax"], support.jax.__version__)
    self.assertEqual("ptxas" in versions, not plugins.why_missing(shown.L4))
    self.assertNotIn("ptxas", mailbox.compilers(jsu.get_device("MI250")))
    with mock.patch.object(assembler, "why_unusable", return_value="too old"):
      self.assertNotIn("ptxas", mailbox.compilers(shown.L4))


if __name__ == "__main__":
  absltest.main()
