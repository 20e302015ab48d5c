"""Tests of what a run amounts to."""

import dataclasses

from absl.testing import absltest
from absl.testing import parameterized

from jax_smem_util._src.records import judgement
from jax_smem_util._src.records import results

FITS = results.Finding("L4", "k", "", 1, 2, 2)


def suite(findings=(FITS,), **fields):
  return results.Suite("L4", {
      results.OUTSIDE: results.Result(),
      "t": results.Result(findings=list(findings), **fields)})


class JudgementTest(parameterized.TestCase):

  @parameterized.parameters(
      (suite(not_run="cuDNN"), "t: cuDNN"),
      (suite(stopped_early="Oops"), "t: .*early .Oops"),
      (suite(unchecked=["a child"]), "t: a child"),
      (suite(ended_at_refusal=True), "t: any kernel after"),
      (suite([dataclasses.replace(FITS, unassembled="why")]), "Instr.*why"))
  def test_gap_fails_only_a_strict_run(self, run, words):
    for strict in (False, True):
      [gaps] = judgement.sections(run, strict=strict, needs_a_kernel=True)
      self.assertRegex(gaps.items[0], words)
      self.assertEqual(gaps.is_cause, strict)

  @parameterized.parameters(
      (suite(), True, []), (suite(guesses=["cores"]), True, [False]),
      (suite([dataclasses.replace(FITS, notes=("may",))]), True, [False]),
      (suite([]), True, [True]), (suite([]), False, []))
  def test_causes(self, run, needs_a_kernel, causes):
    found = judgement.sections(run, strict=True, needs_a_kernel=needs_a_kernel)
    self.assertEqual([section.is_cause for section in found], causes)

  def test_counts_add_up(self):
    xfailed = suite(skipped=results.XFAILED)
    twin = dataclasses.replace(suite(), device="H100")
    self.assertEqual(judgement.coverage([xfailed, twin]),
                     ["L4, H100: 1 test ran, 1 reached a kernel, 0 skipped."])
    *lines, warning = judgement.coverage([suite([], skipped="later")])
    self.assertEqual(lines, ["L4: 0 tests ran, 0 reached a kernel, 1 skipped.",
                             "  1 skipped: later"])
    self.assertIn("NO KERNEL", warning)


if __name__ == "__main__":
  absltest.main()
