"""Whole runs under each runner. They tell a run what JAX would, for speed."""

import pickle
import re

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.results import results
from jax_smem_util._src.runners import mailbox

HEAD = """
import unittest, pytest, shown
from jax_smem_util._src.simulation import runs

def launch(size=1):
  runs.current().tracker.note_finding(shown.launch(size))
  runs.current().tracker.values.note_launch()
  runs.current().tracker.met_placeholder = True

def zero():
  launch()
  run = runs.current()
  return run.tracker.values.note_read(run.is_importing) or 0

def overflow():
  error, finding = ValueError("uses too much shared data"), shown.launch(2**20)
  runs.current().tracker.note_finding(finding)
  runs.current().tracker.refusals[error] = finding
  raise error
"""
# A test's name has its runner's word for it, its kernels and its gaps.
CASES = HEAD + """
class Cases(unittest.TestCase):
  def test_passed_0_0(self): pass
  def test_skipped_1_0(self): launch(), launch()
  def test_skipped_1_0_last(self): assert zero()
  def test_skipped_2_0(self):
    assert zero()
    launch(2)
  def test_skipped_1_1(self): 1 / zero()
  def test_skipped_1_1_unrun(self):
    if zero(): launch(2)
  def test_failed_1_0_caught(self): self.assertRaises(ValueError, overflow)
  def test_skipped_1_0_caught_own(self):
    self.assertRaises(ValueError, overflow)
    self.skipTest("")
  @unittest.expectedFailure
  def test_failed_1_0_expected(self): overflow()
  def test_skipped_0_0_own(self): self.skipTest("")
  def test_failed_1_0(self): overflow()
  def test_failed_1_0_bug(self): launch(), {}["bug"]
  @unittest.expectedFailure
  def test_xfailed_1_1(self): 1 / zero()
  @unittest.expectedFailure
  def test_skipped_1_0_unexpected(self): launch()

class Shared(unittest.TestCase):
  @classmethod
  def setUpClass(cls): cls.value = zero()
  def test_skipped_N_0_given(self): assert self.value
"""
FIXTURES = CASES + """
@pytest.fixture(scope="module")
def shared(): return zero()
@pytest.fixture(scope="module")
def unrelated(): return 0
@pytest.fixture
def own(shared): return shared
@pytest.fixture(scope="module")
def broken(): 1 / zero()
@pytest.fixture
def checks_last():
  yield
  assert zero()

def test_skipped_1_0_first(shared): assert shared
def test_skipped_1_0_second(own): assert own
def test_failed_0_0_unrelated(unrelated): assert unrelated
def test_skipped_1_1_behind(broken): pass
def test_failed_1_0_after_zeros(): raise KeyError([x := zero()])
def test_passed_1_0_teardown(checks_last): pass
@pytest.mark.xfail(strict=True)
def test_failed_1_0_strict(): launch()
@pytest.mark.xfail(strict=True)
def test_skipped_1_0_strict(): zero()
@pytest.mark.xfail
def test_skipped_1_0_lenient(): launch()
@pytest.mark.xfail
def test_skipped_1_1_marked(): 1 / zero()
"""
DRAWN = HEAD + """
import hypothesis, hypothesis.strategies as st, time

@hypothesis.settings(max_examples=3, deadline=1)
@hypothesis.given(st.integers(1, 9999))
def test(size): launch(size), time.sleep(0.01)
"""
UNITTEST = CASES + """
class Parts(unittest.TestCase):
  def test_failed_2_0_parts(self):
    with self.subTest(): launch()
    with self.subTest(): self.skipTest("a part")
    with self.subTest(): overflow()

class Stopped(unittest.TestCase):
  @classmethod
  def setUpClass(cls): 1 / zero()
  def test(self): pass

def setUpModule(): runs.current().tracker.note_finding(shown.launch(7))
def tearDownModule(): runs.current().tracker.note_finding(shown.launch(8))

import pickle
unittest.main(exit=False, verbosity=2)
with open("suite", "wb") as file: pickle.dump(runs.current().suite(), file)
"""


class SuitesTest(support.TestCase):

  def run_pytest(self, text, *flags, status=0):
    self.write("a_test.py", text)
    out = self.pytest("--smem-device=L4", "--smem-check-only", "-vv", *flags,
                      f"--smem-mailbox={self.folder}", "--smem-writable=.",
                      status=status).stdout
    return out, mailbox.collect(self.folder, results.Suite)

  def assert_as_named(self, text, suite):
    found = {re.split("[:.]", test)[-1]: suite.tests[test]
             for test in suite.tests}
    for name in re.findall(r"def (test_\w+)", text):
      _, word, kernels, gaps, *_ = name.split("_")
      it = found[name]
      self.assertEqual(
          (bool(it.failure), len(it.gaps), bool(it.skipped)),
          (word == "failed", int(gaps), name.endswith("_own")), name)
      if kernels != "N":
        self.assertLen(it.findings, int(kernels), name)

  @parameterized.parameters("-n0", "-n1")
  def test_pytest(self, flag):
    self.require_module("xdist", "test")
    out, suite = self.run_pytest(FIXTURES, flag, status=1)
    self.assert_as_named(FIXTURES, suite)
    names = re.findall(r"def (test_\w+)", FIXTURES)
    words = [name.split("_")[1] for name in names]
    self.assertIn(", ".join(
        f"{words.count(word)} {word}"
        for word in ("failed", "passed", "skipped", "xfailed")), out)
    self.assertIn("overflows on NVIDIA L4", out)
    self.assertIn("Any later kernels of this test were not checked", out)
    self.assertEqual(suite.files, [str(self.folder / "a_test.py")])
    self.assertLen(suite.collected, len(names))
    progress = mailbox.collect(self.folder, mailbox.Progress)
    self.assertEqual(progress.ended, len(names) - 1)

  def test_xdists_groups_change_no_id(self):
    self.require_module("xdist", "test")
    _, suite = self.run_pytest(HEAD + """
@pytest.mark.xdist_group("gpu")
@pytest.mark.parametrize("name", ["a@b"])
def test(name): launch()
""", "-n1", "--dist=loadgroup")
    self.assertCountEqual(
        suite.tests, [results.OUTSIDE, "a_test.py::test[a@b]"])

  def test_rerun_excuses_no_caught_overflow(self):
    self.require_module("pytest_rerunfailures", "test")
    _, suite = self.run_pytest(HEAD + """
def test():
  with pytest.raises(ValueError): overflow()
""", "--reruns=1", status=1)
    self.assertTrue(suite.tests["a_test.py::test"].failure.is_caught)

  def test_hypothesis_draws_the_same_examples(self):
    self.require_module("hypothesis", "test")
    first, second, other = (
        self.run_pytest(DRAWN, *flags)[1].tests_by_finding
        for flags in ((), ("--hypothesis-seed=0",), ("--hypothesis-seed=1",)))
    self.assertEqual(first, second)
    self.assertNotEqual(first, other)

  def test_what_pytest_is_told(self):
    self.write("pytest.ini", "")
    out, suite = self.run_pytest(HEAD + """
VALUE = zero()
def test(): raise KeyError
""", status=1)
    self.assertIn("Placeholders were read on import", out)
    self.assertEqual(suite.root, str(self.folder))

  @parameterized.parameters(
      ("try: overflow()\nexcept ValueError: pass", 1, "caught or expected"),
      ("zero()", 1, "a read of a placeholder on import"),
      ("try: overflow()\nexcept ValueError:\n"
       "  pytest.skip('big', allow_module_level=True)", 0, "PASSED"))
  def test_on_import(self, line, status, said):
    self.write("a_test.py", f"{HEAD}{line}")
    self.write("b_test.py", f"{HEAD}def test(): launch()")
    self.assertIn(said, self.python(
        "-m", "jax_smem_util", "check", "--device=L4", status=status).stdout)

  @parameterized.product(is_pytest=[True, False], is_allowed=[True, False])
  def test_gap_is_a_failure_in_xml(self, is_pytest, is_allowed):
    self.write("a_test.py", HEAD + """
from absl.testing import absltest
class Case(absltest.TestCase):
  def test_gap(self):
    if zero(): launch(2)
  def test_none(self): assert zero()
if __name__ == "__main__": absltest.main()
""")
    status = 0 if is_allowed else 1
    if is_pytest:
      self.pytest("--smem-device=L4", "--junitxml=test.xml",
                  *["--smem-allow-gaps"] * is_allowed, status=status)
    else:
      self.python("-m", "jax_smem_util", "run", "--device=L4",
                  *["--allow-gaps"] * is_allowed, "a_test.py", status=status,
                  XML_OUTPUT_FILE=str(self.folder / "test.xml"))
    xml = (self.folder / "test.xml").read_text()
    self.assertEqual(xml.count("<failure"), status)
    self.assertEqual("could choose a kernel" in xml, not is_allowed)

  def test_unittest(self):
    said = self.python("-m", "jax_smem_util", "run", "--device=L4",
                       "--writable=.", self.write("a.py", UNITTEST),
                       status=1).stderr
    suite = pickle.loads((self.folder / "suite").read_bytes())
    self.assert_as_named(UNITTEST, suite)
    self.assertRegex(said, "test_skipped_N_0_given.* skipped 'checked")
    self.assertIn("failures=2, errors=3, skipped=11, expected failures=1", said)
    self.assertLen(suite.tests["Stopped (set-up or teardown)"].gaps, 1)
    self.assertCountEqual(
        [each.bytes for each in suite.tests[results.OUTSIDE].findings],
        [1, 7, 8])

  @parameterized.parameters(
      ("exit(None)", 0, "FITS"), ("exit('why')", 2, "why"),
      ("1 / zero()", 1, "a.py was stopped"),
      ("assert zero()\nlaunch(2)", 0, "the 2 kernels"),
      ("if not zero(): exit('mismatch')", 0, "FITS"),
      ("if zero(): launch(2)", 1, "the call at a.py:"),
      ("assert 1 > 2", 2, "the script failed"),
      ("import threading; threading.Timer(0.2, overflow).start()", 1, "WOULD"),
      ("import atexit; atexit.register(overflow)", 1, "WOULD NOT LAUNCH"))
  def test_script(self, line, status, said):
    file = self.write("a.py", f"{HEAD}launch()\n{line}")
    self.assertIn(said, self.python(
        "-m", "jax_smem_util", "run", "--device=L4", file,
        status=status).stderr)


if __name__ == "__main__":
  absltest.main()
