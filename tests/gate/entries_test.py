"""Tests of what a baseline holds of each test."""

import dataclasses

from absl.testing import absltest
from absl.testing import parameterized

from jax_smem_util._src.gate import entries
from jax_smem_util._src.results import results

SHRUNK, BUG = results.Fallback.SHRUNK, results.Failure("KeyError")
STOP = results.Gap(results.GapKind.STOPPED)


def launch(size, cause="", kernel="k", device="L4"):
  return results.Finding(device, kernel, "/no/a.py:1", size, 9, 9, cause)


def over(size, **fields):
  return launch(size, results.SHARED_MEMORY, **fields)


def shown(test="t", **fields):
  return entries.of_suite(results.Suite("L4", {test: results.Result(**fields)}))


class EntriesTest(parameterized.TestCase):

  @parameterized.parameters(
      ({}, []),
      (dict(findings=[launch(1), launch(1), launch(2, device="H100")]), [1]),
      (dict(findings=[over(20), over(10)]), [20, 10]),
      (dict(findings=[over(20), over(10), over(30, kernel="j"), launch(5)],
            fallback=SHRUNK, shrink="a to b"),
       [20, 30, 5, "shrunk: a to b"]),
      (dict(fallback=SHRUNK), ["shrunk: some examples are left out"]),
      (dict(fallback=results.Fallback.SKIPPED),
       ["skipped: for shared memory"]),
      (dict(fallback=SHRUNK, failure=BUG), ["fails: KeyError"]),
      (dict(gaps=[STOP]), ["gap: an early stop on a placeholder"]),
      (dict(findings=[dataclasses.replace(launch(1), unassembled="why")]), [1]))
  def test_stored_words(self, fields, expected):
    self.assertEqual([each.bytes or f"{each.kind}: {each.words}"
                      for each in shown(**fields)], expected)

  def test_name_does_not_depend_on_where_pytest_started(self):
    [entry] = shown("x/a.py::t7[/tmp/y]", file="/no/x/a.py", failure=BUG,
                    numbered="x/a.py::t#[/tmp/y]")
    self.assertEqual((entry.test, entry.method),
                     ("a.py::t7[<path>]", "a.py::t#[<path>]"))

  @parameterized.parameters(
      ("t_f167", "t_f16#"), ("t_f327", "t_f327"), ("t_f168", "t_f168"))
  def test_stored_case_is_known_by_its_method(self, stored, method):
    new = [entries.Entry("t_f160", numbered="t_f16#"), entries.Entry("t_f168")]
    [entry] = entries.migrated([entries.Entry(stored)], new)
    self.assertEqual(entry.method, method)

  @parameterized.parameters(
      ("fails", "ValueError: no AMD", None, 2), ("fails", "KeyError", None, 1),
      ("fails", "ValueError: other", None, 1), ("gap", "a: no AMD", None, 1),
      ("fails", "ValueError: no AMD", 5, 1))
  def test_rejection_that_was_stored_as_a_failure(self, kind, words, size, n):
    found = dataclasses.replace(launch(size, "compiler"), reason="k: no AMD")
    old = [entries.Entry("t", kind, words)]
    self.assertLen(entries.migrated(old, shown(findings=[found])), n)


if __name__ == "__main__":
  absltest.main()
