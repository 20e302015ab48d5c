"""Tests of the words for a difference from the baseline."""

from absl.testing import absltest
from absl.testing import parameterized
import shown

from jax_smem_util._src.display import gate
from jax_smem_util._src.gate import changes
from jax_smem_util._src.gate import entries
from jax_smem_util._src.gate import verdict
from jax_smem_util._src.results import results

Entry = entries.Entry
SMALL, LARGE = Entry("k", bytes=4), Entry("k", "", 12, "shared memory")


def compared(*changed, new=(), left_out=(), old=None, **flags):
  differences = [[changes.Difference(*each) for each in listed]
                 for listed in (changed, new)]
  comparison = changes.Comparison(
      old or entries.State(10), *differences, list(left_out), {"t"}, set(), {})
  return verdict.Verdict(
      shown.suite(shown.shows(1)), shown.settings(**flags), comparison)


def lines_of(found):
  return [f"{section.title}: {item}"
          for section in gate.of_gpu(found) for item in section.items]


class GateTest(parameterized.TestCase):

  @parameterized.parameters(
      ([SMALL], [LARGE, Entry(fails="an overflow")],
       "was k at 4 of 10 B; now at 12 of 10 B (OVER by 2)"),
      ([Entry("k", "f16[8]", 10)], [],
       "no longer shows k at 10 of 10 B on f16[8]"),
      ([], [Entry(fails="an overflow")], "newly shows fails: an overflow"),
      ([], [Entry("k", refused="grid")], "newly shows k (REFUSED: grid)"),
      ([], [Entry("k", spills=True, lost=2)],
       "newly shows k with a heavy spill losing 2 configurations"),
      ([], [Entry("k", bytes=8, finding=shown.launch(8, limit=6))],
       "newly shows k at 8 of 6 B (OVER by 2)"),
      ([Entry(on="u", fails="KeyError")], [Entry(gap="a child")],
       "was fails: KeyError in u; now gap: a child"))
  def test_difference(self, gone, come, words):
    self.assertEqual(lines_of(compared(("t", gone, come))),
                     [f"Not as in the baseline: t: {words}"])

  def test_worst_comes_first_and_tests_that_changed_alike_share_a_line(self):
    lines = lines_of(compared(
        ("a", [LARGE], [SMALL]), ("b", [SMALL], [LARGE]), ("c", [], [SMALL]),
        ("d", [SMALL], [LARGE])))
    self.assertEqual(
        [line.split(": ")[1] for line in lines], ["b, d", "a", "c"])

  def test_update_leaves_out_new_tests_that_fit(self):
    found = compared(("a", [SMALL], []), update=True,
                     new=[("b", [], [SMALL]), ("c", [], [LARGE])])
    self.assertEqual([line[:10] for line in lines_of(found)],
                     ["Updated: c", "Updated: a"])

  def test_other_compilers_are_named_only_beside_a_change(self):
    old = entries.State(10, 2, {"jax": "1"})
    self.assertEmpty(lines_of(compared(old=old)))
    self.assertRegex("".join(lines_of(compared(("t", [], [SMALL]), old=old))),
                     "jax went from 1 to None.*count went from 2 to 1")

  def test_what_is_accepted_is_counted(self):
    old = entries.State(10, from_format=2, tests={
        name: [Entry(fails="KeyError")] for name in "abc"} | {"d": [SMALL]})
    counts, hint = gate.accepted([compared(
        ("a", [], [SMALL]), new=[("n", [], [SMALL])], left_out="b", old=old)])
    self.assertEqual(counts, (
        "Against the baseline: 1 test accepted as failing; 1 test new; 1 test"
        " not selected, and left alone."))
    self.assertIn("older format", hint)
    self.assertEmpty(gate.accepted([compared()]))

  def test_only_news_has_a_breakdown(self):
    over = shown.launch(200000, buffers=(results.Buffer("tile", "i8[8]", 8),))
    news = compared(("t", [], [Entry("k", finding=over)]))
    self.assertIn("200000 B of k", gate.breakdowns(news)[0].title)
    same = verdict.Verdict(
        shown.suite(shown.shows(over)), news.settings, compared().comparison)
    self.assertEmpty(gate.breakdowns(same))

  @parameterized.parameters(
      ({}, ["Failing: a: KeyError: it broke",
            "Shrunk or skipped for shared memory: b: in part"]),
      ({"update": True}, []))
  def test_tests_that_no_baseline_has(self, flags, lines):
    skipped = {"fallback": results.Fallback.SKIPPED}
    tests = {"a": shown.shows(1, "KeyError", **skipped),
             "b": shown.shows(**skipped)}
    self.assertEqual(lines, lines_of(
        verdict.Verdict(shown.suite(tests), shown.settings(**flags))))

  def test_locked_names_what_was_left_out(self):
    self.assertEmpty(lines_of(compared(left_out="u")))
    self.assertEndsWith(lines_of(compared(left_out="u", locked=True))[0], ": u")

  @parameterized.parameters((set(), False, 0), ({"t"}, False, 1),
                            (set(), True, 1))
  def test_accepted_gap_is_not_listed(self, new_gaps, strict, count):
    found = compared(strict=strict)
    found.comparison.with_new_gaps = new_gaps
    found.suite.tests["t"] = shown.shows(1, shown.Kind.CHOICE)
    self.assertLen(lines_of(found), count)

  def test_no_verdict_has_no_differences(self):
    found = compared(("t", [], [SMALL]), left_out="u")
    found.suite.trouble = "killed"
    self.assertEqual(lines_of(found), ["No verdict: killed"])
    self.assertEmpty(gate.accepted([found]))


if __name__ == "__main__":
  absltest.main()
