"""Tests of which files are read as records, and of what is said of the rest."""

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.records import reading

RECORD, KERNEL = '{"test": "t", "outcome": 1}', '{"test": "t", "kernel": 1}'


def parse(entry):
  return reading.check(entry, 1, {"test": str})


class ReadingTest(support.TestCase):

  @parameterized.parameters(
      # A name, its text, whether the user named it, and what comes of it.
      ("a", RECORD, True, "entry"), ("a", RECORD, False, "entry"),
      ("._a.jsonl", RECORD, False, ""), ("a.log", "words", False, ""),
      ("a.jsonl", "words", False, "line 1: cut off"),
      ("a", "words", True, "line 1: cut off"), ("a", " ", True, "empty"),
      ("smem_report.jsonl", "", False, "empty"),
      ("a.jsonl", "", False, "empty"),
      ("smem_kernels.jsonl", "", False, ""),
      ("smem_kernels.jsonl", "", True, "empty"),
      ("a", KERNEL, False, ""), ("a", KERNEL, True, "lines of a kernel list"),
      ("a", '{"test": true}', True, "wrong type"),
      ("a", '{"test": "t", "version": 2}', False, "version 2"),
      ("a", f"[\n{RECORD},\n{RECORD}\n]", True, "^entry entry$"),
      ("a", f'\n\n{{\n "test": "t"\n}}\n\n{RECORD} 7', True, "line 7: not a"))
  def test_file(self, name, text, is_named, expected):
    reader = reading.Reader("record", parse, "outcome")
    reader.read(name, text.encode(), is_named)
    found = " ".join(["entry"] * len(reader.entries) + reader.problems
                     + ["empty"] * len(reader.empty_files))
    self.assertRegex(found, expected or "^$")

  @parameterized.parameters(
      (RECORD, False, 0), ("", False, 0), ("words", True, 1), (None, True, 1))
  def test_folder(self, text, is_unread, problems):
    reader = reading.Reader("record", parse, "outcome")
    reader.read("earlier", f"{RECORD}".encode())
    reader.read("empty", b"")
    (self.folder / "loop").symlink_to(self.folder)
    if text is not None:
      self.write("deep/a.jsonl", text)
    reader.read_path(str(self.folder))
    self.assertEqual((reader.has_unread_path, len(reader.problems)),
                     (is_unread, problems))
    self.assertLen(reader.entries, 1 + (text == RECORD))


if __name__ == "__main__":
  absltest.main()
