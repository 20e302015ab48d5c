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
      "assert no() and no()", "assert 1 < no() < no()", "1 / no()",
      "assert all(no() for _ in 'ab')", "list(map(fail, 'ab'))",
      "[fail() for _ in 'ab']", "try: fail()\n  except KeyError: no()",
      "return fail(), no()", "int('one')", "assert no.shape == 1",
      "unittest.TestCase().assertEqual(no.shape, 1)")
  def test_something(self, body):
    self.assertFalse(self.cuts_nothing(body))

  def test_set_up_cuts_its_test_short(self):
    self.assertFalse(self.cuts_nothing("assert no()", runner="_callSetUp"))

  def test_line_that_only_asserts(self):
    def is_asserting():
      return assertions.is_asserting(sys._getframe(1))

    assert is_asserting()
    self.assertTrue(is_asserting())
    self.assertEqual(1 if is_asserting() else 0, 0)
    answer = is_asserting()
    self.assertFalse(answer)


if __name__ == "__main__":
  absltest.main()
