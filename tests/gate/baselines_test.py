"""Tests of the baseline's file, in both of its formats."""

import codecs
import dataclasses
import subprocess

from absl.testing import absltest
from absl.testing import parameterized
import support

import jax_smem_util as jsu
from jax_smem_util._src.gate import baselines
from jax_smem_util._src.gate import entries
from jax_smem_util._src.results import results

FORMAT_1 = (support.STORED / "baseline_1.json").read_text()
GPU = jsu.get_device("RTX PRO 6000")
LAUNCH = entries.Entry("a.py::test_m", kernel="k (a.py)", operands="f16[8]",
                       bytes=16384)
EVERY_KIND = [
    dataclasses.replace(LAUNCH, bytes=0, spills=True, lost=2),
    dataclasses.replace(LAUNCH, bytes=None, words="compiler"),
    entries.Entry('b.py::test["\udc80\n::"]', "fails", "KeyError: é"),
    *(entries.Entry("c.py", kind, "words") for kind in entries.OTHER_KINDS)]


def state(*shown):
  return baselines.State(101376, 2, {"jax": "0.11.2"}, list(shown))


def staged(kib, name="staged_kernel", **fields):
  cause = results.SHARED_MEMORY if kib > 99 else ""
  return results.Finding(**{
      "device": GPU.kind, "kernel": name, "source": "/nowhere/library.py:7",
      "bytes": 1024 * kib, "device_limit": 101376, "limit": 101376,
      "cause": cause, "operands": "float32[128]"} | fields)


# The run that format_1.json is of.
AS_IT_WAS = {
    "staged0": results.Result(findings=[staged(32)]),
    "staged1": results.Result(findings=[staged(64)]),
    "staged2": results.Result(
        findings=[staged(128)],
        failure=results.Failure("ValueError", "", staged(128))),
    "batched": results.Result(findings=[staged(16, "batched_body")]),
    "shrunk": results.Result(
        findings=[staged(160), staged(80)], fallback=results.Fallback.SHRUNK),
    "known_failure": results.Result(failure=results.Failure("AssertionError"))}


class BaselinesTest(support.TestCase):

  def saved(self, states, name="baseline.json"):
    baselines.write(self.folder / name, states)
    return self.folder / name

  def test_what_is_written_is_read_even_after_an_editor_has_saved_it(self):
    file = self.saved({"L4": state(*EVERY_KIND)})
    file.write_bytes(
        codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    read = baselines.read(file)["L4"]
    self.assertCountEqual(read.shown, EVERY_KIND)
    self.assertEqual(dataclasses.replace(read, shown=[]), state())

  def test_two_branches_that_each_add_a_test_merge(self):
    first, last = (entries.Entry(f"a.py::test_{end}", "shrunk", "2 to 1")
                   for end in "az")
    ours = self.saved({"L4": state(LAUNCH, first)}, "ours")
    subprocess.run(
        ["git", "merge-file", ours, self.saved({"L4": state(LAUNCH)}, "base"),
         self.saved({"L4": state(LAUNCH, last)}, "theirs")], check=True)
    self.assertEqual(baselines.read(ours)["L4"].shown, [first, LAUNCH, last])

  @parameterized.parameters(
      ('{"version"', '<<<<<<< HEAD\n{"version"', "conflict markers"),
      ("\n}}\n", "", "cannot be read as a baseline"),
      ('"version": 2', '"version": 3', "a newer jax_smem_util"),
      ('"version": 2, ', "", "'version' is missing"),
      ("16384", '"lots"', "test_m has an entry of no known form"),
      ('"kernel"', '"kernels"', "no known form"),
      ('"-": []', '"test_m": []', "'test_m' twice"),
      ('"-": []', '"-": 0', "no list of entries"),
      ('"tests"', '"test"', "'tests' is missing"))
  def test_damage_is_named(self, old, new, said):
    file = self.saved({"L4": state(LAUNCH)})
    file.write_text(file.read_text().replace(old, new))
    self.assertRaisesRegex(ValueError, said, baselines.read, file)

  def test_damage_to_format_1_is_named(self):
    file = self.write("old.json", FORMAT_1.replace("16384", "lots"))
    self.assertRaisesRegex(ValueError, "list of needs", baselines.read, file)

  def test_gpu_that_is_not_updated_keeps_its_format_1_whole(self):
    old = baselines.read(self.write("old.json", FORMAT_1))
    new = baselines.read(self.saved(old | {GPU.kind: state(LAUNCH)}))
    self.assertEqual(new["NVIDIA H100"].shown, old["NVIDIA H100"].shown)
    self.assertLen(new["NVIDIA H100"].shown, 6)

  @parameterized.named_parameters(
      ("no_change", {}, None),
      ("corrected_name", {"batched": [staged(16)]}, None),
      ("corrected_and_smaller", {"batched": [staged(8, "other")]}, None),
      ("corrected_and_grown", {"batched": [staged(48)]}, "grew from 16384"),
      ("corrected_file",
       {"staged0": [dataclasses.replace(staged(30), source="a.py:1")]}, None),
      ("other_kernel_in_its_place", {"staged0": [staged(8, "other")]},
       "no longer checked at 32768"),
      ("spill", {"staged0": [staged(32, spilled_bytes=999)]}, None),
      ("new_kernel", {"new": [staged(90, "other")]}, None),
      ("smaller", {"staged1": [staged(48)]}, None),
      ("growth", {"staged0": [staged(50)]}, "grew from 32768 to 51200"),
      ("overflow", {"new": [staged(100)]}, "new overflow"),
      ("refusal", {"staged0": [staged(32, cause="threads")]}, "new refusal"),
      ("lost", {"staged0": [staged(32), staged(1, lost=("x",))],
                "staged1": [staged(60, lost=("x",))]}, "loses a config"),
      ("gone", {"staged0": []}, "no longer checked at 32768"))
  def test_format_1_gives_verdicts(self, changes, said):
    tests = AS_IT_WAS | {
        test: results.Result(findings=findings)
        for test, findings in changes.items()}
    old = baselines.read(self.write("old.json", FORMAT_1))[GPU.kind]
    found = baselines.compare(old, results.Suite(GPU.kind, tests), 50)
    causes = [change.words for change in found if change.fails]
    self.assertEqual(bool(causes), bool(said), causes)
    if said:
      self.assertRegex("\n".join(causes), said)


if __name__ == "__main__":
  absltest.main()
