"""Tests that the kernel list loses nothing, whoever else writes to it."""

import json
import os
from unittest import mock

from absl.testing import absltest
import support

from jax_smem_util._src.frozen import kernel_list
from jax_smem_util._src.records import results

SUITE = """
import os, programs
from absl.testing import absltest

def run(kib):
  fn, args = programs.staged(kib)
  fn(*args)

run(16 << int(os.environ.get("TEST_SHARD_INDEX", 0)))

class Ops(absltest.TestCase):
  def test(self):
    if os.environ.get("DIE"):
      os._exit(9)
    run({})

absltest.main()
"""


def a_test(device, needs):
  findings = [results.Finding(device, "k", "", need, 99, 99) for need in needs]
  return {"test": results.Result(findings=findings)}


class KernelListTest(support.TestCase):

  def run_file(self, file, **options):
    self.python("-m", "jax_smem_util", "run", "--device", support.SMALL,
                "--check-only", "--kernels=list", file, **options)

  def needs(self, test):
    return [line["bytes"] for line in self.read_record("list")
            if line["test"] == test]

  def test_shards_keep_each_others_kernels_outside_tests(self):
    file = self.write("ops_test.py", SUITE.format(64))
    for shard in "01":
      self.run_file(file, TEST_TOTAL_SHARDS="2", TEST_SHARD_INDEX=shard)
    self.assertCountEqual(self.needs(results.OUTSIDE), [16384, 32768])

  def test_files_of_one_name(self):
    self.run_file(self.write("a/ops_test.py", SUITE.format(32)))
    self.run_file(self.write("b/ops_test.py", SUITE.format(64)))
    self.assertCountEqual(self.needs("ops_test.Ops.test"), [32768, 65536])

  def test_killed_run_leaves_no_list_that_looks_current(self):
    file = self.write("ops_test.py", SUITE.format(64))
    self.run_file(file)
    # As release 0.2 wrote it.
    fields = ("version", "test", "device", "kernel", "source", "bytes", "limit")
    old = self.write("old", "".join(
        json.dumps({field: line[field] for field in fields}) + "\n"
        for line in self.read_record("list")))
    self.assertIn("no change", self.cli("diff", old, self.folder / "list")[0])
    self.run_file(file, DIE="1", status=9)
    said = self.cli("diff", old, self.folder / "list", status=2)
    self.assertIn("did not finish", "".join(said))
    self.run_file(file)
    self.cli("diff", old, self.folder / "list")

  def test_failed_write_keeps_the_old_lines(self):
    def write(device):
      kernel_list.Writer(file, device, "a.py").end(a_test(device, [1]))

    def fill_the_disk(path, text, **options):
      path.write_bytes(text.encode()[:10])
      raise OSError(28, "No space left on device")

    file = self.folder / "list"
    write("one")
    before = file.read_text()
    with mock.patch("pathlib.Path.write_text", fill_the_disk):
      with self.assertRaisesRegex(OSError, "Cannot write .* No space left"):
        write("another")
    self.assertEqual(file.read_text(), before)
    self.assertEqual(os.listdir(self.folder), ["list"])

  def test_report_warns_once_of_a_kernel_list(self):
    file = self.folder / "list"
    kernel_list.Writer(file, "L4", "a.py").end(a_test("L4", range(50)))
    _, warnings = self.cli("report", file, status=2)
    self.assertLess(len(warnings.splitlines()), 3)
    self.assertIn("kernel list", warnings)


if __name__ == "__main__":
  absltest.main()
