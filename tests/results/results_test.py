"""Tests of findings and results."""

from absl.testing import absltest
from absl.testing import parameterized
from shown import launch
from shown import shows
from shown import suite

FITS = launch(5, limit=10)
OVER = launch(20, limit=10)


class ResultsTest(parameterized.TestCase):

  @parameterized.parameters(
      (FITS, (False, False, 0.5, "k (lib.py:7)")),
      (OVER, (True, False, 2, "k (lib.py:7)")),
      (launch(None, cause="grid", source=""), (False, True, 0, "k")))
  def test_finding(self, it, facts):
    self.assertEqual(
        (it.is_overflow, it.is_refused, it.fullness, it.label), facts)

  def test_description(self):
    self.assertEqual(launch(1, details="warps=4").description,
                     "operands f16[8], warps=4")
    self.assertEqual(launch(1, operands="").description, "")

  def test_result_keeps_its_first_words_and_adds_no_repeats(self):
    result = shows(FITS, "first")
    result.add(shows(FITS, OVER, "second", skipped="c"))
    self.assertEqual(result, shows(FITS, OVER, "first", skipped="c"))

  def test_users_of_each_finding(self):
    run = suite({"a": shows(FITS, OVER, OVER), "b": shows(FITS, "KeyError")})
    self.assertEqual(
        list(run.tests_by_finding.items()), [(OVER, ["a"]), (FITS, ["a", "b"])])
    self.assertEqual(
        list(map(run.is_handled, run.tests_by_finding)), [True, False])


if __name__ == "__main__":
  absltest.main()
