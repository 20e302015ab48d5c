"""Tests that the kernel list loses nothing, whoever else writes to it."""

import dataclasses
import json
import os
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.frozen import kernel_list
from jax_smem_util._src.records import results

SUITE = """
import os, programs
from absl.testing import absltest

def run(kib):
  fn, args = programs.staged(kib)
  fn(*args)

run(16)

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

  @parameterized.parameters(
      # What the second run does otherwise, and whether the first's line stays.
      ({}, "test", False), ({"device": "T4"}, "test", True),
      ({"program": "b.py"}, "test", True), ({}, "other", True),
      ({"shard": "2/2"}, results.OUTSIDE, True), ({}, results.OUTSIDE, False),
      ({"shard": "2/3"}, results.OUTSIDE, False))
  def test_run_replaces_only_its_own_lines(self, changes, test, stays):
    first = kernel_list.Writer(self.folder / "list", "L4", "a.py", "1/2")
    [old], [new] = (a_test("L4", [need]).values() for need in (1, 2))
    first.end({"test" if test == "other" else test: old})
    dataclasses.replace(first, **changes).end({test: new})
    self.assertEqual(sorted(line["bytes"] for line in self.read_record("list")),
                     [1] * stays + [2])

  def test_line(self):
    tuned = results.Finding("L4", "k", "", 1, 9, 9, configurations=3,
                            lost=("a",))
    refused = dataclasses.replace(tuned, cause="grid")
    writer = kernel_list.Writer(self.folder / "list", "L4", "a", "1/2", True)
    writer.end({"a.py::t": results.Result(findings=[tuned, refused])})
    self.assertEqual(self.read_record("list"), [{
        "version": 1, "test": "a.py::t", "device": "L4", "kernel": "k",
        "source": "", "bytes": 1, "limit": 9, "configurations": 3,
        "lost_configurations": 1}])
    writer.end({"a.py": results.Result()})  # It is skipped as a whole.
    self.assertEmpty(self.read_record("list"))

  @parameterized.parameters(("1/2", "1/2"), ("", None))
  def test_import_names_its_shard_if_it_has_one(self, shard, written):
    [result] = a_test("L4", [1]).values()
    writer = kernel_list.Writer(self.folder / "list", "L4", "a.py", shard)
    writer.end({results.OUTSIDE: result})
    self.assertEqual(self.read_record("list")[0].get("shard"), written)

  def test_only_the_unfinished_run_clears_its_mark(self):
    writer = kernel_list.Writer(self.folder / "list", "L4", "a.py")
    writer.end(a_test("L4", [1]))
    other_gpu = dataclasses.replace(writer, device="T4")
    other_file = dataclasses.replace(writer, program="b.py")
    for step, marks in (
        (other_gpu.begin, None), (writer.begin, ["a.py"]),
        (lambda: other_gpu.end({}), ["a.py"]),
        (lambda: other_file.end({}), ["a.py"]),
        (lambda: writer.end({}, False), ["a.py"]),
        (lambda: writer.end({}), None)):
      step()
      self.assertEqual(self.read_record("list")[0].get("unfinished"), marks)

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
