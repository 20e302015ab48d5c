"""Tests of whom a run's news goes to."""

import argparse
import os
import sys
import threading
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized

import jax_smem_util as jsu
from jax_smem_util._src import errors
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.simulation import activation
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import usages

L4 = jsu.get_device("L4")
NEED = outcomes.Need(2, 1, True)


class RunsTest(parameterized.TestCase):

  @parameterized.parameters(
      ({}, ("", "", False)), ({"need": NEED}, ("skipped", "", True)),
      ({"need": NEED, "one_example": True}, ("shrunk", "", False)),
      ({"before": {"a": 2}, "after": {"a": 1}},
       ("shrunk", "a=2 to a=1", False)))
  def test_outcome(self, fields, expected):
    with runs.current().tracking(usages.Usage()) as usage:
      runs.note_outcome(outcomes.Outcome(L4, "why", **fields))
    it = usage.result
    self.assertEqual((it.gave_up, it.shrink, it.ended_at_refusal), expected)

  def test_thread_works_for_its_own_test_or_else_the_latest(self):
    run, heard = runs.Run(), []

    def other():
      heard.append(run.usage)
      run.tracking(latest).__enter__()

    latest = usages.Usage()
    with run.tracking(usages.Usage()) as mine:
      thread = threading.Thread(target=other)
      thread.start()
      thread.join()
      self.assertIs(heard[0], mine)
      self.assertIs(run.usage, mine)
    self.assertFalse(run.is_in_test)

  @parameterized.parameters(("", "", ""), ("1", "0", ""), ("4", "2", "3/4"))
  def test_bazels_shard(self, total, index, shard):
    with mock.patch.dict(
        os.environ, TEST_TOTAL_SHARDS=total, TEST_SHARD_INDEX=index):
      self.assertEqual(runs.bazels_shard(), shard)

  @parameterized.parameters(
      ("L4", True, True), ("L4", False, False), ("H100", True, False),
      ("cpu", True, False))
  def test_insists_only_on_a_flags_gpu(self, name, has_flags, insists):
    with mock.patch.dict(os.environ, JAX_SMEM_DEVICE=name):
      self.assertEqual(runs.Run(has_flags=has_flags).insists_on(L4), insists)
      self.assertEqual(runs.gpu() is None, name == "cpu")

  @parameterized.parameters("0", "-1", "two")
  def test_no_count(self, word):
    self.assertEqual(activation.positive_count("1"), 1)
    with self.assertRaises(argparse.ArgumentTypeError):
      activation.positive_count(word)

  def test_flag_needs_a_gpu(self):
    with self.assertRaisesRegex(errors.InputError, "--strict needs a GPU"):
      with activation.applied(runs.Run(strict=True), "--", "cpu", None):
        pass

  def test_suite_may_not_overrule_the_count(self):
    with mock.patch.dict(sys.modules, jax=mock.Mock()) as modules:
      modules["jax"].config.jax_num_cpu_devices = 4
      activation.check_device_count(runs.Run(device_count=4))
      with self.assertRaisesRegex(errors.InputError, "devices to 4"):
        activation.check_device_count(runs.Run(device_count=2))


if __name__ == "__main__":
  absltest.main()
