"""Tests of how a baseline of format 1 is read, and what it is held to."""

from absl.testing import absltest
from absl.testing import parameterized

from jax_smem_util._src.gate import entries
from jax_smem_util._src.gate import format_1
from jax_smem_util._src.results import results


def facts(found):
  return [(each.kind, each.words, each.bytes, each.lost) for each in found]


def stored(line="none", **fields):
  return format_1.read({"limit": 10, "kernels": {"k (a.py)": line}, "shrunk": 0,
                        "skipped": 0, "failing": {}} | fields)


def entry(*args, **fields):
  return entries.Entry("t", *args, **fields)


class Format1Test(parameterized.TestCase):

  @parameterized.parameters(
      ({"line": "10 x2"}, [entry(bytes=10), entry(bytes=10, kernel="j")]),
      ({"line": "11"}, [entry(words=results.SHARED_MEMORY, bytes=11)]),
      ({"line": "1"}, [entry(bytes=1, operands="a", spills=True),
                       entry(bytes=1), entry("gap", "it")]),
      ({"line": "none; refused 1"}, [entry(words="grid")]),
      ({"line": "1; lost 2, 0"}, [entry(bytes=1, lost=2)]),
      ({"shrunk": 1, "skipped": 1}, [entry("shrunk", "a"), entry("skipped")]),
      ({"failing": {"t": "KeyError: 1"}}, [entry("fails", "KeyError: 2")]),
      ({"failing": {"t": "overflow"}}, [entry("fails", entries.AN_OVERFLOW)]),
      ({}, [entry("gap", entries.NO_ASSEMBLER)]))
  def test_stored_run_equals_the_same_run_today(self, fields, new):
    self.assertEqual(
        facts(stored(**fields)), facts(format_1.cut_down(new, 10, False)))

  def test_overflow_is_over_the_limit(self):
    self.assertEqual([each.words for each in stored("10, 11")],
                     ["", results.SHARED_MEMORY])

  def test_lost_assembler_shows(self):
    new = [entry("gap", entries.NO_ASSEMBLER), entry("gap", "other")]
    self.assertEqual(facts(format_1.cut_down(new, 10, True)), facts(new[:1]))

  @parameterized.parameters({"line": "lots"}, {"line": 1},
                            {"failing": {"t": 1}})
  def test_damage(self, **fields):
    self.assertRaises(ValueError, stored, **fields)

  def test_only_a_generic_old_name_may_be_any_kernel(self):
    key = format_1.CORRECTIONS[1]
    new = key(entry(kernel="mine (a.py)", finding=object()))
    self.assertEqual(key(entry(kernel="body (a.py)")), new)
    self.assertNotEqual(key(entry(kernel="other (a.py)")), new)


if __name__ == "__main__":
  absltest.main()
