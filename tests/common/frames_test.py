"""Tests of whose code a frame is running."""

import sys
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.common import frames


def called_through(callers, function):
  """Calls `function` from these "module:name"s, the nearest first."""
  for caller in callers:
    function = support.through(caller, function)
  return function()


def frame_of(module):
  return called_through([f"{module}:f"], lambda: sys._getframe(1))


class FramesTest(parameterized.TestCase):

  def setUp(self):
    super().setUp()
    self.enter_context(mock.patch.object(frames, "_test_sources", {}))
    frames.add_test_code("suite.py", b"text")
    frames.add_test_code("chex.mine.py", b"")

  @parameterized.parameters(
      # Whether it is a library, launches nothing, is standard and is a user's.
      ("json", "yyy-"), ("threading", "y-y-"), ("numpy.linalg", "yy--"),
      ("absl.testing", "yy--"), ("jax._src.stages", "y---"),
      ("jax_smem_util.x", "y---"), ("jax.experimental.pallas", "---y"),
      ("numpyro", "---y"), ("suite", "---y"), ("chex.mine", "yy-y"))
  def test_owner(self, module, expected):
    frame = frame_of(module)
    answers = (frames.is_library(module), frames.launches_nothing(module),
               frames.is_standard_library(frame), frames.is_users(frame))
    self.assertEqual("".join("-y"[answer] for answer in answers), expected)

  def test_source(self):
    self.assertEqual(frames.source_of_test_code("suite.py"), b"text")
    self.assertIsNone(frames.source_of_test_code("other.py"))

  @parameterized.parameters(
      ("/a/jax/_src/pallas/core.py", True, True),
      ("/a/jax/_src/api.py", False, True), (frames.__file__, False, True),
      ("/a/cutlass/jax/primitive.py", False, True), ("/a/b.py", False, False))
  def test_files(self, file, is_pallas, is_launching):
    self.assertEqual(
        (frames.is_pallas_file(file), frames.is_launching_file(file)),
        (is_pallas, is_launching))

  def test_users_stack_ends_at_the_runner(self):
    stack = called_through(
        ["lib:a", "numpy:b", "suite:c", "unittest:_callTestMethod", "main:d"],
        frames.users_stack)
    self.assertEqual(list(map(frames.module_of, stack)), ["lib", "suite"])

  @parameterized.parameters(
      (["jax._src.tree:map", "lib:f"], "lib", False),
      (["jax._src.api:jit", "lib:f"], "jax._src.api", True),
      (["jax._src.test_util:f"], "jax._src.test_util", False))
  def test_who_asks(self, callers, module, is_machinery):
    found = called_through(callers, lambda: frames.asking_module(__name__))
    self.assertEqual(
        (found, frames.is_jaxs_machinery(found)), (module, is_machinery))

  @parameterized.parameters(("platform", True), ("suite", False))
  def test_who_starts_a_child(self, parent, is_harmless):
    self.assertEqual(is_harmless, called_through(
        ["subprocess:run", f"{parent}:f"],
        lambda: frames.is_starting_a_harmless_child(__name__)))

  @parameterized.parameters(
      (["suite"], True), (["unittest", "suite"], True),
      (["jax_smem_util.x", "numpy.testing", "json", "suite"], True),
      (["numpy", "unittest", "suite"], False), (["lib", "suite"], False))
  def test_whose_assertion(self, modules, expected):
    passed = [(frame_of(module), 1) for module in modules]
    with mock.patch.object(frames, "passed_by", return_value=passed):
      self.assertEqual(frames.is_assertion_of_test_code(mock.Mock()), expected)


if __name__ == "__main__":
  absltest.main()
