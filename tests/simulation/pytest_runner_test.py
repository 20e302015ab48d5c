"""Tests of how pytest's reports and ids are read."""

import argparse
import os
import types
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized

from jax_smem_util._src.records import results
from jax_smem_util._src.simulation import pytest_runner
from jax_smem_util._src.simulation import runs


def report(outcome="passed", when="call", **fields):
  return types.SimpleNamespace(**{
      "nodeid": "t", "when": when, "longrepr": None,
      **{name: name == outcome for name in ("passed", "failed", "skipped")},
      **fields})


class PytestRunnerTest(parameterized.TestCase):

  class Cases(parameterized.TestCase):

    @parameterized.parameters(1, 2)
    def test_f16(self, number): ...

    @parameterized.named_parameters(("_64", 1))
    def test_named(self, number): ...

    def test_2(self): ...

  @parameterized.parameters(
      (report(), {}),
      (report("failed", when="???"), {
          "unchecked": ["its process crashed"],
          "no_verdict": "its process crashed"}),
      (report("failed", longrepr="in /a/b"),
       {"failure": "in <path>", "failure_in_full": "in /a/b"}),
      (report("failed"),
       {"failure": "a failure", "failure_in_full": "a failure"}),
      (report("failed", smem_failure=results.Result(failure="it").as_json()),
       {"failure": "it"}),
      (report("skipped", smem_failure=None, wasxfail=""),
       {"skipped": results.XFAILED}),
      (report("skipped", wasxfail="[NOTRUN]"), {"skipped": "not run"}),
      (report("skipped", longrepr=("a", 1, "Skipped: why")),
       {"skipped": "why"}),
      (report("skipped", longrepr=""), {"skipped": "no reason given"}),
      (report("skipped", smem_is_checked=True), {}),
      (report("skipped", context="a subtest"), {}))
  def test_report(self, its_report, fields):
    run = runs.Run()
    pytest_runner.PytestPlugin(run).pytest_runtest_logreport(its_report)
    self.assertEqual(
        run.tests.get("t", results.Result()), results.Result(**fields))

  @parameterized.parameters(
      ("passed", ""), ("failed", "an error in collection"),
      ("skipped", "why (a whole file)"))
  def test_collection(self, outcome, said):
    run = runs.Run()
    pytest_runner.PytestPlugin(run).pytest_collectreport(
        report(outcome, longrepr="why"))
    result = run.tests.get("t", results.Result())
    self.assertEqual(result.failure + result.skipped, said)

  @parameterized.parameters(
      ("test_f160", "a.py::test_f16#"), ("test_named_64", ""), ("test_2", ""),
      ("test[32-config1]", "a.py::test[32-config#]"), ("test[myconfig1]", ""))
  def test_numbered_cases(self, name, numbered):
    item = types.SimpleNamespace(
        name=name, nodeid=f"a.py::{name}", cls=self.Cases,
        callspec=types.SimpleNamespace(params=["config"]))
    self.assertEqual(pytest_runner._numbered(item), numbered)

  @parameterized.parameters(
      ({"group": 2, "splits": 3}, "2/3"),
      ({"shard_id": 0, "num_shards": 1}, ""))
  def test_shard(self, options, shard):
    config = types.SimpleNamespace(option=argparse.Namespace(**options))
    with mock.patch.dict(os.environ, TEST_TOTAL_SHARDS=""):
      self.assertEqual(pytest_runner._shard(config), shard)

  @parameterized.parameters((0, 0, True), (0, 1, False), (2, 0, False))
  def test_run_that_is_cut_short_is_not_complete(self, status, left, expected):
    session = types.SimpleNamespace(
        exitstatus=status, testscollected=left, config=types.SimpleNamespace(
            option=argparse.Namespace(collectonly=False)))
    with (mock.patch.dict(os.environ, JAX_SMEM_DEVICE="L4"),
          mock.patch.object(pytest_runner.summary, "finish") as finish):
      pytest_runner.PytestPlugin(runs.Run()).pytest_sessionfinish(session)
    self.assertEqual(finish.call_args.kwargs["is_complete"], expected)
    self.assertEqual(session.exitstatus, status or 1)  # The summary fails it.


if __name__ == "__main__":
  absltest.main()
