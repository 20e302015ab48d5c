"""Tests of reading and changing a test's arguments by dotted names."""

import collections
import copy
import dataclasses
import sys
import types

from absl.testing import absltest
from absl.testing import parameterized

import jax_smem_util as jsu
from jax_smem_util._src.core import arguments

Named = collections.namedtuple("Named", "q k")


@dataclasses.dataclass(frozen=True)
class Square:
  q: int
  k: int

  def __post_init__(self):
    if self.q != self.k:
      raise ValueError("not a square")


class ArgumentsTest(parameterized.TestCase):

  @parameterized.parameters(
      ("c.q", lambda n: {"q": n, "k": 8}),
      ("c.q", lambda n: collections.defaultdict(int, q=n, k=8)),
      ("c.q", lambda n: collections.UserDict(q=n, k=8)),
      ("c.q", lambda n: types.MappingProxyType({"q": n, "k": 8})),
      ("c.q", lambda n: Named(n, 8)),
      ("c.q", lambda n: (("q", n), ("k", 8))),
      ("c.q", lambda n: [["q", n], ["k", 8]]),
      ("c.1", lambda n: (8, n)),
      ("c.0", lambda n: [n, 8]),
      ("c.1.1", lambda n: (("q", 8), (8, n))),
      ("c.1.0", lambda n: ((8, 8), (n, 8))),
      ("c.k.tile.1", lambda n: Named(8, {"tile": (8, n)})))
  def test_only_the_block_changes_and_in_a_copy(self, path, make):
    values = {"c": make(64), "other": 1}
    self.assertEqual(arguments.get(values, path), 64)
    changed = arguments.replace(values, {path: 32})
    self.assertEqual(changed, {"c": make(32)})
    self.assertIs(type(changed["c"]), type(values["c"]))
    self.assertEqual(values["c"], make(64))

  def test_fields_change_together(self):
    changed = arguments.replace({"c": Square(64, 64)}, {"c.q": 32, "c.k": 32})
    self.assertEqual(changed, {"c": Square(32, 32)})

  @parameterized.parameters(
      ("c.v", ValueError, r"'v' is not one of \['q', 'k'\]"),
      ("c.q.0", TypeError, "must be inside a dict.*not 64"))
  def test_bad_path(self, path, error, words):
    with self.assertRaisesRegex(error, words):
      arguments.get({"c": Named(64, 8)}, path)

  @parameterized.parameters(
      ({"n": 2}, {"n": 2}),
      ({"a.q": 2}, {"a": Named(2, 4), "q": 2, "k": 4}),
      ({"a.q": 2, "b.q": 3}, {"a": Named(2, 4), "b": {"q": 3}, "k": 4}),
      ({"tile.0": 2}, {"tile": (2, 8)}))
  def test_what_an_estimate_is_given(self, changes, differences):
    values = {"n": 1, "a": Named(8, 4), "b": {"q": 8}, "tile": (8, 8)}
    expected = copy.deepcopy(values) | differences
    self.assertEqual(arguments.flatten(values, changes), expected)

  @parameterized.parameters(
      ((1, 2), {}, (1, 5), {"c": 6}),
      ((1,), {"b": 2}, (1,), {"b": 5, "c": 6}),
      ((1, 2, 3, 4), {}, (1, 5, 6, 4), {}))
  def test_argument_stays_where_it_was(self, args, kwargs, *expected):
    parameters = arguments.Parameters(lambda a, b, c=3, *rest: None)
    self.assertEqual(parameters.read(args, kwargs), {"a": 1, "b": 2, "c": 3})
    self.assertEqual(
        parameters.replace(args, kwargs, {"b": 5, "c": 6}), expected)

  @parameterized.parameters((1, 100, False), (64, 128, True))
  def test_largest_estimate_counts(self, block, requested, exact):
    def measured(block):
      return types.SimpleNamespace(bytes=2 * block, exact=True)

    estimator = arguments.Estimator([measured, lambda: 99.5])
    need = estimator({"block": block, "device": jsu.get_device("L4")})
    self.assertEqual((need.requested, need.exact), (requested, exact))

  @absltest.skipIf(sys.version_info < (3, 14), "annotations are not deferred")
  def test_annotation_may_be_only_for_type_checkers(self):
    def test(block: NotImported = 8):  # noqa: F821
      pass

    self.assertEqual(arguments.Parameters(test).read((), {}), {"block": 8})

  @parameterized.parameters(
      (True, TypeError), ("1", TypeError), (None, TypeError), (-1, ValueError),
      (float("inf"), ValueError), (float("nan"), ValueError),
      (jsu.Measurement((), jsu.get_device("H100"), True), ValueError),
      (jsu.Measurement((), jsu.get_device("L40S"), True), ValueError))
  def test_answer_that_cannot_be_used(self, answer, error):
    with self.assertRaisesRegex(error, "The estimate function <lambda>"):
      arguments.Estimator(lambda: answer)({"device": jsu.get_device("L4")})

  @parameterized.parameters((lambda a: 0, ["a"]), (lambda a, **rest: 0, None))
  def test_any_name_may_turn_up_in_keywords(self, test, names):
    self.assertEqual(arguments.Parameters(test).names, names)

  def test_container_and_its_field_change_at_once(self):
    self.assertEqual(
        arguments.replace({"c": Named(1, 1)}, {"c": Named(2, 2), "c.q": 3}),
        {"c": Named(3, 2)})


if __name__ == "__main__":
  absltest.main()
