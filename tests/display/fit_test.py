"""Tests of how the rows of `fit` are worded."""

from absl.testing import absltest
from absl.testing import parameterized
from formulas import LARGE
from formulas import SMALL
from formulas import TWIN
from formulas import fit
from formulas import staged

from jax_smem_util._src.display import buffers
from jax_smem_util._src.display import fit as tables
from jax_smem_util._src.fitting import searches
from jax_smem_util._src.results import results

Step = searches.Step
BIG, LITTLE = {"b": 2}, {"b": 1}
ADVISED = {"largest_blocks": BIG, "recommended_blocks": BIG,
           "are_spills_known": True}
UNKNOWN = ADVISED | {"are_spills_known": False}
SPILLING = ADVISED | {"recommended_blocks": LITTLE}
OVER = {"need": 101, "fits": False}


def row(device="A", **fields):
  return searches.Row(device, f"sm_{device}", 100, **{
      "kernel": "k", "need": 100, "exact": True, "fits": True} | fields)


def erred(device, error):
  return row(device, need=None, fits=False, error=error)


def words(*rows, common=None, is_chosen=False):
  text = tables.describe(list(rows), common, is_chosen)
  return [" ".join(line.split()) for line in text.splitlines() if line]


class FitTest(parameterized.TestCase):

  def test_what_was_not_searched_is_not_called_the_largest(self):
    _, text = fit(lambda gpu, seq: seq, vary=["seq"], seq=8)
    self.assertRegex(text, "nothing larger.\n\n.*figure +fits as given\n")

  def test_table(self):
    _, text = fit(staged, [SMALL, TWIN, LARGE], block=256)
    self.assertIn("On Small and Twin, k is 1560 B over", text)
    self.assertEndsWith(text, """
GPU           need  limit  need / limit       fits  figure  recommended blocks
Small         2560   1000  [##########] 256%  NO    exact   block=64
Twin          2560   1000  [##########] 256%  NO    exact   block=64
Large         2560   4000  [#######...]  64%  yes   exact   block=256
all of these                                  NO    exact   block=64""")

  @parameterized.parameters(
      (row(), "A 100 100 [##########] 100% yes exact"),
      (row(need=1, exact=False), "A 1 100 [#.........] 1% yes estimated"),
      (row(not_checked=["x"]), "A 100 100 [##########] 100% ? in part"),
      (row(not_checked=["x"], searched=["b"], **OVER),
       "A 101 100 [##########] 101% NO in part"),
      (row(searched=["b"], **OVER),
       "A 101 100 [##########] 101% NO exact none"),
      (erred("A", searches.NO_KERNEL), "A - 100 - no kernel"),
      (row(need=None, error="f raised KeyError", cause="KeyError"),
       "A - 100 - error KeyError"))
  def test_row(self, it, line):
    self.assertEqual(words(it)[-1], line)

  @parameterized.parameters(
      ([{}], False, "", ""), ([{}], True, "", ""),
      ([ADVISED], False, "recommended blocks", "b=2"),
      ([ADVISED], True, "fits as given", "b=2"),
      ([UNKNOWN], False, "fits as given", "b=2"),
      ([{"searched": ["b"]} | OVER, UNKNOWN | OVER], False, "largest that fits",
       "b=2"),
      ([ADVISED, SPILLING], True, "fits as given recommended blocks",
       "b=2 b=1"),
      ([ADVISED, UNKNOWN | OVER], False, "largest that fits recommended blocks",
       "b=2 spills unknown"),
      ([ADVISED, {"searched": ["b"]}], False, "recommended blocks", "none"))
  def test_columns(self, rows, is_chosen, titles, cells):
    lines = words(*(row(**each) for each in rows), is_chosen=is_chosen)
    self.assertEqual(lines[-len(rows) - 1].partition("figure")[2].strip(),
                     titles)
    self.assertEqual(lines[-1].partition("exact")[2].strip(), cells)

  def test_paragraphs(self):
    passed = [Step(BIG, 9, True, None, 300), Step(LITTLE, None, False, "no")]
    self.assertEqual(words(
        erred("A", "A cannot run k: sm_A lacks it"),
        erred("B", "B cannot run k: sm_B lacks it"), erred("C", "it crashed"),
        row("D", **OVER, exact=False, steps=[Step(LITTLE, 101, False)],
            buffers=[results.Buffer("x", "f32[25]", 100, 2)]),
        row("E", passed_over=passed * 2, notes=["On E, so", "Note"]),
        row("F", notes=["On F, so"]),
        common=row("all", notes=["Last"], error="why"))[:-8], [
            "A and B cannot run k: sm_A lacks it", "C: it crashed",
            "Where the 101 B of k go:",
            "100 B x: f32[25], 2 stages of a pipeline",
            "1 B left over, such as barriers, padding and scratch space",
            "On D, k is 1 B over [estimated]. One step down needs:",
            "b=1 101 does not fit", "On E, the search passed over:",
            "b=2 9 fits, but spills 300 B a thread", "b=1 - no figure: no",
            "b=2 9 fits, but spills 300 B a thread", "and 1 more",
            "On E and F, so", "Note", "Last"])
    self.assertNotIn("and 0 more", words(row(passed_over=passed[:1] * 3)))
    self.assertEqual(words(row(), common=row("all", error="why"))[-1],
                     "all - why")

  def test_small_buffers_are_added_up(self):
    found = [results.Buffer("x", "t", size) for size in range(1, 9)]
    self.assertEqual(buffers.lines(found, 36)[5:],
                     ["3 B  x: t", "3 B  2 smaller buffers"])


if __name__ == "__main__":
  absltest.main()
