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
  return [f"{section.title}: {item if type(item) is str else ' | '.join(item)}"
          for section in gate.of_gpu(found) for item in section.items]


class GateTest(parameterized.TestCase):

  @parameterized.parameters(
      ([SMALL], [LARGE, Entry(fails="an overflow")],
       "k: 4 B -> 12 B (+8 B), OVER by 2"),
      ([Entry("k", bytes=4, spills=True), Entry("later", bytes=1)], [LARGE],
       "k: 4 B -> 12 B (+8 B), OVER by 2"),
      ([LARGE, Entry(fails="an overflow")], [SMALL],
       "k: 12 B -> 4 B (-8 B), 60% free, now fits"),
      ([Entry("k (a.py)", "f16[8]", 10)], [], "k: 10 B -> not launched"),
      ([SMALL], [Entry("k", "f16[8]", 4)],
       "k: 4 B -> 4 B (+0 B), 60% free, on other operands"),
      ([], [Entry(fails="an overflow")], "new: fails: an overflow"),
      ([], [Entry(fails="KeyError", message="'x'")],
       "new: fails: KeyError | 'x'"),
      ([SMALL], [Entry("k", refused="grid", finding=shown.launch(
          None, cause="grid", why="too wide"))],
       "k: 4 B -> no figure, REFUSED: grid | cannot run the kernel k"
       " (lib.py:7): too wide"),
      ([SMALL], [Entry("k", bytes=5, spills=True, lost=2)],
       "k: 4 B -> 5 B (+1 B), 50% free, now spills, loses 2 configurations"),
      ([Entry("k", bytes=4, spills=True)], [SMALL],
       "k: 4 B -> 4 B (+0 B), 60% free, no longer spills"),
      ([], [Entry("k", "", 8, "shared memory",
                  finding=shown.launch(8, limit=6))],
       "k: not launched -> 8 B, OVER by 2 under JAX's cap of 6 B"),
      ([Entry(on="u", fails="KeyError")], [], "gone: fails: KeyError in u"))
  def test_difference(self, removed, added, words):
    self.assertEqual(lines_of(compared(("t", removed, added))),
                     [f"Not as in the baseline: {words} | in t"])

  @parameterized.parameters(
      ({}, "Other bytes"), ({"locked": True}, "Not as in the baseline"))
  def test_bytes_alone(self, flags, title):
    [line] = lines_of(compared(("t", [SMALL], [Entry("k", bytes=5)]), **flags))
    self.assertRegex(line, rf"^{title}.*: k: 4 B -> 5 B \(\+1 B\), 50% free")

  def test_lines_fit_100_columns_and_a_kernel_has_a_few(self):
    found = compared(*((f"{'long' * 40}{i}", [], [
        Entry("k" * 200, "", 11 + i // 2, "shared memory")])
                       for i in range(10)))
    [items] = [it.items for it in gate.of_gpu(found) if it.items]
    self.assertEqual({len(line) for item in items[:3] for line in item}, {96})
    self.assertEndsWith(items[0][1], "long8 and 1 more")
    self.assertEqual(items[3:], [("and 2 more changes of those kinds",)])

  def test_worst_comes_first_and_tests_that_changed_alike_share_a_line(self):
    lines = lines_of(compared(
        ("a", [LARGE], [SMALL]), ("b", [SMALL], [LARGE]), ("c", [], [SMALL]),
        ("d", [SMALL], [LARGE]), ("e", [], [Entry(gap="it")]),
        ("f", [], [Entry(fails="it")]), ("g", [SMALL], [])))
    self.assertEqual([line.rpartition("| in ")[2] for line in lines],
                     ["b, d", "f", "e", "c", "a", "g"])

  def test_update_leaves_out_new_tests_that_fit(self):
    found = compared(("a", [SMALL], []), update=True,
                     new=[("b", [], [SMALL]), ("c", [], [LARGE])])
    self.assertEqual([line[:7] + line[-2:] for line in lines_of(found)],
                     ["Updated c", "Updated a"])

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
