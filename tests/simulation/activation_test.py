"""Tests of what the start of a run sets up, and of what its end puts back."""

import os
import sys
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
from shown import settings
import support

import jax_smem_util as jsu
from jax_smem_util._src.common import errors
from jax_smem_util._src.common import settings as settings_lib
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.simulation import activation
from jax_smem_util._src.simulation import runs


def state():
  return (jsu.get_device().kind, jax.devices()[0].device_kind, runs.current(),
          os.environ.get("JAX_SMEM_DEVICE"), os.environ.get("JAX_SMEM_REPORT"))


class ActivationTest(support.TestCase):

  @parameterized.parameters(
      (False, poses.Purpose.SIMULATE), (True, poses.Purpose.CHECK_ONLY))
  def test_gpu_is_simulated_until_the_run_ends(self, check_only, purpose):
    before = state()
    with activation.running(settings(check_only=check_only)) as run:
      self.assertEqual(state(), ("NVIDIA L4", "NVIDIA L4", run, "L4", ""))
      self.assertIs(poses.current().purpose, purpose)
      self.assertTrue(run.gives_placeholders)
    self.assertEqual(state(), before)

  def test_record_is_made_at_once_and_named_to_children(self):
    report = self.folder / "record.jsonl"
    with activation.running(settings_lib.Settings(report=report)) as run:
      self.assertEqual(report.read_text(), "")
      self.assertEqual(os.environ["JAX_SMEM_REPORT"], str(report))
      self.assertIsNone(poses.current())
      self.assertFalse(run.gives_placeholders)

  def test_device_count_comes_too_late_once_jax_has_started(self):
    count = len(jax.devices("cpu")) + 1
    with self.assertRaisesRegex(errors.InputError, f"CPU_DEVICES={count}"):
      with activation.running(settings(device_count=count)):
        self.fail("the run started")

  def test_suite_may_not_overrule_the_count(self):
    with mock.patch.dict(sys.modules, jax=mock.Mock()) as modules:
      modules["jax"].config.jax_num_cpu_devices = 4
      activation.check_device_count(settings())
      activation.check_device_count(settings(device_count=4))
      with self.assertRaisesRegex(errors.InputError, "devices to 4"):
        activation.check_device_count(settings(device_count=2))
      del modules["jax"]
      activation.check_device_count(settings(device_count=2))


if __name__ == "__main__":
  absltest.main()
