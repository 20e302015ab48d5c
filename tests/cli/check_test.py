"""Whole runs of the check command. `changes_test` has the rules, as tables."""

import contextlib
import json
import os
import pathlib
import shlex
import shutil
import signal
import subprocess
import sys
import time
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import pytest
from shown import Kind
from shown import ends_at
from shown import launch
from shown import shows
import support

from jax_smem_util._src.results import results
from jax_smem_util._src.runners import fleet

# Commit 74aec9b wrote the first, for LIBRARY and SUITE. Commit c5046de wrote
# the second, for those and MORE_TESTS.
FORMAT_1 = support.STORED / "baseline_1.json"
FORMAT_2 = support.STORED / "baseline_2.json"
LIBRARY = """
import inspect
import jax
import jax.numpy as jnp
from jax.experimental.pallas import mosaic_gpu as plgpu

def staged(kib, batch=None):
  def staged_kernel(x_ref, out_ref, tile):
    tile[0] = x_ref[...]
    out_ref[...] = tile[0]

  row, tile = jnp.ones(128), [plgpu.SMEM((2 * kib, 128), jnp.float32)]
  names = ("out_type", "scratch_types")
  if names[0] not in inspect.signature(plgpu.kernel).parameters:
    names = ("out_shape", "scratch_shapes")
  fn = plgpu.kernel(staged_kernel, **dict(zip(names, (
      jax.ShapeDtypeStruct(row.shape, row.dtype), tile))))
  return jax.vmap(fn)(jnp.stack([row] * batch)) if batch else fn(row)
"""
SUITE = """
from absl.testing import parameterized
import jax_smem_util as jsu
import library

class Suite(parameterized.TestCase):

  @parameterized.parameters(32, 64, 128)
  def test_staged(self, kib):
    library.staged(kib)

  def test_batched(self):
    library.staged(16, batch=2)

  @jsu.adjust_blocks_for_smem("kib")
  def test_shrunk(self, kib=160):
    library.staged(kib)

  def test_known_failure(self):
    self.assertEqual(1 + 1, 3)
"""
MORE_TESTS = """
import subprocess, sys, unittest
import pytest
import jax_smem_util as jsu
import library

def test_stopped():
  assert library.staged(2).max() > 0
  library.staged(4)

@pytest.mark.xfail
def test_xfail():
  assert library.staged(2).max() > 0
  library.staged(4)

def test_read(): float(library.staged(2)[0])

def test_child(): subprocess.run([sys.executable, "-c", ""])

class Sizes(unittest.TestCase):
  def test_sizes(self):
    for kib in (16, 128, 256):
      with self.subTest(kib=kib), jsu.skip_if_smem_exceeded():
        library.staged(kib)
"""
OUTCOMES = """
import functools, os, shutil
from unittest import mock
from absl.testing import parameterized
import hypothesis, hypothesis.strategies as st, numpy as np, pytest
import library

@pytest.mark.xfail
def test_xfail(): raise KeyError

@pytest.mark.xfail
def test_xfail_on_values(): assert library.staged(2)[0] == 1

@pytest.mark.xfail(strict=True)
def test_strict_xfail_that_may_fail():
  np.testing.assert_allclose(library.staged(2), 7)

@pytest.mark.xfail(strict=True)
def test_strict_xfail_that_passes(): library.staged(2)

@pytest.mark.flaky(reruns=1)
def test_flaky(runs=[]):
  runs.append(1)
  assert len(runs) > 1

@pytest.mark.timeout(600)
def test_timeout():
  float(library.staged(2)[0])
  os.kill(os.getpid(), 14)  # The alarm, with no wait for it.

class Cases(parameterized.TestCase):
  @parameterized.parameters(2, 4)
  def test_f16(self, kib): library.staged(kib)

def test_mock(): raise KeyError(mock.Mock())
def test_path(tmp_path): raise OSError(tmp_path / "a", object())

@pytest.mark.skipif(not shutil.which("no-smi"), reason="needs a driver")
def test_behind_a_driver(): library.staged(512)

@hypothesis.settings(max_examples=3, deadline=1)
@hypothesis.given(st.integers(1, 90))
def test_drawn(kib): library.staged(kib)
"""
GPU = "--device=RTX PRO 6000"
KIND = "NVIDIA RTX PRO 6000 Blackwell"
BASELINE = ("--baseline", "smem.json")
WELL, MORE, BUG = shows(1), shows(1, 0), shows(1, "KeyError")
OVER, GAPS = ends_at(200000), shows(1, Kind.CALLBACK, Kind.CHILD_PROCESS)


class VerdictTest(support.TestCase):
  """The command, with given results in place of a run of pytest."""

  def check(self, result, words, status):
    def run(jobs, arguments, at_once):
      kinds = [job.gpu.kind for job in jobs]
      shown = result if type(result) is dict else dict.fromkeys(kinds, result)
      return [results.Suite(kind, {"t": shown[kind] or shows()},
                            "" if result else "it crashed") for kind in kinds]

    with mock.patch.object(fleet, "run", run), contextlib.chdir(self.folder):
      return self.cli("check", *words.split(), status=status)[0]

  @parameterized.parameters(
      (None, WELL, "", 0, r"skipped.\n\nPASSED on NVIDIA L4.\n$"),
      (None, WELL, "--markdown", 0, "^## PASSED"),
      (None, OVER, "-- a", 1,
       "Failing on.*t: k .*fit MODULE.*--update -- a\n\nFAIL"),
      (None, BUG, "--device-count 2", 1,
       "count=2\nTo accept.*--device L4 --device-count 2 --baseline smem_b"),
      (None, GAPS, "", 1, "Gaps on.*--allow-gaps.*--update\n\nFAILED"),
      (None, GAPS, "--allow-gaps", 0, "Gaps on.*2 gaps accepted"),
      (None, GAPS, "--strict", 1, r"a.py:2\n\nFAILED"),
      (None, None, "", 2, r"it crashed\n\nNO VERDICT on NVIDIA L4.\n$"),
      (None, shows(), "", 2, "no kernel was checked"),
      (WELL, WELL, "--locked", 0, r"^[^\n]*skipped.\nPASSED on NVIDIA L4.\n$"),
      (GAPS, GAPS, "", 0, r"^[^\n]*\nPASSED.*2 gaps accepted"),
      (WELL, GAPS, "", 1, "a child process at a.py:2.*--allow-gaps"),
      (WELL, MORE, "", 1, r"not launched -> 0 B.*in t\nTo accept"),
      (WELL, BUG, "--locked", 1, r"KeyError\n +it broke\n.*To see the fail"),
      (WELL, OVER, "", 1, r"k: 1 B -> 200000 B .*OVER.*To find.*To accept"),
      (WELL, shows(9), "", 0, r"\(\+8 B\)(?!.*update).*PASSED"),
      (WELL, shows(9), "--locked", 1, r"\(\+8 B\)(?!.*To find).*FAILED"),
      (WELL, BUG, "--update", 0, "new: fails: KeyError\n +it broke"),
      (OVER, OVER, "", 0, r"as failing.\nPASSED.*with 1 overflow accepted"),
      (BUG, BUG, "", 0, "with 1 other failure accepted"),
      (OVER, WELL, "--update", 0, "Updated.*200000 B -> 1 B.*Wrote b for"),
      (WELL, None, "--update", 2, "The baseline was not changed"))
  def test_verdict(self, stored, result, flags, status, said):
    if stored:
      self.check(stored, "--device L4 --baseline b --update", 0)
    start = "--baseline b" if stored else "--device L4"
    self.assertRegex(self.check(result, f"{start} {flags}", status),
                     f"(?s){said}")

  def test_gpu_on_which_nothing_runs(self):
    def check(l4, mi250, words, status):
      shown = {"NVIDIA L4": l4, "AMD Instinct MI250": mi250}
      return self.check(shown, words, status).splitlines()[-1]

    both, idle = "--device L4 --device MI250", shows(skipped="not on AMD")
    nothing = "Nothing runs on AMD Instinct MI250."
    self.assertEqual(
        check(WELL, idle, both, 0), f"PASSED on NVIDIA L4. {nothing}")
    self.assertEqual(
        check(OVER, idle, both, 1), f"FAILED on NVIDIA L4. {nothing}")
    self.assertStartsWith(check(idle, idle, both, 2), "NO VERDICT")
    check(WELL, idle, f"{both} --baseline b --update", 0)
    self.assertEqual(
        check(WELL, idle, "--device MI250 --baseline b", 0), nothing)
    on_amd = shows(launch(1, device="AMD Instinct MI250"))
    check(WELL, on_amd, "--baseline b --update", 0)
    self.assertEqual(
        check(WELL, idle, "--baseline b", 1), "FAILED on AMD Instinct MI250.")

  def test_gap_on_one_gpu_is_enough_for_the_advice(self):
    out = self.check({"NVIDIA L4": GAPS, "NVIDIA H100": WELL},
                     "--device L4 --device H100", 1)
    self.assertIn("--allow-gaps", out)

  def test_other_gpus_and_the_count_are_kept(self):
    self.check(WELL, "--device L4 --device-count 2 --baseline b --update", 0)
    out = self.check(WELL, "--device H100 --baseline b --update", 0)
    self.assertIn("left out of this run: NVIDIA L4.", out)
    self.check(WELL, "--baseline b --update", 0)
    self.assertIn('"device_count": 2', (self.folder / "b").read_text())


class CheckTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.write("src/library.py", LIBRARY)
    self.write("suite_test.py", SUITE)
    self.write("pytest.ini", "[pytest]\npythonpath = src\n")
    self.baseline = self.folder / "smem.json"

  def check(self, *args, **options):
    return self.python("-m", "jax_smem_util", "check", *args, **options).stdout

  def edit(self, name, old, new):
    text = (self.folder / name).read_text()
    self.assertIn(old, text)
    self.write(name, text.replace(old, new))

  def test_baseline_of_format_1(self):
    self.require_assembler_for_mosaic()  # As the baseline had one.
    shutil.copy(FORMAT_1, self.baseline)
    self.assertIn("left out of this run: NVIDIA H100.",
                  self.check(GPU, *BASELINE))
    self.assertIn("needs the whole suite", self.check(
        GPU, *BASELINE, "--update", "--", "-k", "batched", status=2))
    self.assertEqual(self.baseline.read_text(), FORMAT_1.read_text())

  def test_life_of_a_baseline_of_format_2(self):
    self.require_assembler_for_mosaic()
    shutil.copy(FORMAT_2, self.baseline)
    self.write("more/more_test.py", MORE_TESTS)
    # That format has no sign of where an xfail mark hid the rest of a test.
    self.edit("more/more_test.py", "4)\n\ndef test_read", "2)\n\ndef test_read")
    self.check(GPU, *BASELINE, "--locked")

    self.edit("suite_test.py", "staged(16,", "staged(100,")
    out = self.check(GPU, *BASELINE, "--", "--", "suite_test.py", status=1)
    self.assertRegex(
        out, "staged_kernel: 16384 B -> 102400 B .*\n +in .*test_batched\n")
    self.assertIn("5 tests not selected", out)
    self.assertEqual(out.count("test_batched"), 1)
    self.assertLessEqual(len(out.splitlines()), 25)

    command = out.partition("present state, run:\n")[2].splitlines()[0]
    self.python(*shlex.split(command)[1:])
    self.assertEqual(json.loads(self.baseline.read_text())["version"], 3)
    self.assertEqual(self.baseline.read_text().count("test_child"), 2)

    (self.folder / "more/more_test.py").unlink()
    self.edit("suite_test.py", "test_known_failure", "renamed")
    out = self.check(GPU, *BASELINE, "--update", "--", "-k", "batched", "-n1")
    self.assertRegex(out, "2048 B -> not launched\n +in .*test_read")
    self.assertRegex(out, "gone: fails: .*\n.*test_known_failure")
    self.assertIn("4 tests not selected", out)

  def test_each_subtest_has_its_own_lines(self):
    if pytest.version_tuple < (9,):
      self.skipTest("this pytest has no subtests")
    self.write("suite_test.py", MORE_TESTS.replace("16, 128, 256", "128, 128"))
    self.check(GPU, *BASELINE, "--update", "--", "suite_test.py::Sizes")
    self.assertEqual(self.baseline.read_text().count("131072"), 2)

  def test_pytest_has_the_last_word_and_every_folder_gives_one_file(self):
    for plugin in ("pytest_rerunfailures", "pytest_timeout"):
      self.require_module(plugin, "test")
    self.write("tests/a_test.py", OUTCOMES)
    self.write("tests/b_test.py", "import pytest\npytest.importorskip('no')")
    out = self.check(GPU, *BASELINE, "--update", "--", "tests")
    self.assertIn("1 skipped: needs a driver", out)
    self.assertRegex(out, "1 skipped: could not import 'no'.*whole file")
    tests = json.loads(self.baseline.read_text())["devices"][KIND]["tests"]
    failing = [test for test, shown in tests["a_test.py"].items()
               if any("fails" in entry for entry in shown)]
    self.assertCountEqual(
        failing, ["test_strict_xfail_that_passes", "test_timeout", "test_path",
                  "test_mock"])
    self.assertNotRegex(self.baseline.read_text(), "Mock|tmp")

    (self.folder / "pytest.ini").rename(self.folder / "tests/pytest.ini")
    self.edit("tests/pytest.ini", "src", "../src")
    self.check(GPU, "--baseline=other.json", "--update", "--", "tests", "-n2",
               CI="1")
    self.assertEqual((self.folder / "other.json").read_text(),
                     self.baseline.read_text())

  @parameterized.parameters(
      ("import os; os._exit(0)", "did not finish.* running .*::test_end"),
      ("import os, library; os.environ.update(JAX_SMEM_COMPILE_TIMEOUT='1e-6',"
       " JAX_SMEM_CACHE_DIR='empty')\n  try: library.staged(3)\n"
       "  except Exception: pass", "compiler was stopped"))
  def test_no_verdict(self, body, said):
    if "TIMEOUT" in body:
      self.require_assembler_for_mosaic()
    self.write("suite_test.py", f"def test_end():\n  {body}")
    out = self.check(GPU, *BASELINE, "--update", status=2)
    self.assertRegex(out, said)
    self.assertEndsWith(out, "The baseline was not changed.\n")
    self.assertFalse(self.baseline.exists())

  def start_a_slow_check(self):
    self.write("suite_test.py", """
        import os, subprocess, tempfile
        def test_slow():
          tempfile.mkdtemp()
          child = subprocess.Popen(["sleep", "600"])
          with open("draft", "w") as file:
            print(child.pid, file=file)
          os.rename("draft", "pid")
          child.wait()
        """)
    (self.folder / "tmp").mkdir()
    check = subprocess.Popen(
        [sys.executable, "-m", "jax_smem_util", "check", GPU, "--writable=."],
        cwd=self.folder,
        env=support.environment(TMPDIR=str(self.folder / "tmp")),
        stderr=subprocess.PIPE, text=True)
    while not (self.folder / "pid").exists() and check.poll() is None:
      time.sleep(0.05)
    return check

  def test_killed_check_has_named_its_test_and_leaves_no_process(self):
    with self.start_a_slow_check() as check:
      self.assertRegex(check.stderr.readline(), "running .*test_slow|starting")
      check.kill()
    self.assert_process_ends((self.folder / "pid").read_text().strip())

  def test_interrupt_names_the_test_and_leaves_nothing(self):
    check = self.start_a_slow_check()
    check.send_signal(signal.SIGINT)
    self.assertEndsWith(check.communicate()[1], (
        f"NO VERDICT: interrupted. {KIND}: 0/1, running"
        " suite_test.py::test_slow.\n"))
    self.assertEqual(check.returncode, 2)
    self.assertEmpty(os.listdir(self.folder / "tmp"))
    self.assert_process_ends((self.folder / "pid").read_text().strip())

  def test_device_count_does_not_lose_in_silence(self):
    self.write("conftest.py",
               "import jax; jax.config.update('jax_num_cpu_devices', 4)")
    self.assertIn("sets jax_num_cpu_devices to 4",
                  self.check(GPU, "--device-count=2", status=2))

  def test_jax_triton_kernel_loses_a_configuration(self):
    self.require_jax_triton()
    self.write("suite_test.py", """
        import triton_programs
        def test():
          fn, args = triton_programs.autotuned(16, 64)
          fn(*args)
        """)
    self.check("--device=L4", *BASELINE, "--update")
    self.edit("suite_test.py", "64", "128")
    out = self.check(*BASELINE, status=1)
    self.assertRegex(out, "loses 1 configuration")

  @parameterized.parameters(
      ((), "Name the GPUs"),
      (("--device=L44",), "L44"),
      (("--device=L4", "--device-count=257"), "at most 256"),
      (("--device=L4", "--writable=no/such"), "'no/such' does not exist"),
      (("--device=L4", "--baseline=no/b", "--update"), "There is no folder"),
      (("--device=L4", "--update"), "needs --baseline"),
      (("--device=L4", "--locked"), "needs --baseline"),
      (("--baseline=a", "--locked", "--update"), "leave that out"),
      (("--device=L4", "--baseline", FORMAT_1), "no entry for"),
      (("--device=L4", "--baseline", FORMAT_1, "--jobs=1"), "--jobs 1 --base"),
      (("--baseline", pathlib.Path(os.sep, "no", "file")), "add --update"))
  def test_bad_input(self, arguments, said):
    self.assertIn(said, self.cli("check", *arguments, status=2)[1])


if __name__ == "__main__":
  absltest.main()
