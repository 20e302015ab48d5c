"""Tests of the diff command."""

import gzip
import json

from absl.testing import absltest
from absl.testing import parameterized
import support

# Format version 1, as released. It must stay readable.
LINE = ('{"version": 1, "test": "t", "device": "L4", "kernel": "k",'
        ' "source": "a.py:1", "bytes": 500, "limit": 1000}')


def line(size, **fields):
  return json.dumps(json.loads(LINE) | {"bytes": size} | fields)


class DiffTest(support.TestCase):

  def diff(self, old, new, *flags, status=0):
    files = [self.write(name, "\n".join(lines))
             for name, lines in (("old", old), ("new", new))]
    return "".join(self.cli("diff", *files, *flags, status=status))

  def test_every_change_worst_first(self):
    old = [line(500, test=test) for test in "abcdef"] + [line(5, device="T4")]
    new = [line(100, test="a"), line(600, test="b"), line(900, test="c"),
           line(1200, test="d"), line(500, test="e"), line(0, test="g"),
           line(5, device="T4")]
    self.assertEqual(self.diff(old, new, status=1), """\
L4: 1 new overflow, 2 grew, 1 no longer checked, 1 appeared, 1 shrank
change             old   new   growth  headroom  kernel  source  test
new overflow       500  1200  +140.0%      -200  k       a.py:1  d
grew               500   900   +80.0%       100  k       a.py:1  c
grew               500   600   +20.0%       400  k       a.py:1  b
no longer checked  500     -        -         -  k       a.py:1  f
appeared             -     0        -      1000  k       a.py:1  g
shrank             500   100   -80.0%       900  k       a.py:1  a

T4: no change
error: new overflows: 1
""")

  def test_moved_source_is_no_change(self):
    old = [LINE, line(700)]
    new = [line(700, source="a.py:9"), line(500, source="b.py:1")] * 2
    self.assertEqual(self.diff(old, new), "L4: no change\n")

  def test_kernels_of_one_name_are_told_apart_by_file(self):
    old, new = ([line(a), line(b, source="b.py:1")]
                for a, b in ((500, 900), (900, 500)))
    self.diff(old, new, "--max-growth=0", status=1)

  @parameterized.parameters(
      (500, 550, "10", 0), (500, 551, "10%", 1), (0, 1, "999", 1),
      (2000, 2100, "10", 0), (500, 1000, "100", 0), (1000, 1001, "100", 1))
  def test_gate(self, old, new, growth, status):
    self.diff([line(old)], [line(new)], "--max-growth", growth, status=status)

  @parameterized.parameters(
      (line(5, lost_configurations=0), 5, "1 lost a configuration"),
      (line(5, lost_configurations=1), 5, "no change"),
      (line(5), 5, "no change"),
      (line(5), 4, "1 lost a configuration"), (line(5), 6, "1 grew"))
  def test_lost_configuration(self, old, size, said):
    out = self.diff([old], [line(size, lost_configurations=1)])
    self.assertStartsWith(out, f"L4: {said}")
    self.assertEqual("1 lost  " in out, "lost" in said)

  def test_same_id_in_two_files(self):
    old, new = ([line(a, file="a.py"), line(b, file="b.py")]
                for a, b in ((500, 900), (900, 500)))
    self.assertRegex(self.diff(old, new), "grew .* a.py: t")
    self.assertIn("no change", self.diff([line(500), line(900)], new))

  def test_new_kernel_that_overflows_fails(self):
    self.diff([LINE], [LINE, line(2000)], status=1)

  @parameterized.parameters(
      ("", "lists no kernel"), (LINE[:-5], "cut off"),
      (line(1, version=2), "version 2"), (line("1"), "'bytes' is missing"),
      (line(1, device="T4"), "nothing to compare"),
      ('{"version": 1, "outcome": "skipped"}', "as a kernel list"))
  def test_bad_input(self, text, message):
    self.assertIn(message, self.diff([LINE], [text], status=2))

  def test_folders_and_archives(self):
    self.write("logs/a/smem_kernels.jsonl", LINE)
    self.write("logs/a/smem_report.jsonl", '{"test": "t", "outcome": "shrunk"}')
    (new := self.folder / "new").write_bytes(gzip.compress(line(600).encode()))
    self.assertIn("1 grew", self.cli("diff", self.folder / "logs", new)[0])

  def test_users_text_stays_text(self):
    new = [LINE, line(1, test="<b>|@me\x1b", kernel="*k*")]
    self.assertIn(r"| \*k\* | a.py:1 | &lt;b>\|@&ZeroWidthSpace;me\\x1b |",
                  self.diff([LINE], new, "--markdown"))
    self.assertNotIn("\x1b", self.diff([LINE], new))

  def test_markdown_has_a_heading_for_each_device(self):
    gpus = ("NVIDIA H100", "NVIDIA L4", "NVIDIA RTX PRO 6000 Blackwell")
    old = [line(500, device=gpu) for gpu in gpus]
    new = [line(750, device=gpu) for gpu in gpus]
    out = self.diff(old, new, "--markdown", "--max-growth=10", status=1)
    for gpu in gpus:
      self.assertIn(f"### {gpu}: 1 grew", out)

  def test_markdown_fits_a_comment(self):
    out = self.diff([LINE], [line(i, test=f"t{i}") for i in range(3000)],
                    "--markdown", status=1)
    self.assertLess(len(out), 65536)
    self.assertRegex(out, r"(?s)\| t2999 \|.*more rows")


if __name__ == "__main__":
  absltest.main()
