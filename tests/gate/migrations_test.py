"""Tests of what a baseline of an older format is held to."""

from absl.testing import absltest
from absl.testing import parameterized

from jax_smem_util._src.gate import entries
from jax_smem_util._src.gate import migrations

Entry = entries.Entry
SKIP, READ = Entry(skipped="for shared memory"), "a read of a placeholder"


def fits(size, kernel="k", **fields):
  return Entry(kernel, "f16[8]", size, **fields)


def over(size, kernel="k"):
  return fits(size, kernel, refused="shared memory")


def is_same(tests, from_format, new):
  old = entries.State(10, tests=tests, from_format=from_format)
  sides = migrations.comparable(old, {"a.py::t": new})
  before, after = (sorted(map(hash, *side.values())) for side in sides)
  return before == after


def format_1(line="none", **fields):
  empty = {"shrunk": 0, "skipped": 0, "failing": {}}
  return migrations.read_format_1({"kernels": {"k": line}} | empty | fields)


class MigrationsTest(parameterized.TestCase):

  @parameterized.parameters(
      ({"line": "10 x2"}, [fits(10), fits(10, "j")], True),
      ({"line": "1"}, [fits(1, spills=True), fits(1), Entry(gap=READ)], True),
      ({"line": "1"}, [fits(2)], False),
      ({"line": "none; refused 1"}, [Entry("k", refused="grid")], True),
      ({"line": "1"}, [fits(1, refused="grid")], False),
      ({"line": "1; lost 2, 0"}, [fits(1, lost=2)], True),
      ({"line": "20", "skipped": 1}, [over(20), over(15), SKIP], True),
      ({"line": "20", "shrunk": 1}, [over(20), over(15), Entry(shrunk="a")],
       True),
      ({"line": "20"}, [over(20), over(15)], False),
      ({"line": "20", "skipped": 1}, [over(20), over(15, "j"), SKIP], False),
      ({"failing": {"x/a.py::t": "KeyError: 1"}}, [Entry(fails="KeyError")],
       True),
      ({"failing": {"a.py::u": "KeyError"}}, [Entry(fails="KeyError")], False),
      ({"failing": {"a.py::t": "overflow: k"}}, [Entry(fails="an overflow")],
       True),
      ({"failing": {"a.py::t": "refusal"}}, [Entry(fails="a refusal")], True))
  def test_format_1(self, fields, new, expected):
    self.assertEqual(is_same(format_1(**fields), 1, new), expected)

  @parameterized.parameters(
      ("lots", "list of needs"), ("1 x999999999999", "over 1000000 launches"))
  def test_damage_to_format_1(self, line, said):
    self.assertRaisesRegex(ValueError, said, format_1, line)

  @parameterized.parameters(
      ([Entry(fails="KeyError: /home/me")], [Entry(fails="KeyError")], True),
      ([Entry(fails="[XPASS(strict)]")], [Entry(fails="a failure")], True),
      ([fits(1)], [fits(1), fits(1), Entry(gap=READ)], True),
      ([fits(1)], [fits(1), Entry(gap="a child process")], False),
      ([Entry(gap="not checked: any kernel in a child process (python)")],
       [Entry(gap="a child process")], True),
      ([fits(1), Entry(gap="not checked: new_ref")], [fits(1)], True),
      ([fits(1), Entry(gap="instructions are not checked")], [fits(1)], True),
      ([over(20), SKIP], [over(20), over(15), SKIP], True),
      ([over(20), SKIP], [over(21), SKIP], False),
      ([over(20), SKIP], [over(20), fits(1), SKIP], False),
      ([over(20)], [over(20), over(15)], False),
      ([fits(1), SKIP], [fits(1), over(15), SKIP], False),
      ([Entry(fails="ValueError: no AMD")],
       [Entry("k", refused="compiler"), Entry(fails="a refusal")], True),
      ([fits(1)],
       [fits(1), Entry("k", refused="compiler"), Entry(fails="a refusal")],
       False))
  def test_format_2(self, old, new, expected):
    tests = migrations.migrate_format_2({"a.py::t": old})
    self.assertEqual(is_same(tests, 2, new), expected)


if __name__ == "__main__":
  absltest.main()
