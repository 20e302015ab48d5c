"""Tests of the baseline's file."""

import codecs
import dataclasses
import subprocess
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.gate import baselines
from jax_smem_util._src.gate import entries

Entry = entries.Entry
LAUNCH = Entry("k (a.py)", "f16[8]", 16384)
EVERY_KIND = {
    "a.py::test_m": [dataclasses.replace(LAUNCH, bytes=0, spills=True, lost=2)],
    'b.py::test["\udc80\n::"]': [Entry("k", refused="compiler")],
    "c.py": [Entry(fails="é"), Entry(gap="a"), Entry(gap="a"),
             Entry(shrunk="b"), Entry(skipped="c")]}


def state(*tests, **lines):
  lines = {f"a.py::{test}": [LAUNCH] for test in tests} | lines
  return entries.State(101376, 2, {"jax": "0.11.2"}, lines)


class BaselinesTest(support.TestCase):

  def saved(self, states, name="baseline.json"):
    baselines.write(self.folder / name, states)
    return self.folder / name

  def merged(self, ours, base, theirs, *flags):
    files = map(self.saved, (ours, base, theirs), ("ours", "base", "theirs"))
    subprocess.run(["git", "merge-file", *flags, *files])
    return self.folder / "ours"

  def test_what_is_written_is_read_even_after_an_editor_has_saved_it(self):
    states = {"L4": state(**EVERY_KIND)}
    file = self.saved(states)
    file.write_bytes(
        codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    self.assertEqual(baselines.read(file), states)

  def test_two_branches_that_each_add_a_test_merge(self):
    file = self.merged({"L4": state("a", "m")}, {"L4": state("m")},
                       {"L4": state("m", "z")})
    self.assertEqual(baselines.read(file), {"L4": state("a", "m", "z")})

  @parameterized.parameters("--no-diff3", "--diff3")
  def test_conflict_loses_no_gpu_and_no_test(self, style):
    file = self.merged(
        {"A": state("a", "b"), "B": state("a")}, {"A": state("a")},
        {"A": state("a", "c"), "C": state("z")}, style)
    self.assertRaisesRegex(ValueError, "Leave them in", baselines.read, file)
    self.assertEqual(baselines.read(file, is_for_update=True), {
        "A": state("a", "b", "c"), "B": state("a"), "C": state("z")})

  @parameterized.parameters(
      ("\n}}\n", "", "cannot be read as a baseline"),
      ('"version": 3', '"version": 4', "a newer jax_smem_util"),
      ('"version": 3, ', "", "'version' is missing"),
      ("16384", f'"{"lots" * 999}"', "m has an entry of no known .{0,200}$"),
      ('"kernel"', '"kernels"', "no known form"),
      ('"-": []', '"z": [{}]', "no known form"),
      ('"-": []', '"m": []', "'m' twice"),
      ('"-": []', '"-": 0', "no list of entries"),
      ('"-": {}', '"-": 0', "does not map tests"),
      ('"tests"', '"test"', "'tests' is missing"))
  def test_damage_is_named(self, old, new, said):
    file = self.saved({"L4": state("m")})
    file.write_text(file.read_text().replace(old, new))
    self.assertRaisesRegex(ValueError, said, baselines.read, file)

  def test_limit_on_size(self):
    file = self.saved({"L4": state("m")})
    with mock.patch.object(baselines, "MOST_BYTES", file.stat().st_size):
      baselines.read(file)
      with self.assertRaisesRegex(ValueError, "over the limit"):
        self.saved({"L4": state("m", "n")})
      file.write_text(file.read_text() + " ")
      self.assertRaisesRegex(ValueError, "over the limit", baselines.read, file)

  @parameterized.parameters((1, 6), (2, 15))
  def test_gpu_that_is_not_updated_stays_whole(self, version, count):
    old = baselines.read(support.STORED / f"baseline_{version}.json")
    new = baselines.read(self.saved(old))["NVIDIA H100"]
    self.assertEqual(new.from_format, version)
    self.assertEqual(sum(map(len, new.tests.values())), count)
    for test, lines in old["NVIDIA H100"].tests.items():
      self.assertCountEqual(new.tests[test], lines)


if __name__ == "__main__":
  absltest.main()
