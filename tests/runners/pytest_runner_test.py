"""Tests of how pytest's reports and ids are read."""

import pickle
import types

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.results import results
from jax_smem_util._src.runners import pytest_runner
from jax_smem_util._src.simulation import runs


def report(outcome="passed", when="call", **fields):
  return types.SimpleNamespace(**{
      "nodeid": "t", "when": when, "longrepr": None,
      **{name: name == outcome for name in ("passed", "failed", "skipped")},
      **fields})


class PytestRunnerTest(parameterized.TestCase):

  @parameterized.parameters(
      (report(), {}),
      (report("failed", when="???"), {"no_verdict": "its process crashed"}),
      (report("failed", longrepr="why"),
       {"failure": results.Failure("a failure", "why")}),
      (report("failed", smem_failure=pickle.dumps(results.Failure("it"))),
       {"failure": results.Failure("it")}),
      (report("skipped", smem_failure=None, wasxfail=""), {}),
      (report("skipped", wasxfail="[NOTRUN]"), {"skipped": "not run"}),
      (report("skipped", longrepr=("a", 1, "Skipped: why")),
       {"skipped": "why"}),
      (report("skipped", longrepr=""), {"skipped": "no reason given"}),
      (report("skipped", smem_is_checked=True), {}),
      (report("skipped", context="a subtest"), {}))
  def test_report(self, its_report, fields):
    run = runs.Run()
    pytest_runner.Runner(run).pytest_runtest_logreport(its_report)
    self.assertEqual(
        run.tests.get("t", results.Result()), results.Result(**fields))

  @parameterized.parameters(
      ("passed", ""), ("failed", "an error in collection: why"),
      ("skipped", "why (a whole file)"))
  def test_collection(self, outcome, said):
    run = runs.Run()
    pytest_runner.Runner(run).pytest_collectreport(
        report(outcome, longrepr="why"))
    result = run.tests.get("t", results.Result())
    self.assertEqual(result.skipped or getattr(result.failure, "detail", ""),
                     said)

  @parameterized.parameters(
      (0, 0, False, False), (5, 0, False, False), (1, 1, True, False),
      (0, 1, False, True), (2, 0, False, True), (6, 0, False, False))
  def test_trouble(self, status, left, is_maxfail, has_trouble):
    session = types.SimpleNamespace(
        exitstatus=status, testscollected=left, shouldfail=is_maxfail,
        config=types.SimpleNamespace(inipath=None))
    suite = pytest_runner.Runner(runs.Run()).suite(session)
    self.assertEqual(bool(suite.trouble), has_trouble)


class EarlyPluginTest(support.TestCase):

  def test_plugin_that_starts_first_finds_its_file_moved(self):
    self.write("early.py", """
        import os, pytest
        @pytest.hookimpl(tryfirst=True)
        def pytest_load_initial_conftests():
          open(os.environ.get("COVERAGE_FILE", ".coverage"), "w").close()
        """)
    self.write("a_test.py", "def test(): pass")
    self.pytest("-p", "early", "--smem-device=L4")
    self.assertFalse((self.folder / ".coverage").exists())


if __name__ == "__main__":
  absltest.main()
