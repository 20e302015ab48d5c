"""Tests of what a failed assertion has cut short, as a table."""

import runpy
import sys

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.simulation import assertions

FILE = """
import contextlib, unittest
def no(*args): return False
no.shape = ()
def fail(*args): assert no()
def fail_early():
  assert no()
  no()
def {runner}():
  test()
  no()
def test():
  {body}
"""


class AssertionsTest(support.TestCase):

  def cuts_nothing(self, body, runner="_callTestMethod"):
    file = self.write("a.py", FILE.format(body=body, runner=runner))
    try:
      runpy.run_path(file)[runner]()
    except Exception as error:
      return assertions.is_last_statement(error)
    self.fail("It did not raise.")

  @parameterized.parameters(
      "no()\n  assert no()", "assert (\n  no() ==\n  1), no()", "fail(no())",
      "return fail()", "no(); assert no()", "assert no() and 1 < 2",
      "assert 1 < no() < 2", "assert all([no() for _ in 'ab'])",
      "if no(): no()\n  else: assert no()",
      "with contextlib.nullcontext():\n    assert no()",
      "unittest.TestCase().assertTrue(no())")
  def test_nothing(self, body):
    self.assertTrue(self.cuts_nothing(body))

  @parameterized.parameters(
      "assert no()\n  no()", "assert no(); assert no()", "fail(); fail()",
      "for _ in 'ab': assert no()", "while True: fail()", "fail_early()",
      "if True: assert no()\n  no()", "no(fail())", "assert fail() == no()",
      "assert no() and no()", "assert 1 < no() < no()",
      "assert all(no() for _ in 'ab')", "list(map(fail, 'ab'))",
      "[fail() for _ in 'ab']", "try: fail()\n  except KeyError: no()",
      "return fail(), no()", "assert no.shape == 1",
      "unittest.TestCase().assertEqual(no.shape, 1)")
  def test_something(self, body):
    self.assertFalse(self.cuts_nothing(body))

  def test_set_up_cuts_its_test_short(self):
    self.assertFalse(self.cuts_nothing("assert no()", runner="_callSetUp"))

  def answers(self, body, question):
    """Returns what `question` says of the frames at each `ask()` in `body`."""
    found = []

    def ask(*args):
      found.append(question([sys._getframe(1), sys._getframe(2)]))
      return True

    file = self.write(f"{id(found)}_{self.id()}.py", "\n".join([
        "import contextlib, numpy as np, unittest", "def run(*args): return 1",
        "def assert_all(): ask()", "def check(): assert ask()", body]))
    runpy.run_path(file, {"ask": ask})
    return found

  @parameterized.parameters(
      ("assert ask()", True), ("np.testing.assert_(\nask())", True),
      ("assert np.abs(float(ask())) and run()", True), ("assert_all()", True),
      ("assert run(ask())", True), ("assert ask() or 1", True),
      ("try: assert ask()\nexcept KeyError: pass", True),
      ("try: assert ask()\nexcept Exception: raise", True),
      ("ask()", False), ("x = ask(); assert x", False),
      ("if ask(): assert 1", False), ("assert 1 if ask() else 0", False),
      ("assert ask() or run()", False), ("assert run(int(ask()))", False),
      ("assert [run() for _ in 'a' if ask()]", False),
      ("try: check()\nexcept: pass", False),
      ("with contextlib.suppress(AssertionError):\n  assert ask()", False))
  def test_line_that_only_asserts(self, body, expected):
    self.assertEqual(self.answers(body, assertions.only_asserts), [expected])

  @parameterized.parameters(
      ("'%f' % ask()", True), ("'%f' % float(ask())", False),
      ("2 % ask()", False), ("'a' * ask()", False))
  def test_line_that_only_formats(self, body, expected):
    self.assertEqual(
        self.answers(body, lambda frames: assertions.only_formats(frames[0])),
        [expected])


if __name__ == "__main__":
  absltest.main()
