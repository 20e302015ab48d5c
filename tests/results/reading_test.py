"""Tests of which files are read as records, and of what is said of the rest."""

import gzip
import shutil

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.results import reading

RECORD = '{"test": "t", "device": "L4", "outcome": "skipped"}'
KERNEL = '{"test": "t", "device": "L4", "kernel": "k", "bytes": 1, "limit": 2}'


def found_by(reader):
  return " ".join(["record"] * len(reader.outcomes)
                  + ["kernel"] * len(reader.kernels) + reader.problems
                  + ["empty"] * len(reader.empty_files))


class ReadingTest(support.TestCase):

  @parameterized.parameters(
      ("a", RECORD, "^record$"), ("a", KERNEL, "^kernel$"),
      ("a", "words", "line 1: cut off"), ("a", " ", "^empty$"),
      ("a", f"{RECORD[:20]}\n{RECORD}", "^record a, line 1: cut off[^:]*$"),
      ("a", RECORD.replace('"t"', "true"), "wrong type"),
      ("a", KERNEL.replace("2", "true"), "'limit' is missing"),
      ("a", '{"version": 2}', "version 2"), ("a", "{}", "'outcome' must"),
      ("a", f"[\n{RECORD},\n{RECORD}\n]", "^record record$"),
      ("a", f"\n\n{{\n{RECORD[1:]}\n\n{RECORD} 7", "line 6: not a"),
      ("a", f"\ufeff{RECORD}\r\n\ufeff{RECORD}", "^record record$"),
      ("a", RECORD.encode("utf-16"), "not UTF-8"),
      ("a.GZ", gzip.compress(RECORD.encode(), mtime=0), "^record$"),
      ("a", gzip.compress(RECORD.encode(), mtime=0), "end its name with"),
      ("a.zip", RECORD, "a damaged archive"))
  def test_named_file(self, name, data, expected):
    reader = reading.Reader()
    reader.read(name, data.encode() if isinstance(data, str) else data)
    self.assertRegex(found_by(reader), expected)

  @parameterized.parameters(
      ("deep/a.jsonl", RECORD, False, "^record$"),
      ("a.jsonl", "", False, "^empty$"),
      ("a.jsonl", "words", True, "^[^ ]*, line 1: cut off, or not JSON$"),
      ("a.json", '[1, {"mine": 2}]', True, "holds no record"),
      ("a.log", RECORD, True, "holds no record"),
      ("._a.jsonl", RECORD, True, "holds no record"))
  def test_folder(self, name, text, is_unread, expected):
    (self.folder / "loop").symlink_to(self.folder)
    self.write(name, text)
    reader = reading.Reader()
    reader.read_path(str(self.folder))
    self.assertEqual(reader.has_unread_path, is_unread)
    self.assertRegex(found_by(reader), expected)

  @parameterized.parameters((KERNEL, "record kernel"), ("", "record empty"))
  def test_folder_of_two_kinds(self, other, expected):
    self.write("a.jsonl", RECORD)
    self.write("b.jsonl", other)
    reader = reading.Reader()
    reader.read_path(str(self.folder))
    self.assertEqual(found_by(reader), expected)

  @parameterized.parameters(
      ("zip", "a.ZIP"), ("tar", "a.tar"), ("gztar", "a.tar.gz"),
      ("gztar", "a.tgz"))
  def test_archive_is_read_as_its_folder_is(self, kind, name):
    self.write("in/deep/a.jsonl", RECORD)
    self.write("in/mine.json", '{"mine": 2}')
    self.write("in/a.log", RECORD)
    made = shutil.make_archive(self.folder / "made", kind, self.folder / "in")
    reader = reading.Reader()
    reader.read_path(str(shutil.move(made, self.folder / name)))
    self.assertEqual(found_by(reader), "record")


if __name__ == "__main__":
  absltest.main()
