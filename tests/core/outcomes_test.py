"""Tests of how a need is judged and put into words."""

from absl.testing import absltest
from absl.testing import parameterized

import jax_smem_util as jsu
from jax_smem_util._src.core import outcomes

GPU = jsu.Device("Small GPU", "cuda", "sm_89", 100)


class OutcomesTest(parameterized.TestCase):

  @parameterized.parameters(
      (100, 100, True), (101, 100, False), (None, 100, False), (1, None, False))
  def test_only_a_known_need_fits(self, requested, available, fits):
    self.assertEqual(outcomes.Need(GPU, requested, available, True).fits, fits)

  @parameterized.parameters(
      ((101, 100, True), "101 B of shared memory; Small GPU has 100 B"),
      ((None, 100, True), "more shared memory; Small GPU has 100 B"),
      ((101, 100, False),
       "101 B of shared memory; Small GPU has 100 B [estimated]"),
      ((60, 50, True), "60 B of shared memory; a limit of 50 B applied, though"
       " Small GPU has 100 B"))
  def test_words(self, fields, words):
    self.assertEqual(outcomes.Need(GPU, *fields).explain(), f"needs {words}")

  def test_unknown_limit_is_not_made_up(self):
    gpu = jsu.Device("New GPU", "cuda", None, None)
    self.assertEndsWith(outcomes.Need(gpu, 1, None, True).explain(),
                        "New GPU has too little")

  @parameterized.parameters((None, False), (256, False), (257, True))
  def test_heavy_spill(self, spilled_bytes, is_heavy):
    self.assertEqual(outcomes.is_heavy(spilled_bytes), is_heavy)


if __name__ == "__main__":
  absltest.main()
