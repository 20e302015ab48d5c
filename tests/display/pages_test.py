"""Tests of the table of `check`, and of how its page is laid out."""

from absl.testing import absltest
from absl.testing import parameterized

import jax_smem_util as jsu
from jax_smem_util._src.display import pages
from jax_smem_util._src.display import sections
from jax_smem_util._src.results import results

L4 = jsu.get_device("L4")
Section = sections.Section
EMPTY = Section("None", [], is_whole=True)
UNSIZED = results.Gap(results.GapKind.FOREIGN_CODE, kernel="k")


def launch(size, cause="", kernel="k", **fields):
  if size and size > fields.get("limit", 100):
    cause = results.SHARED_MEMORY
  return results.Finding(**{
      "device": L4.kind, "kernel": kernel, "source": "", "bytes": size,
      "device_limit": 100, "limit": 100, "cause": cause} | fields)


def job(*findings, **fields):
  result = results.Result(findings=list(findings), **fields)
  return results.Suite(L4.kind, {"t": result})


class PagesTest(parameterized.TestCase):

  @parameterized.parameters(
      (job(launch(25), launch(10)), "25 B, 75% free"),
      (job(launch(25, limit=50)), "25 B, 50% free under JAX's cap of 50 B"),
      (job(launch(130), launch(120), failure="it"), "130 B, OVER by 30"),
      (job(launch(130), launch(60)), "130 B, OVER by 30 (handled)"),
      (job(launch(130), launch(60), launch(7), shrink="a to b"),
       "130 B, OVER by 30 (handled), shrunk to 60 B"),
      (job(launch(60), shrink="a to b"), "60 B, 40% free"),
      (job(launch(900), launch(None, "grid"), failure="it"), "REFUSED: grid"),
      (job(launch(75), launch(50, lost=("a",), configurations=3)),
       "50 B, 50% free, loses 1 of 3 configs"),
      (job(launch(50, spilled_bytes=300, notes=("may",)),
           launch(25, spilled_bytes=400)),
       "50 B, 50% free, spills 400 B, not sure"),
      (job(launch(50, lost=("a",)), gaps=[UNSIZED]), "not checked"))
  def test_cell(self, its_job, words):
    self.assertEqual(pages.kernels_by_gpus([its_job])[1], ["k", words])

  def test_worst_row_comes_first(self):
    jobs = [job(launch(10, kernel="a"), launch(20, kernel="b"),
                launch(999, kernel="c"), launch(1, kernel="z", device="H100")),
            job(launch(101, kernel="d"), failure="it"),
            results.Suite(L4.kind, {}, trouble="it crashed")]
    _, *rows = pages.kernels_by_gpus(jobs)
    self.assertEqual([row[0] for row in rows], list("dcba"))
    self.assertEqual(rows[1][2:], ["not launched", "no verdict"])

  def test_only_kernel_that_needs_nothing_keeps_its_name(self):
    table = pages.kernels_by_gpus(
        [job(*(launch(size, kernel=f"k{size}") for size in range(6)))])
    self.assertEqual(table[-1][0], "k0")

  @parameterized.parameters((2, 5), (3, 4))
  def test_many_kernels_that_need_nothing_are_one_row(self, others, rows):
    idle = [launch(0, kernel=name) for name in "abc"]
    busy = [launch(1, kernel=str(i)) for i in range(others)]
    _, *table = pages.kernels_by_gpus([job(*idle, *busy), job(idle[0])])
    self.assertLen(table, rows)
    self.assertEqual(rows == 4, table[-1] == [
        "3 kernels", "0 B, 100% free", "0 B, 100% free or not launched"])

  def test_lines_under_an_item_stay_under_it(self):
    listed = pages.merged({"A": [Section("All", [("x", "y"), "z"], True)]}, 9)
    page = pages.Page("", [], listed, [], [])
    self.assertIn("  x\n    y\n  z", page.as_text())
    self.assertIn("- x\n  - y\n- z", page.as_markdown())

  def test_each_thing_is_said_once(self):
    whole = Section("Where", ["1", "1"], is_whole=True)
    self.assertEqual(pages.merged({
        "A": [Section("Failing", ["x", "cannot run"], True), whole],
        "B": [Section("Failing", ["cannot run"], True), whole, EMPTY]}, 9), [
            Section("Failing on A", ["x"], True),
            Section("Failing on A, B", ["cannot run"], True),
            Section("Where on A, B", ["1", "1"], is_whole=True)])

  def test_long_list_is_cut(self):
    [cut] = pages.merged(
        {"A": [Section("All", list(map(str, range(99))))]}, 10)
    self.assertEqual(cut.items[9:], ["9", "and 89 more"])

  def page(self, rows=1, items=1):
    return pages.Page(
        "FAILED", [pages.Advice("Note"), pages.Advice("Run:", "it")],
        [Section("Cause", ["c"] * items, True),
         Section("Aside", ["a"] * items)],
        [["kernel", "L4"], *[["k", "1 B"]] * rows], ["L4: ran", "  1 skipped"])

  def test_text_ends_with_the_verdict(self):
    self.assertEqual(self.page().as_text().split("\n\n"), [
        "Aside:\n  a", "kernel  L4\nk       1 B", "L4: ran\n  1 skipped",
        "Cause:\n  c", "Note\nRun:\n  it", "FAILED"])
    long = self.page(rows=52).as_text()
    self.assertEqual(long.count("1 B"), 50)
    self.assertIn("and 2 more", long)

  def lines(self, *table):
    return pages.Page("", [], [], list(table), []).as_text().strip().split("\n")

  def test_a_kernels_file_is_under_its_name(self):
    self.assertEqual(
        self.lines(["kernel", "L4"], ["a_kernel (a.py:1)", "1 B"],
                   ["a_name_of_over_22_letters (b.py:2)", "2 B"]),
        ["kernel    L4", "a_kernel  1 B", "  (a.py:1)",
         "a_name_of_over_22_letters (b.py:2)", "          2 B"])

  def test_longest_name_that_shares_a_line(self):
    self.assertEqual(self.lines(["kernel", "L4"], ["k" * 22, "1 B"]),
                     [f"{'kernel':22}  L4", f"{'k' * 22}  1 B"])

  @parameterized.parameters(1, 22, 23, 150)
  def test_three_gpus_fit_100_columns_and_lose_nothing(self, letters):
    gpu = "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition"
    cell = "1310720 B, OVER by 1209344 (handled), shrunk to 81920 B, not sure"
    table = [["kernel", *[gpu] * 3],
             [f"{'k' * letters} ({'folder/' * 20}a.py:1)", *[cell] * 3]]
    lines = self.lines(*table)
    self.assertBetween(max(map(len, lines)), 90, 100)
    self.assertCountEqual("".join("".join(lines).split()),
                          "".join("".join(table[0] + table[1]).split()))

  @parameterized.parameters((92, 2), (93, 3))
  def test_cell_wraps_only_past_100_columns(self, letters, count):
    cell = "x" * (letters - 2) + " y"
    self.assertLen(self.lines(["kernel", "L4"], ["k", cell]), count)

  def test_many_gpus_keep_readable_cells(self):
    cell = "131072 B, OVER by 29696"
    lines = self.lines(["kernel", *"ABCDEF"], ["k", *[cell] * 6])
    self.assertEqual(lines[1].count(cell), 6)

  def test_markdown_starts_with_it_and_fits_a_comment(self):
    self.assertEqual(self.page().as_markdown().split("\n\n"), [
        "## FAILED", "- L4: ran\n  - 1 skipped", "### Cause", "- c", "Note",
        "Run:", "    it", "| kernel | L4 |\n| --- | --- |\n| k | 1 B |",
        "### Aside", "- a"])
    self.assertBetween(len(self.page(9999, 9999).as_markdown()), 59000, 65536)


if __name__ == "__main__":
  absltest.main()
