"""Tests of the report command, on every form of record."""

import gzip
import json
import shutil

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.display import report
from jax_smem_util._src.results import reading

# Format version 1, as released. It must stay readable.
RECORD = """\
{"version": 1, "test": "a", "device": "L4", "outcome": "skipped", \
"requested": 9, "available": 5, "exact": true, "reason": "too large"}
{"version": 1, "test": "b0", "device": "L4", "outcome": "shrunk", \
"requested": 8, "available": 5, "exact": false, "reason": "", \
"before": {"q": 128}, "after": {"q": 64}, "case": "c"}
{"version": 1, "test": "b1", "device": "L4", "outcome": "shrunk", \
"requested": 16, "available": 5, "exact": true, "reason": "", \
"before": {"q": 256}, "after": {"q": 64}, "case": "c"}
{"version": 1, "test": "a", "device": "MI250", "outcome": "skipped", \
"requested": null, "available": 3, "exact": null, "reason": "no Mosaic"}
"""
SUMMARY = """\
L4: 1 skipped, 2 shrunk (1 into the same case as another shrunk test; \
unshrunk cases are not compared)
  skipped    a
             too large; needs 9 B as written, has 5 B
  shrunk     b0
             q=128 -> q=64; needs 8 B as written, has 5 B [estimated]
  shrunk     b1
             q=256 -> q=64; needs 16 B as written, has 5 B
  duplicate  b1
             now the same as b0
MI250: 1 skipped, 0 shrunk
  skipped    a
             no Mosaic
"""
ENTRIES = [json.loads(line) for line in RECORD.splitlines()]


class ReportTest(support.TestCase):

  @parameterized.parameters("utf-8", "utf-8-sig")
  def test_report(self, encoding):
    file = self.folder / "record"
    file.write_text(RECORD, encoding=encoding, newline="\r\n")
    self.assertEqual(self.cli("report", file, file), (SUMMARY, ""))

  def test_report_reads_past_damage(self):
    damaged = self.write(
        "damaged", '[1]\n{"version": 2}\n{"outcome": "shrunk"}\n' + RECORD
        + RECORD[:40])
    out, err = self.cli("report", self.write("empty", ""), damaged)
    self.assertEqual(out, SUMMARY)
    for problem in ("empty: the file is empty", "line 1: not a JSON object",
                    "line 2: format version 2", "line 3: 'test' is missing",
                    "line 8: cut off"):
      self.assertIn(problem, err)

  def test_users_text_stays_text(self):
    file = self.write("record", json.dumps({
        "test": "test_a[<b>|*x*]", "device": "L4", "outcome": "skipped",
        "reason": "\x1b[2J\n# [a](http://b) _c_"}))
    self.assertEqual(
        self.cli("report", "--markdown", file)[0].splitlines()[-1],
        r"| skipped | test_a\[&lt;b>\|\*x\*\] |"
        r" \\x1b\[2J\\n\# \[a\](http\://b) \_c\_ |")
    self.assertNotIn("\x1b", self.cli("report", file)[0])

  @parameterized.parameters(
      "".join(json.dumps(entry, indent=2) + "\n" for entry in ENTRIES),
      json.dumps(ENTRIES, indent=2), json.dumps(ENTRIES),
      RECORD.replace("\n", ""), RECORD.replace('{"version', '  {"version'))
  def test_reformatted(self, text):
    (file := self.folder / "record").write_text(text)
    self.assertEqual(self.cli("report", file), (SUMMARY, ""))

  @parameterized.parameters(None, "zip", "gztar")
  def test_bazels_logs(self, form):
    self.write("outputs/smem_report.jsonl", RECORD)
    self.write("logs/a/test.log", "[ RUN ] a\n{not JSON")
    self.write("logs/b/test.outputs/smem_report.jsonl", "")
    shutil.make_archive(str(self.folder / "logs/a/test.outputs/outputs"), "zip",
                        self.folder / "outputs")
    logs = self.folder / "logs"
    if form:
      logs = shutil.make_archive(str(logs), form, logs)
    else:
      (logs / "loop").symlink_to(logs)
    self.assertEqual(self.cli("report", logs), (SUMMARY, ""))
    self.cli("report", logs, "--max-lost=1", status=1)

  @parameterized.parameters(
      RECORD.replace('"version": 1', '"version": 2').encode(), b"\0\1binary",
      RECORD.encode()[:-9], gzip.compress(RECORD.encode())[:-20], b"PK\3\4cut",
      b'{"version": 1, "test": "a", "kernel": "k"}')
  def test_gate_never_passes_on_what_it_could_not_read(self, data):
    (file := self.folder / "record.jsonl").write_bytes(data)
    self.cli("report", file, "--max-lost=9", status=2)
    self.cli("report", self.folder, "--max-lost=9", status=2)

  def test_kernel_list_that_its_release_wrote(self):
    file = support.STORED / "kernel_list_1.jsonl"
    out, _ = self.cli("report", file)
    self.assertStartsWith(out, f"{support.SMALL_KIND}: 3 kernels listed")
    self.assertRegex(out, r"overflows .*test_staged2\n +staged_kernel"
                     r" \(library.py:\d+\) needs 131072 of 101376 B")
    self.cli("report", file, "--max-lost=9", status=2)

  def test_empty_record_passes_but_no_record_does_not(self):
    self.assertIn("holds no record", self.cli(
        "report", self.folder, "--max-lost=0", status=2)[1])
    self.cli("report", self.write("record.jsonl", ""), "--max-lost=0")
    self.cli("report", self.folder, "--max-lost=0")

  @parameterized.parameters(
      ({}, "^fits .* 5 of 5 B$"), ({"bytes": 6}, "^overflows"),
      ({"lost_configurations": 2}, "loses 2"),
      ({"unfinished": True}, "out of date"))
  def test_row_of_a_kernel_list(self, fields, said):
    kernel = {"test": "t", "device": "L4", "kernel": "k", "bytes": 5,
              "limit": 5} | fields
    self.assertRegex(" ".join(report.as_lines([], [kernel])[1:]).strip(), said)

  @parameterized.parameters(([], "recorded"), (["cut off"], "read"))
  def test_nothing_is_said_in_words(self, problems, word):
    for form in (report.as_text, report.as_markdown):
      self.assertIn(f"was {word}.", form(reading.Reader(problems=problems)))

  def test_same_blocks_are_no_duplicate(self):
    twin = ENTRIES[1] | {"test": "other"}
    self.assertLen(report.as_lines([ENTRIES[1], twin]), 5)


if __name__ == "__main__":
  absltest.main()
