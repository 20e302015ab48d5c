"""Tests of which line of the user's answers for something."""

import functools

from absl.testing import absltest
from absl.testing import parameterized

from jax_smem_util._src.simulation import places


def function(module, line, name="fn"):
  """Returns one that calls its argument, as if it stood in `module`."""
  scope = {"__name__": module}
  source = f"def {name}(inner): return inner()"
  exec(compile("\n" * (line - 1) + source, f"{module}.py", "exec"), scope)
  return scope[name]


class PlacesTest(parameterized.TestCase):

  @parameterized.parameters(
      ("os.path", True), ("jax.numpy", True), ("absl.testing", True),
      ("jax.experimental.pallas.ops", False), ("jax_triton", False),
      ("numpyro", False), ("mine.os", False))
  def test_helper(self, module, expected):
    self.assertEqual(places.is_helper(module), expected)

  @parameterized.parameters(
      ("theirs", "fn", "theirs.py:5"), ("numpy", "fn", "mine.py:3"),
      ("theirs", "pytest_runtest_call", ""))
  def test_nearest_line_inside_the_test(self, module, name, expected):
    outer, inner = function("mine", 3), function(module, 5, name)
    self.assertEqual(outer(functools.partial(inner, places.here)), expected)

  @parameterized.parameters(("theirs", "theirs.py:5"), ("numpy", "mine.py:3"))
  def test_last_line_before_an_error(self, module, expected):
    outer, inner = function("mine", 3), function(module, 5)
    try:
      outer(functools.partial(inner, {}.popitem))
    except KeyError as error:
      where = places.of_error(error)
    self.assertEqual(where, expected)


if __name__ == "__main__":
  absltest.main()
