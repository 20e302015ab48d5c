"""Tests of which line of the user's answers for something."""

from absl.testing import absltest
from absl.testing import parameterized
from support import through

from jax_smem_util._src.common import frames
from jax_smem_util._src.simulation import places


class PlacesTest(parameterized.TestCase):

  @parameterized.parameters(
      ("json", True), ("os.path", True), ("numpy.lib", True), ("jax", True),
      ("jax.numpy", True), ("absl.testing", True),
      ("jax.experimental.pallas.ops", False), ("jax_triton", False),
      ("numpyro", False), ("mine.os", False))
  def test_who_answers_for_a_line(self, module, is_helper):
    self.assertEqual(frames.is_library(module), is_helper)
    where = through(f"{module}:f", places.here)()
    self.assertStartsWith(where.rpartition("/")[2],
                          "places_test.py" if is_helper else f"{module}.py")

  @parameterized.parameters(
      ("theirs:fn", "theirs.py:5"), ("numpy:fn", "mine.py:3"),
      ("theirs:pytest_runtest_call", ""))
  def test_nearest_line_inside_the_test(self, caller, expected):
    inner = through(caller, places.here, line=5)
    self.assertEqual(through("mine:fn", inner, line=3)(), expected)

  @parameterized.parameters(
      ("theirs:fn", "theirs.py:5"), ("numpy:fn", "mine.py:3"))
  def test_last_line_before_an_error(self, caller, expected):
    inner = through(caller, {}.popitem, line=5)
    try:
      through("mine:fn", inner, line=3)()
    except KeyError as error:
      where = places.of_error(error)
    self.assertEqual(where, expected)


if __name__ == "__main__":
  absltest.main()
