"""Tests of what a class's or a module's set-up and teardown are given."""

import collections
import unittest
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized

from jax_smem_util._src.runners import unittest_runner
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import trackers


class Owner:
  pass


class UnittestRunnerTest(parameterized.TestCase):

  def setUp(self):
    super().setUp()
    self.shared = collections.defaultdict(trackers.Tracker)
    self.enter_context(
        mock.patch.object(unittest_runner, "_shared", self.shared))
    self.enter_context(mock.patch.object(runs, "_runs", [runs.Run()]))
    self.heard = []

  def step(self, *args):
    self.heard.append(bool(runs.current().tracker.met_placeholder))

  @parameterized.parameters(
      (Owner, False, False, False), (Owner, False, True, True),
      (Owner, True, False, False), ("other", False, True, False),
      (None, True, True, False))
  def test_may_have_a_placeholder(self, owner, is_teardown, in_module, has):
    self.shared[__name__].met_placeholder = in_module
    unittest_runner._run_shared(owner, self.step, None, is_teardown)
    self.assertEqual(self.heard, [has])

  def test_inside_a_test_it_is_that_tests(self):
    with runs.current().tracking(trackers.Tracker(met_placeholder=True)):
      unittest_runner._run_shared(Owner, self.step, None)
    self.assertEqual(self.heard, [True])

  @parameterized.parameters((Owner, True), (None, False))
  def test_module_is_torn_down_after_its_last_class(self, previous, has):
    self.shared[__name__].met_placeholder = True
    unittest_runner._tear_down_module(
        self.step, None, mock.Mock(_previousTestClass=previous))
    self.assertEqual(self.heard, [has])

  def test_case_may_be_run_with_no_result(self):
    result = unittest_runner._run(self.step, unittest.FunctionTestCase(print))
    self.assertIsInstance(result, unittest.TestResult)
    self.assertLen(runs.current().tests, 1)


if __name__ == "__main__":
  absltest.main()
