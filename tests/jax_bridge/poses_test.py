"""Tests of what JAX is to answer for a GPU."""

from absl.testing import absltest
from absl.testing import parameterized

import jax_smem_util as jsu
from jax_smem_util._src.jax_bridge import poses

Purpose = poses.Purpose


def pose(name, purpose=Purpose.SIMULATE):
  return poses.Pose.of(jsu.get_device(name), purpose)


class PosesTest(parameterized.TestCase):

  @parameterized.parameters(
      ("H100", "NVIDIA H100 80GB HBM3"), ("sm_90", "NVIDIA H100"),
      ("sm_87", "NVIDIA A10"), ("sm_70", "Tesla T4"),
      ("gfx90a", "AMD Instinct MI250"),
      (jsu.Device("NVIDIA L4", "cuda", "sm_89", 9), "NVIDIA L4"),
      (jsu.Device("NVIDIA L4", "cuda", "sm_90", 9, 1, "L4"), "NVIDIA H100"))
  def test_name_to_lower_for(self, name, kind):
    self.assertEqual(pose(name, Purpose.LOWER).kind, kind)

  @parameterized.parameters(
      ("H100", "NVIDIA H100 80GB HBM3", "9.0"),
      (jsu.Device("Mine", "cuda", "sm_120", 9), "Mine", "12.0"),
      (jsu.Device("Mine", "rocm", "gfx90a", 9), "Mine", "gfx90a"))
  def test_what_a_test_is_told(self, name, kind, capability):
    self.assertEqual(pose(name).kind, kind)
    self.assertEqual(pose(name).compute_capability, capability)

  @parameterized.parameters(
      ("H100", False), ("sm_90", True),
      (jsu.Device("Mine", "cuda", "sm_90", 9), True))
  def test_guess_is_heard_when_read(self, name, is_guess):
    first = pose(name, Purpose.TRACE)
    self.assertFalse(first.has_read_a_guess)
    self.assertEqual(first.read_core_count(), 132)
    self.assertEqual(first.has_read_a_guess, is_guess)
    self.assertFalse(pose(name, Purpose.TRACE).has_read_a_guess)
    self.assertEqual(pose(name).guess is not None, is_guess)
    self.assertEqual(pose(name), pose(name))

  @parameterized.parameters(
      (Purpose.SIMULATE, True, False), (Purpose.CHECK_ONLY, True, False),
      (Purpose.TRACE, False, False), (Purpose.LOWER, False, True))
  def test_purpose(self, purpose, is_simulated, is_lowering):
    with poses.context(pose("L4", purpose)):
      self.assertEqual((bool(poses.simulated()), poses.is_lowering()),
                       (is_simulated, is_lowering))


if __name__ == "__main__":
  absltest.main()
