"""Tests of the report command's exit status."""

from absl.testing import absltest
from absl.testing import parameterized
import support

SKIP = '{"test": "a", "device": "L4", "outcome": "skipped"}\n'


class ReportTest(support.TestCase):

  @parameterized.parameters(
      (SKIP, [], 0, "^$"), (SKIP, ["--max-lost=1"], 0, "^$"),
      (SKIP, ["--max-lost=0"], 1, "1 skipped"), ("", [], 0, "file is empty"),
      (SKIP + "{", [], 0, "cut off"), ("{", [], 2, "cut off"),
      (SKIP + "{", ["--max-lost=9"], 2, "not all read"))
  def test_status(self, text, flags, status, said):
    file = self.write("record", text)
    self.assertRegex(self.cli("report", file, *flags, status=status)[1], said)

  def test_markdown(self):
    out, _ = self.cli("report", self.write("record", SKIP), "--markdown")
    self.assertStartsWith(out, "### L4")

  @parameterized.parameters("", "nothing", "report a --max-lost=-1")
  def test_usage_error(self, command):
    self.assertRaises(SystemExit, self.cli, *command.split())


if __name__ == "__main__":
  absltest.main()
