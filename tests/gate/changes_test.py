"""Tests of the gate's rule, from a run's results to its verdict."""

import dataclasses
import pathlib
import random

from absl.testing import absltest
from absl.testing import parameterized
from shown import LIMIT
from shown import Kind
from shown import ends_at
from shown import launch
from shown import settings
from shown import shows
from shown import suite

from jax_smem_util._src.gate import changes
from jax_smem_util._src.gate import entries
from jax_smem_util._src.gate import verdict
from jax_smem_util._src.results import results

ROOT = pathlib.Path("/nowhere")
FILE, OVER = "/nowhere/a.py", 2 * LIMIT
SHRUNK = {"fallback": results.Fallback.SHRUNK}
SKIPPED = {"fallback": results.Fallback.SKIPPED}
Cause = verdict.Cause


def run(tests, **fields):
  """A test whose result is None was collected, and not selected."""
  ran = {f"a.py::{name}": dataclasses.replace(result, file=FILE)
         for name, result in tests.items() if result}
  ran[results.OUTSIDE] = fields.pop("outside", shows())
  collected = [(f"a.py::{name}", FILE) for name in tests]
  return suite(ran, files=[FILE], collected=collected, **fields)


def updated(tests, old=None, **fields):
  found = changes.compare(old or entries.State(LIMIT), run(tests, **fields),
                          ROOT)
  return entries.State(LIMIT, tests=found.updated)


def judge(old, new, outside=None, **flags):
  now = run(new, outside=outside or shows())
  old = updated(old) if isinstance(old, dict) else old
  comparison = changes.compare(old, now, ROOT, flags.get("allow_gaps"))
  return verdict.Verdict(now, settings(check_only=True, **flags), comparison)


DIFFERENT = {
    "overflow": ({"a": shows(1)}, {"a": shows(OVER)}),
    "mended": ({"a": shows(OVER)}, {"a": shows(1)}),
    "overflow_moves": ({"a": shows(launch(OVER, "j"), 1)},
                       {"a": shows(launch(2, "j"), OVER)}),
    "operands": ({"a": shows(1)}, {"a": shows(launch(2, operands="f32[8]"))}),
    "spill": ({"a": shows(1)}, {"a": shows(launch(2, spilled_bytes=999))}),
    "swap": ({"a": ends_at(OVER), "b": shows(1)},
             {"a": shows(1), "b": ends_at(OVER)}),
    "later_subtest": ({"a": shows(OVER, **SKIPPED)},
                      {"a": shows(OVER, OVER + 1, **SKIPPED)}),
    "same_launch_in_another_subtest": (
        {"a": shows(1, 1, OVER, **SKIPPED)},
        {"a": shows(1, OVER, OVER, **SKIPPED)}),
    "skipped_beside_a_new_twin": (
        {"a": shows(9)}, {"a": shows(skipped="later"), "b": shows(9)}),
    "renamed": ({"a": shows(1)}, {"b": shows(1)}),
    "gone": ({"a": shows(1), "b": shows(1)}, {"b": shows(1)}),
    "another_failure": ({"a": shows(1, "KeyError")},
                        {"a": shows(1, "TypeError")}),
    "another_shrink": ({"a": shows(1, shrink="4 to 2", **SHRUNK)},
                       {"a": shows(1, shrink="4 to 1", **SHRUNK)}),
    "second_gap": ({"a": shows(1, Kind.CHOICE)},
                   {"a": shows(1, Kind.CHOICE, Kind.CHOICE)})}


class ChangesTest(parameterized.TestCase):

  @parameterized.named_parameters((k, *row) for k, row in DIFFERENT.items())
  def test_difference_fails_until_an_update(self, old, new):
    self.assertIs(judge(old, new).cause, Cause.DIFFERENCE)
    self.assertEqual(judge(old, new, update=True).status, 0)
    self.assertEqual(judge(updated(new, updated(old)), new, locked=True).status,
                     0)

  @parameterized.parameters(
      (shows(1), shows(2), [("k", 1, 2)]), (shows(2), shows(1), [("k", 2, 1)]),
      (shows(1), shows(launch(2, "j")), [("j", 1, 2)]),
      (ends_at(OVER), ends_at(OVER + 1), [("k", OVER, OVER + 1)]),
      (shows(1, 5), shows(6, 2), [("k", 1, 2), ("k", 5, 6)]),
      (shows(launch(10, "j"), 20), shows(launch(20, "j"), 30),
       [("j", 10, 20), ("k", 20, 30)]),
      (shows(launch(10, "j"), 20), shows(launch(10, "i"), 30), [("k", 20, 30)]))
  def test_bytes_alone_fail_only_if_locked(self, old, new, pairs):
    found = judge({"a": old}, {"a": new})
    self.assertEqual(found.status, 0)
    self.assertCountEqual(pairs, [
        (change.after.kernel[0], change.before.bytes, change.after.bytes)
        for change in found.resized[0].changes])
    self.assertEqual(judge({"a": old}, {"a": new}, locked=True).status, 1)

  @parameterized.named_parameters(
      ("kernels_name", shows(launch(1, "j", source="/b.py:1")), shows(1)),
      ("light_spill", shows(launch(1, spilled_bytes=256)), shows(1)),
      ("order", shows(1, 2), shows(2, 1)),
      ("another_gpus_launch", shows(1, launch(2, device="H100")), shows(1)),
      ("wording", shows(1, failure=results.Failure("KeyError", "other")),
       shows(1, "KeyError")),
      ("gaps_line", shows(Kind.CHOICE, 1), shows(1, Kind.CHOICE)))
  def test_no_difference(self, old, new):
    self.assertIs(judge({"a": old}, {"a": new}, locked=True).cause, Cause.FITS)

  @parameterized.parameters(
      (shows(), Cause.FITS, Cause.FITS),
      (shows(2), Cause.FITS, Cause.DIFFERENCE),
      (None, Cause.FITS, Cause.FITS),
      (shows(OVER, **SKIPPED), Cause.FITS, Cause.DIFFERENCE),
      (ends_at(OVER), Cause.FAILURE, Cause.DIFFERENCE),
      (shows(2, Kind.CHOICE), Cause.GAP, Cause.DIFFERENCE))
  def test_new_test(self, result, cause, if_locked):
    old = {"a": shows(1)}
    self.assertIs(judge(old, old | {"b": result}).cause, cause)
    self.assertIs(judge(old, old | {"b": result}, locked=True).cause, if_locked)

  def test_unselected_test_is_left_alone(self):
    old = updated({"a": shows(1), "b": shows(2)}, outside=shows(7))
    part = {"a": shows(1), "b": None}
    self.assertEqual(judge(old, part).left_out, ["a.py::b"])
    self.assertEqual(judge(old, part).status, 0)
    self.assertEqual(judge(old, part, outside=shows(8)).status, 1)
    self.assertEqual(judge(old, part, locked=True).status, 1)
    new = updated({"a": shows(3), "b": None}, old).tests
    self.assertEqual({test: new[test][0].bytes for test in new},
                     {"a.py::a": 3, "a.py::b": 2, results.OUTSIDE: 7})

  @parameterized.parameters(
      (shows(1, Kind.CHOICE), shows(1, Kind.CHOICE), {}, 0),
      (shows(1), shows(1, Kind.CHOICE), {"allow_gaps": True}, 0),
      (shows(1), shows(1, 2, Kind.CHOICE), {"allow_gaps": True}, 1),
      (shows(1, Kind.CHOICE), shows(1, Kind.CHOICE), {"strict": True}, 1),
      (ends_at(OVER), ends_at(OVER), {}, 0),
      (ends_at(OVER), ends_at(OVER), {"strict": True}, 1),
      (shows(1, "KeyError"), shows(1, "KeyError"), {"strict": True}, 0),
      (shows("KeyError"), shows("KeyError"), {}, 2),
      (shows(1), shows(), {"update": True}, 2))
  def test_what_is_accepted(self, old, new, flags, status):
    self.assertEqual(judge({"a": old}, {"a": new}, **flags).status, status)

  @parameterized.parameters(
      ({"ptxas": "13"}, {}, Cause.TOO_SHALLOW),
      ({}, {"ptxas": "13"}, Cause.FITS),
      ({"ptxas": "13", "triton": "3"}, {"ptxas": "14"}, Cause.FITS))
  def test_depth(self, before, after, cause):
    now = run({"a": shows(1)}, compilers=after)
    old = dataclasses.replace(updated({"a": shows(1)}), compilers=before)
    found = verdict.Verdict(
        now, settings(update=True), changes.compare(old, now, ROOT))
    self.assertIs(found.cause, cause)

  def test_any_change_to_any_entry_fails(self):
    rng = random.Random(0)
    things = [1, 2, OVER, Kind.CHOICE, Kind.CALLBACK, "KeyError", "TypeError",
              launch(1, operands="f32[8]"), launch(1, spilled_bytes=999),
              launch(1, lost=("x",)), launch(1, cause="grid")]
    for _ in range(300):
      old = {f"t{i}": [1, *rng.choices(things[:5], k=rng.randrange(3))]
             for i in range(rng.randint(2, 5))}
      test = rng.choice(list(old))
      changed, at = list(old[test]), rng.randrange(len(old[test]))
      other = rng.choice([each for each in things if each != changed[at]])
      changed[at:at + 1] = rng.choice([[], [other], [changed[at], other]])
      before = {name: shows(*old[name]) for name in old}
      after = before | {test: shows(*changed)}
      self.assertEqual(judge(before, after, locked=True).status, 1,
                       (old[test], changed))
      accepted = updated(after, updated(before))
      self.assertEqual(judge(accepted, after, locked=True).status, 0)

  @parameterized.parameters(
      (shows(1), 0), (shows(1, 2), 0), (shows(1, Kind.CHOICE), 0),
      (shows(1, Kind.CALLBACK), 1), (shows(1, OVER), 1), (shows(), 1))
  def test_gap_of_an_earlier_release(self, result, status):
    old = updated({"a": shows(1)})
    old.tests["a.py::a"].append(entries.Entry(gap="a read of a placeholder"))
    self.assertEqual(judge(old, {"a": result}, locked=True).status, status)

  def test_only_a_gap_that_is_new_is_news(self):
    found = judge({"a": shows(1, Kind.CHOICE), "b": shows(1), "c": shows(1)},
                  {"a": shows(2, Kind.CHOICE), "b": shows(2, Kind.CHOICE),
                   "c": shows(1)})
    self.assertEqual(found.comparison.with_new_gaps, {"a.py::b"})


if __name__ == "__main__":
  absltest.main()
