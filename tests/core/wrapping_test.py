"""Tests of each shape of test that can be wrapped."""

import contextlib
import types

from absl.testing import absltest
from absl.testing import parameterized

from jax_smem_util._src.core import wrapping


def negated(test):
  return lambda *args: -test(*args)


class WrappingTest(parameterized.TestCase):

  def test_class(self):
    class Tests:
      test_data = 1
      test_static = staticmethod(lambda: 1)
      test_of_the_class = classmethod(lambda cls: 1)

    it = wrapping.wrap_tests(Tests, negated)()
    self.assertEqual(
        (it.test_data, it.test_static(), it.test_of_the_class()), (1, -1, -1))
    self.assertRaisesRegex(TypeError, "got 1", wrapping.wrap_tests, 1, negated)

  def test_hypothesis_test_of_a_base_class_is_left_alone(self):
    class Base:
      def test(self): ...
      test.hypothesis = types.SimpleNamespace(inner_test=lambda: 1)

    with self.assertRaisesRegex(TypeError, "with its base"):
      wrapping.wrap_tests(type("Child", (Base,), {}), negated)
    wrapping.wrap_tests(Base, negated)
    self.assertEqual(Base.test.hypothesis.inner_test(), -1)

  def test_fixture_stays_in_its_context(self):
    def fixture():
      yield 1

    async def asynchronous():
      yield 1

    ended, stack = [], contextlib.ExitStack()
    stack.callback(ended.append, True)
    plan = lambda args, kwargs: [(stack, args, kwargs)]
    steps = wrapping.attempt(fixture, plan)()
    self.assertEqual((next(steps), ended), (1, []))
    self.assertEqual((list(steps), ended), ([], [True]))
    self.assertRaises(TypeError, wrapping.attempt, asynchronous, plan)

  def test_above_a_fixture_is_refused(self):
    fixture = lambda: None
    fixture._fixture_function_marker = True
    with self.assertRaisesRegex(TypeError, "Put it underneath"):
      wrapping.wrap_tests(fixture, negated)


if __name__ == "__main__":
  absltest.main()
