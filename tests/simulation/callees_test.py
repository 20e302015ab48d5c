"""Tests of which calls could have launched a kernel, had they run."""

import ast
import pathlib
import sys
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import numpy as np
import programs

from jax_smem_util._src.common import frames
from jax_smem_util._src.simulation import callees


class Sparse:
  """Its methods have the names of an array's, and launch kernels."""

  def dot(self):
    return programs.staged(1)

  @property
  def size(self):
    return programs.staged(1)

  @staticmethod
  def apply(function):
    return function()

  def borrow(other):
    return other.quiet()

  def quiet(self):
    return np.ones(1)

  def also_quiet(self):
    return self.quiet()


def times(matrix, scale=1):
  product = matrix.dot()
  return np.abs(product) * scale


def by_default(scale=1, function=programs.staged):
  return list(map(function, [scale]))


def frame_with_names():
  matrix, ones = Sparse(), np.ones(1)
  parts = {"sparse": [matrix], "ones": ones}
  if parts:
    return sys._getframe()
  number = 1
  kernel = programs.staged
  total = number
  return kernel, total


class CalleesTest(parameterized.TestCase):

  def setUp(self):
    super().setUp()
    source = pathlib.Path(__file__).read_bytes()
    self.enter_context(
        mock.patch.dict(frames._test_sources, {__file__: source}))

  @parameterized.parameters(
      ("np.abs(ones)", False), ("np.linalg.norm(ones)", False),
      ("programs.staged(1)", True), ("unknown.max()", False),
      ("unknown.run()", True), ("parts['ones'].dot()", False),
      ("parts['sparse'][0].dot()", True), ("parts[ones].max()", False),
      ("matrix.size.max()", False), ("print(matrix.size)", False),
      ("times(ones)", False), ("times(ones, 2)", False),
      ("times(matrix)", True), ("times(matrix, 2)", True),
      ("by_default()", True), ("matrix.also_quiet()", False),
      ("matrix.apply(unknown)", True), ("matrix.borrow()", True),
      ("map(kernel, [1])", True), ("print(total)", False))
  def test_call(self, text, may_launch):
    call = ast.parse(text, mode="eval").body
    names = callees.names_in(frame_with_names())
    self.assertEqual(callees.may_launch(call, names), may_launch)

  @parameterized.parameters(
      ("programs.staged(1)", True), ("times(ones)", False),
      ("np.allclose(ones, 1)", False), ("unknown()", False))
  def test_code_under_test(self, text, expected):
    call = ast.parse(text, mode="eval").body
    self.assertEqual(
        callees.is_code_under_test(call, frame_with_names()), expected)


if __name__ == "__main__":
  absltest.main()
