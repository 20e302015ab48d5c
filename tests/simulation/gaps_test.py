"""Tests of what is a gap, and of the files that a check leaves alone."""

import re

from absl.testing import absltest
from absl.testing import parameterized
import support

# Each test's name has the kind of gap that it must leave, or "none".
SUITE = """
import atexit, copy, functools, logging, multiprocessing, os, pathlib
import platform, shutil, sqlite3, subprocess, sys, tempfile, unittest
import jax, jax.numpy as jnp, numpy as np, pytest, programs
from jax.experimental.pallas import mosaic_gpu as plgpu

log = logging.FileHandler("log")
logging.getLogger().addHandler(log)

def run(kib=8, **options):
  fn, args = programs.staged(kib, **options)
  return fn(*args)[0]

def test_read_number():
  if float(run().max()) > 0: run(150)
def test_read_item():
  if run()[0].item(): run(150)
def test_read_list(): run(150 if sum(run().tolist()) else 8)
def test_read_copy():
  if np.any(np.asarray(run()) > 0): run(150)
def test_read_mask(): x = run(); len(x[x > 0])
def test_read_size(): assert run(8 + int(run()[0])).shape
def test_read_close(): run(150 if np.allclose(run(), 1) else 8)
def test_branch_skip():
  if not run().any(): pytest.skip("zero")
def test_branch_or(): assert run().max() <= 0 or run(4).shape
def test_branch_ref(): run(150 if jax.new_ref(run())[0] else 8)
def test_branch_deep_copy(): run(150 if copy.deepcopy(run())[0] else 8)
def test_branch_caught():
  try: assert run().max() > 0
  except AssertionError: return
def test_branch_caught_comparison():
  try: np.testing.assert_allclose(run(), 0)
  except AssertionError: run(150)
def test_branch_from_shards():
  x = run()
  if jax.make_array_from_callback(x.shape, x.sharding, lambda _: x)[0]: run(150)
def test_stopped_early():
  assert run().max() > 0
  run(150)
@pytest.mark.xfail
def test_xfail_assertion():
  assert run().max() > 0
  run(150)
@pytest.mark.xfail
def test_xfail_overflow(): run(150); run(200)
class Case(unittest.TestCase):
  @unittest.expectedFailure
  def test_xfail_in_unittest(self):
    assert run().max() > 0
    run(150)
  @unittest.expectedFailure
  def test_none_expected_last(self): assert run().max() > 0
def test_foreign_code():
  jax.ffi.ffi_call("mine", programs.Array((128,), "float32"))(run())
def test_callback():
  jax.pure_callback(np.asarray, programs.Array((128,), "float32"), run())
def test_child_python(): subprocess.run([sys.executable, "-Sc", ""])
def test_child_pool():
  with multiprocessing.get_context("spawn").Pool(1) as pool: pool.apply(int)

@pytest.mark.xfail
def test_none_xfail_last(): programs.doubled_in_smem(jnp.ones((256, 128)))
def test_none_last_assertion(): assert float(abs(run() - 1).max()) < 0.1
def test_none_approx(): assert run()[0] == pytest.approx(1)
def test_none_copy(): np.testing.assert_allclose(np.asarray(run()), 1)
def test_none_close(): assert np.allclose(run(), 1) and np.allclose(run(), 2)
def test_none_real_arrays(): run(8 if np.allclose(np.ones(2), 1) else 150)
def test_none_printed():
  x = run()[0]
  assert f"{x:.2f}" == str(x) == "Placeholder(float32[])"
  print("%f" % x)
  logging.warning("logged %f", x)
  jax.debug.print("{}", x)
def test_none_ref():
  def use(x):
    if hasattr(plgpu, "alloc_semaphore"): plgpu.alloc_semaphore()
    return jax.new_ref(x, memory_space=plgpu.GMEM)[...]
  jax.jit(use)(run())
def test_none_interpreter(): platform.architecture()
def test_none_temporary(tmp_path):
  run()
  (tmp_path / "a").mkdir()
  (tmp_path / "a/b").write_text("")
  (tmp_path / "a/link").symlink_to(os.path.abspath("kept"))
  shutil.rmtree(tmp_path / "a")
  with tempfile.TemporaryDirectory() as folder: np.save(f"{folder}/a", 1)
  import late_module
  os.makedirs(".", exist_ok=True)
  open(os.devnull, "w").close()
def test_none_writes_first():
  open("mine", "w").close()
  os.remove("mine")
  run()

def test_write_open(): run(); open("kept", "w")
def test_write_new(): run(); pathlib.Path("new").touch()
def test_write_remove(): run(); os.remove("kept")
def test_write_move(tmp_path): run(); shutil.move("kept", tmp_path)
def test_write_replace(tmp_path):
  run(); (tmp_path / "a").touch(); os.replace(tmp_path / "a", "kept")
def test_write_link(tmp_path):
  run(); (tmp_path / "a").symlink_to(os.path.abspath("kept"))
  (tmp_path / "a").write_text("")
def test_write_database(): run(); sqlite3.connect("new")
def test_write_folder(): run(); os.mkdir("new")

cached = functools.cache(run)
def test_none_fills_a_cache(): cached()
def test_write_cached(): np.save("new", cached())
def test_none_at_exit(): atexit.register(os.remove, "kept")

@pytest.fixture(scope="module")
def timings():
  yield []
  os.remove("kept")
def test_none_in_a_shared_teardown(timings): timings.append(run().size)
"""
CONFTEST = """
import pickle

def pytest_runtest_logreport(report):
  if report.when == "teardown":
    gaps = pickle.loads(report.smem_result).gaps
    kinds = [gap.kind.name.lower().partition("_")[0] for gap in gaps]
    with open("ends", "a") as file:
      print(report.nodeid.split(":")[-1], "+".join(kinds) or "none", file=file)
"""
SCRIPT = """
import numpy as np, programs
fn, args = programs.staged(8)
out = fn(*args)
print(out)
try:
  {step}
except Exception:
  pass
print("went on")
"""
CHECK = (f"--smem-device={support.SMALL}", "--smem-check-only")


class GapsTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.kept = self.write("kept", "mine")

  def test_suite(self):
    self.write("a_test.py", SUITE)
    self.write("conftest.py", CONFTEST)
    self.write("late_module.py", "")
    out = self.pytest(*CHECK, status=1).stdout
    ends = dict(map(str.split, (self.folder / "ends").read_text().splitlines()))
    self.assertEqual(ends, {name: name.split("_")[1]
                            for name in re.findall(r"def (test_\w+)", SUITE)})
    self.assertNotIn(" failed", out)
    self.assertIn("(outside any test): a stop before a change to a file", out)
    self.assertEqual(self.kept.read_text(), "mine")
    self.assertEmpty(list(self.folder.glob("new*")))
    self.assertIn("logged", (self.folder / "log").read_text())

  @parameterized.parameters(
      ("np.savetxt('kept', out)", r"a file at script.py:7 \(kept\)"),
      ("import atexit; atexit.register(np.savetxt, 'kept', out); exit()",
       r"a file \(kept\)"),
      ("assert out.max() == 0", "a placeholder at script.py:7"))
  def test_script_is_stopped(self, step, said):
    file = self.write("script.py", SCRIPT.format(step=step))
    result = self.python("-m", "jax_smem_util", "run", "--check-only",
                         "--device", support.SMALL, file, status=1)
    self.assertEqual(result.stdout, "Placeholder(float32[128,128])\n")
    self.assertRegex(result.stderr, said)
    self.assertEqual(self.kept.read_text(), "mine")

  def test_kernel_that_cannot_be_interpreted_hides_no_later_one(self):
    self.write("a_test.py", """
        import jax, numpy as np, programs

        def copied():
          fn, args = programs.mosaic_copy(8)
          return fn(*args)

        def test_real(): assert jax.numpy.ones(2).sum() == 2

        def test_checked(): np.testing.assert_allclose(copied() + 1, 2)

        def test_ahead_of_time():
          np.testing.assert_allclose(jax.jit(copied).lower().compile()(), 1)

        def test_later_overflow():
          copied()
          fn, args = programs.staged(128)
          fn(*args)
        """)
    out = self.pytest(CHECK[0], status=1).stdout
    self.assertIn("FAILED a_test.py::test_later_overflow", out)
    self.assertIn("1 failed, 1 passed, 2 skipped", out)
    self.assertNotIn("Gaps", out)

  def test_suite_that_asks_for_cuda(self):
    self.write("a_test.py", """
        import os
        os.environ["JAX_PLATFORMS"] = "cuda"
        import jax, programs
        def test(): programs.doubled_in_smem(jax.numpy.ones((8, 128)))
        """)
    self.assertIn("1 reached a kernel", self.pytest(*CHECK).stdout)


if __name__ == "__main__":
  absltest.main()
