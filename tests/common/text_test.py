"""Tests of tables, and of text that must stay text."""


from absl.testing import absltest
from absl.testing import parameterized

from jax_smem_util._src.common import text


class TextTest(parameterized.TestCase):

  @parameterized.parameters(
      (text.count, (1, "test"), "1 test"), (text.count, (0, "test"), "0 tests"),
      (text.some, ("ab", 2), "a, b"),
      (text.some, ("abc", 2), "a, b and 1 more"),
      (text.listed, ("a",), "a"), (text.listed, ("abc",), "a, b and c"),
      (text.shortened, ("a\n bc", 4), "a bc"),
      (text.shortened, ("abcdef", 4), "ab ... ef"),
      (text.plain, ("a\x1b\n",), r"a\x1b\n"),
      (text.plain, (" ::error::x",), r" \::error::x"),
      (text.without_machine, ("'/a b/c' 0x7f0000aa b.py:1 1/2",),
       "'<path>' <address> <path> 1/2"),
      (text.without_ids, ("id='4300000000' 140230123456789 1000000000000",),
       "id='<id>' <id> 1000000000000"),
      (text.align, ([["a", "1", "x"], ["bb", "22", ""]], [1]),
       "a    1  x\nbb  22"),
      (text.cut_to_fit, ("abcde", 10), "a\nb\nc\nd\ne"),
      (text.cut_to_fit, ("abc", 0), "a\nb\nc"),
      (text.cut_to_fit, ("abcdef", 8),
       "a\nb\nc\nd\n\n2 more rows are shown without `--markdown`."),
      (text.markdown_table, ([["a", "b"], ["|", "c"]],),
       ["| a | b |", "| --- | --- |", r"| \| | c |"]))
  def test_answer(self, function, args, expected):
    self.assertEqual(function(*args), expected)


if __name__ == "__main__":
  absltest.main()
