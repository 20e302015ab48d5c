"""Tests of the lists of what a pass would leave out."""

from absl.testing import absltest
from absl.testing import parameterized
from shown import Kind
from shown import launch
from shown import settings
from shown import shows
from shown import suite

from jax_smem_util._src.display import sections
from jax_smem_util._src.gate import changes
from jax_smem_util._src.gate import entries
from jax_smem_util._src.gate import verdict
from jax_smem_util._src.results import results


def section(title, its_suite, comparison=None, **flags):
  found = sections.unchecked(
      verdict.Verdict(its_suite, settings(**flags), comparison))
  return {each.title: each for each in found}[title]


class SectionsTest(parameterized.TestCase):

  @parameterized.parameters(
      ({}, ""), ({"where": "a.py:1"}, " at a.py:1"), ({"detail": "x"}, " (x)"),
      ({"where": "a.py:1", "detail": "x"}, " at a.py:1 (x)"))
  def test_gap(self, fields, ending):
    result = results.Result(gaps=[results.Gap(Kind.CHILD_PROCESS, **fields)])
    self.assertEqual(section("Gaps", suite(result)).items,
                     [f"t: a child process{ending}"])

  @parameterized.parameters(
      (False, ["changed", "new"]), (True, ["accepted", "changed", "new"]))
  def test_accepted_gap_is_listed_only_if_strict(self, strict, listed):
    tests = dict.fromkeys(["new", "changed", "accepted"], shows(1, Kind.CHOICE))
    comparison = changes.Comparison(
        entries.State(1), [], [], [], {"accepted", "changed"}, {"changed"}, {})
    gaps = section("Gaps", suite(tests), comparison, strict=strict)
    self.assertEqual([item.split(":")[0] for item in gaps.items], listed)

  @parameterized.parameters(
      ("Gaps", shows(1, Kind.CHOICE), {}, True),
      ("Gaps", shows(1, Kind.CHOICE), {"allow_gaps": True}, False),
      ("Bytes only", shows(launch(1, unassembled="no ptxas")), {}, False),
      ("Bytes only", shows(launch(1, unassembled="no ptxas")),
       {"strict": True}, True))
  def test_what_is_shown_as_the_cause(self, title, result, flags, is_cause):
    found = section(title, suite(result), **flags)
    self.assertEqual((len(found.items), found.is_cause), (1, is_cause))

  def test_tests_without_a_verdict_share_the_line_of_their_cause(self):
    tests = {"a": shows(no_verdict="crashed"), "b": shows(1),
             "c": shows(no_verdict="crashed")}
    self.assertEqual(section("No verdict", suite(tests, trouble="x\ny")).items,
                     ["a and 1 more: crashed", "x", "y"])


if __name__ == "__main__":
  absltest.main()
