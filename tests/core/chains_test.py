"""Tests of the walk along an exception's chain."""

from absl.testing import absltest

from jax_smem_util._src.core import chains


class ChainsTest(absltest.TestCase):

  def test_each_link_is_followed_once(self):
    cause, context, member = KeyError(), KeyError(), KeyError()
    group = ExceptionGroup("", [member])
    group.__cause__, group.__context__, member.__cause__ = cause, context, group
    self.assertEqual(chains.everything(group), [group, cause, context, member])
    self.assertEqual(chains.causes(group), [group, cause])
    self.assertEqual(chains.walk(group, chains.CONTEXT), [group, context])
    self.assertEmpty(chains.everything(None))


if __name__ == "__main__":
  absltest.main()
