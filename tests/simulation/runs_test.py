"""Tests of whom a run's news goes to."""

import threading
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
from shown import shows

import jax_smem_util as jsu
from jax_smem_util._src.common import settings
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import trackers

L4 = jsu.get_device("L4")
Fallback = results.Fallback
NEED = outcomes.Need(L4, 2, 1, True)


class RunsTest(parameterized.TestCase):

  @parameterized.parameters(
      ({}, (None, "")), ({"need": NEED}, (Fallback.SKIPPED, "")),
      ({"need": NEED, "one_example": True}, (Fallback.SHRUNK, "")),
      ({"before": {"a": 2}, "after": {"a": 1}},
       (Fallback.SHRUNK, "a=2 to a=1")))
  def test_outcome(self, fields, expected):
    with runs.current().tracking(trackers.Tracker()) as tracker:
      runs.note_outcome(outcomes.Outcome(L4, "why", **fields))
    it = tracker.result
    self.assertEqual((it.fallback, it.shrink), expected)

  @parameterized.parameters(
      (0, None, None), (3, None, "SystemExit"), (1, "KeyError", None))
  def test_status_that_no_test_explains(self, status, failure, outside):
    suite = runs.Run(tests={"t": shows(failure or 1)}).suite(status, "a.py")
    found = suite.tests[results.OUTSIDE].failure
    self.assertEqual((found and found.type, suite.script), (outside, ""))

  def test_thread_works_for_its_own_test_or_else_the_latest(self):
    run, heard = runs.Run(), []

    def other():
      heard.append(run.tracker)
      run.tracking(latest).__enter__()

    latest = trackers.Tracker()
    with run.tracking(trackers.Tracker()) as mine:
      thread = threading.Thread(target=other)
      thread.start()
      thread.join()
      self.assertIs(heard[0], mine)
      self.assertIs(run.tracker, mine)
    self.assertFalse(run.is_in_test)

  @parameterized.parameters(
      (runs.Run(), True), (runs.Run(tests={"t": shows()}), False),
      *((runs.Run(outside=trackers.Tracker(result)), False) for result in (
          shows(1), shows(results.GapKind.CHOICE), shows(no_verdict="why"))))
  def test_idle(self, run, is_idle):
    self.assertEqual(run.is_idle, is_idle)

  @parameterized.parameters(
      (KeyError(), 0), (outcomes.Skipped("local memory (9) exceeds limit"), 0),
      (ValueError("local memory (9) exceeds limit"), 1))
  def test_own_skip_counts_if_an_overflow_led_to_it(self, cause, lines):
    skip = absltest.SkipTest()
    skip.__context__ = cause
    with mock.patch.object(runs, "_runs", [runs.Run(settings.Settings(L4))]):
      runs.note_skip(skip)
      self.assertLen(runs.current().tracker.result.recorded, lines)

  @parameterized.parameters(
      ({}, 0, 0, ""), ({"device": L4}, 1, 0, "NVIDIA L4"),
      ({"report": "a.jsonl"}, 1, 1, ""))
  def test_who_keeps_a_record(self, fields, kept, written, device):
    run = runs.Run(settings.Settings(**fields))
    with (mock.patch.object(runs, "_runs", [run]),
          mock.patch.object(runs.record, "append") as append):
      runs.note_outcome(outcomes.Outcome(L4, "why"))
    self.assertEqual(
        (len(run.tracker.result.recorded), append.call_count,
         run.suite().device),
        (kept, written, device))


if __name__ == "__main__":
  absltest.main()
