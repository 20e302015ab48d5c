"""Tests of findings and results."""

import dataclasses

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.records import parts
from jax_smem_util._src.records import results

BUFFER = parts.Buffer("tile", "int8[8]", 8)
FITS = results.Finding("L4", "k", "a.py:1", 5, 10, 10, buffers=(BUFFER,))
OVER = dataclasses.replace(FITS, bytes=20, cause=results.SHARED_MEMORY)
REFUSED = dataclasses.replace(FITS, bytes=None, cause="grid", source="")


class ResultsTest(support.TestCase):

  @parameterized.parameters(
      (FITS, (False, False, 0.5, "k (a.py:1)"), []),
      (OVER, (True, False, 2, "k (a.py:1)"), [" 8 B", "12 B"]),
      (REFUSED, (False, True, 0, "k"), []))
  def test_finding(self, it, facts, sizes):
    self.assertEqual(
        (it.is_overflow, it.is_refused, it.fullness, it.label), facts)
    self.assertEqual([line[:4] for line in it.breakdown], sizes)

  def test_description(self):
    it = dataclasses.replace(FITS, operands="f16[8]", details="warps=4")
    self.assertEqual((it.description, FITS.description),
                     ("operands f16[8], warps=4", ""))

  def test_result_keeps_its_first_words_and_adds_no_repeats(self):
    result = results.Result(findings=[FITS], failure="first")
    result.add(results.Result(findings=[FITS, OVER], failure="b", skipped="c"))
    self.assertEqual(result, results.Result(
        findings=[FITS, OVER], failure="first", skipped="c"))

  def test_suite_comes_back_from_its_file(self):
    tests = {"a": results.Result(findings=[FITS, OVER], gave_up="shrunk"),
             "b": results.Result(gave_up="shrunk", failure="it"),
             "c": results.Result(gave_up="skipped")}
    results.Suite("L4", tests).write(self.folder / "file")
    suite = results.Suite.read(self.folder / "file")
    self.assertEqual(list(suite.users.items()), [(OVER, ["a"]), (FITS, ["a"])])
    self.assertEqual(suite.that_gave_up("shrunk"), ["a"])
    self.assertEqual((suite.is_handled(["a"]), suite.is_handled(["a", "b"])),
                     (True, False))

  def test_progress(self):
    file = self.folder / "file"
    self.assertEqual(results.Progress.read(file).test, "")
    results.Progress("t", 1, 2, 3).write(file)
    self.assertEqual(results.Progress.read(file),
                     results.Progress("t", 1, 2, 3))

  def test_buffers_add_up_however_many(self):
    buffers = [parts.Buffer(f"b{i}", "int8[1]", 2**i, i // 8) for i in range(9)]
    lines = parts.lines(buffers, 1000)
    self.assertEqual(lines[0], "256 B  b8: int8[1], 1 stage of a pipeline")
    self.assertIn("3 smaller buffers", lines[-2])
    self.assertEqual(sum(int(line.split()[0]) for line in lines), 1000)
    self.assertEmpty(parts.lines([], 1000))


if __name__ == "__main__":
  absltest.main()
