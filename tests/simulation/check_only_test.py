"""Tests of check-only runs and their summary."""

import re

from absl.testing import absltest
from absl.testing import parameterized
import support

# Each test's name starts with how it must end.
SUITE = """
import unittest
from absl.testing import absltest
import jax, jax.numpy as jnp, numpy as np, programs
from jax._src import test_util as jtu
from numpy.testing import assert_allclose
import jax_smem_util as jsu

def run(kib=64):
  fn, args = programs.staged(kib)
  return fn(*args)

ONES = np.ones((128, 128), np.float32)
SHARED = jax.jit(lambda: run(32))

@jtu.with_config(jax_numpy_dtype_promotion="standard")
class Suite(jtu.JaxTestCase):
  def test_passed_with_no_kernel(self):
    assert jax.default_backend() == "gpu" and jnp.arange(4).sum() == 6
  def test_failed_on_an_expected_overflow(self):
    self.assertRaises(ValueError, run, 128)
  def test_checked_shared_a(self): SHARED()
  def test_checked_shared_b(self): SHARED()
  @jsu.simulate_device("H100")
  def test_checked_mosaic(self):
    fn, args = programs.mosaic_low_level(8)
    assert_allclose(fn(*args), 1)
  def test_checked_large_reference(self):
    x = jax.random.normal(jax.random.key(0), (2**16, 2**16))
    assert_allclose(x @ x, x)
  def test_checked_ahead_of_time(self):
    assert_allclose(jax.jit(run).lower().compile()(), ONES)
  def test_checked_bare_assertions(self):
    assert np.abs(np.asarray(run()) - ONES).max() < 1e-3
  def test_checked_division(self): 1 / float(run().sum())
  def test_checked_after_a_copy(self):
    assert_allclose(jax.device_put(run(), jax.devices()[0]) + 1, 5)
  def test_checked_subtests(self):
    for block in (16, 32):
      with self.subTest(block=block): assert_allclose(run(block), ONES)
  @unittest.expectedFailure
  def test_checked_expected_failure(self): assert_allclose(run(), ONES)
  @jsu.adjust_blocks_for_smem("kib")
  def test_checked_shrunk(self, kib=128): run(kib)
  @jsu.skip_if_smem_exceeded()
  def test_skipped_overflow(self): run(128)
  def test_failed_later_overflow(self):
    out = run()
    assert_allclose(out, ONES)
    np.testing.assert_array_equal(out.astype("int32")[0], [1] * 128)
    self.assertAllClose(out, ONES)
    self.assertArraysEqual(out, ONES)
    self.assertTrue((out == 1).all())
    self.assertEqual(int(out[0, 0]), 3)
    self.assertLess(1, np.asarray(out).max())
    assert jnp.allclose(out, ONES) and np.array_equal(out, ONES)
    run(256)
  def test_failed_kernel(self):
    fn, args = programs.staged(2, num_threads=9, thread_name="group")
    fn(*args)
  def test_failed_before_any_kernel(self): assert_allclose(jnp.ones(2), 2)
  def test_failed_on_real_values(self): run(), assert_allclose(jnp.ones(2), 2)
  def test_failed_on_a_shape(self): assert_allclose(np.array(run()), ONES[0])
  def test_failed_on_a_dtype(self): self.assertAllClose(run(), ONES > 0)
  def test_failed_on_a_read_shape(self):
    self.assertEqual(np.array(run()).shape, (1,))
  def test_failed_on_a_read_dtype(self):
    assert np.array(run()).dtype == np.int8
  def test_failed_with_no_value_read(self):
    out = run()
    self.assertAllClose(out, ONES)
    assert out.ndim == 3
  def test_failed_on_another_error(self): float(run().sum()) + ""

if __name__ == "__main__":
  absltest.main()
"""
NAMES = re.findall(r"def (test_\w+)", SUITE)
CHECK = (f"--smem-device={support.SMALL}", "--smem-check-only")


class CheckOnlyTest(support.TestCase):

  def run_file(self, *args, **options):
    return self.python(
        "-m", "jax_smem_util", "run", "--device", support.SMALL, *args,
        **options).stderr

  def assert_ends(self, ends):
    self.assertEqual(ends, {name: name.split("_")[1] for name in NAMES})

  def assert_summary(self, text):
    self.assertIn(
        f"Checked as {support.SMALL_KIND}: 7 kernels checked, 2 overflows,"
        " 1 other refusal.", text)
    self.assertIn("23 tests ran, 20 reached a kernel, 1 skipped", text)
    self.assertRegex(text, r"Overflows:\n  262144 of 101376 B \(259%\):"
                     r" staged_kernel \(programs.py:\d+\) in .*later_overflow")
    self.assertRegex(text, r"Closest to the limit:\n  65536 of 101376 B")
    self.assertRegex(text, "division: a read of a placeholder")

  def test_under_pytest(self):
    self.write("suite_test.py", SUITE)
    self.write("conftest.py", """
        def pytest_runtest_logreport(report):
          if report.when == "call" and not hasattr(report, "context"):
            is_checked = report.skipped and "checked" in report.longrepr[2]
            with open("ends", "a") as file:
              print(report.nodeid.split(":")[-1],
                    "checked" if is_checked else report.outcome, file=file)
        """)
    out = self.pytest(*CHECK, "--smem-report=record.jsonl", "--smem-writable=.",
                      status=1).stdout
    ends = (self.folder / "ends").read_text().splitlines()
    self.assert_ends(dict(map(str.split, ends)))
    self.assert_summary(out)
    self.cli("report", self.folder / "record.jsonl", "--max-lost=1")
    self.assert_summary(self.pytest(*CHECK, "-n2", status=1).stdout)

  def test_under_absltest(self):
    file = self.write("suite_test.py", SUITE)
    out = self.run_file("--check-only", "--allow-gaps", file,
                        "--xml_output_file=xml", status=1)
    self.assert_summary(out)
    kinds = {"OK": "passed", "FAILED": "failed", "SKIPPED": "checked"}
    ends = {name: kinds[word] for word, name in re.findall(
        r"\[ +(OK|FAILED|SKIPPED) +\] Suite\.(\w+)", out)}
    self.assertIn("test_skipped_overflow - needs 131072 B", out)
    self.assertIn("shared_a - checked: 1 kernel not run", out)
    self.assert_ends(ends | {"test_skipped_overflow": "skipped"})

  def test_shared_fixture_counts_for_every_test_that_uses_it(self):
    self.write("fixture_test.py", """
        import numpy as np, pytest, programs

        @pytest.fixture(scope="module")
        def out():
          fn, args = programs.staged(64)
          return fn(*args)

        def test_a(out): assert out.shape == (128, 128)
        def test_b(out): np.testing.assert_allclose(out, 1)
        def test_c(): pass
        """)
    self.assertRegex(self.pytest(*CHECK).stdout,
                     "(?s)2 reached a kernel.*1 passed, 2 skipped")

  @parameterized.parameters(({}, 2), ({"TEST_TOTAL_SHARDS": "2"}, 0))
  def test_no_kernel_is_loud(self, variables, status):
    file = self.write("empty_test.py", "def test(): pass")
    out = self.pytest(*CHECK, status=status, **variables).stdout
    self.assertIn("no kernel was checked", out.splitlines()[-1].lower())
    out = self.run_file("--check-only", file, status=status, **variables)
    self.assertIn("no kernel was checked", out.splitlines()[-1].lower())
    self.assertIn("empty_test.py ran no test", out)

  @parameterized.parameters(("2", 0), ("1", 2), ("'train'", 2))
  def test_another_plugins_count_of_shards(self, value, status):
    self.write("empty_test.py", "def test(): pass")
    self.write("splitter.py", f"""
        def pytest_addoption(parser):
          parser.addoption("--splits", default={value})
        """)
    self.assertIn("1 passed", self.pytest("-p", "splitter").stdout)
    self.pytest("-p", "splitter", *CHECK, status=status)

  def test_variable_alone_gives_a_summary(self):
    out = self.script("""
        import unittest, programs, jax_smem_util
        class Case(unittest.TestCase):
          def test(self):
            fn, args = programs.mosaic_low_level(8)
            fn(*args)
        unittest.main()
        """, JAX_SMEM_DEVICE="H100", status=1)
    self.assertRegex(out.stderr, "(?s)Gaps:.*cannot be interpreted here")


if __name__ == "__main__":
  absltest.main()
