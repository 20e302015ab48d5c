"""Tests of the gate's comparison, from a run's results to its verdict."""

import dataclasses
import pathlib
import random
import re
import tempfile

from absl.testing import absltest
from absl.testing import parameterized
import shown

import jax_smem_util as jsu
from jax_smem_util._src import verdict
from jax_smem_util._src.display import gate
from jax_smem_util._src.display import pages
from jax_smem_util._src.gate import baselines
from jax_smem_util._src.results import results

L4 = jsu.get_device("L4")
LIMIT = 101376
K = 1024


def launch(kib, kernel="matmul", on="f16[8]", file="lib.py", **fields):
  need = None if kib is None else int(kib * K)
  cause = results.SHARED_MEMORY if need and need > LIMIT else ""
  return results.Finding(**{
      "device": L4.kind, "kernel": kernel, "source": f"/nowhere/{file}:7",
      "bytes": need, "device_limit": LIMIT, "limit": LIMIT, "cause": cause,
      "operands": on, "spilled_bytes": None if cause else 0} | fields)


def shows(*findings, **fields):
  """A test's result. A number stands for a launch of that many KiB."""
  return results.Result(findings=[
      each if isinstance(each, results.Finding) else launch(each)
      for each in findings], **fields)


def overflows(finding=128):
  result = shows(finding)
  result.failure = results.Failure("ValueError", "", result.findings[0])
  return result


def fails(message):
  return shows(failure=results.Failure(message))


def shrunk(blocks="k=128 to k=64", needs=(128, 64)):
  return shows(*needs, fallback=results.Fallback.SHRUNK, shrink=blocks)


STOP, CHILD, CUDNN = map(results.Gap, (
    shown.Kind.STOPPED, shown.Kind.CHILD_PROCESS, shown.Kind.NEEDS_A_GPU))
SKIPPED = shows(skipped="later")
TOO_LARGE = shows(128, fallback=results.Fallback.SKIPPED, skipped="more")
REFUSED = launch(None, cause="compiler", reason="a bad shape")
SPILLING = launch(32, spilled_bytes=257)


def job(tests, **compilers):
  """Tests that are named t0, t1 and so on are one method's cases."""
  named = {
      f"a_test.py::{name}": dataclasses.replace(
          result, numbered="a_test.py::t#" * bool(re.match(r"t\d", name)))
      for name, result in tests.items()}
  return results.Suite(L4.kind, named, compilers=compilers)


def cases(*needs):
  return {f"t{i}": shows(need) for i, need in enumerate(needs)}


def stored(tests):
  """Returns the tests' state as it comes back from a file."""
  with tempfile.TemporaryDirectory() as folder:
    file = pathlib.Path(folder, "baseline.json")
    baselines.write(file, {L4.kind:
                           baselines.state_of(job(tests), LIMIT, None)})
    return baselines.read(file)[L4.kind]


def judge(old, new, **flags):
  changes = old and baselines.compare(old, job(new), 50)
  found = verdict.judge(
      job(new), shown.settings(check_only=not old, **flags), changes)
  sections = pages.merged({L4.kind: gate.of_gpu(found, old)})
  said = "\n".join(f"{section.title}: {item}"
                   for section in sections for item in section.items)
  return found, said


# Each has the tests before, the tests after, and what must be said.
WORSE = {
    "new_overflow": (dict(a=shows(96)), dict(a=overflows(100)),
                     "new overflow, 102400 of 101376 B"),
    "new_handled_overflow": (dict(), dict(a=shows(128)), "new overflow"),
    "second_overflow": (
        dict(a=shows(128)), dict(a=shows(120, 130)), "new overflow"),
    "overflow_under_jaxs_cap": (
        dict(a=shows(32)),
        dict(a=shows(launch(40, limit=36 * K, cause=results.SHARED_MEMORY))),
        "new overflow, 40960 of 36864 B"),
    "new_refusal": (dict(a=shows(32)), dict(a=shows(REFUSED)), "a bad shape"),
    "growth": (dict(a=shows(32)), dict(a=shows(48.5)), "grew from 32768"),
    "growth_of_an_accepted_overflow": (
        dict(a=overflows()), dict(a=overflows(256)), r"\+100%"),
    "growth_from_nothing": (dict(a=shows(0)), dict(a=shows(10)), "from 0 to"),
    "growth_with_a_new_id": (
        dict(k32=shows(32)), dict(k64=shows(64)), "no longer checked at 32768"),
    "growth_to_another_cases_need": (
        dict(a=shows(32), b=shows(32), c=shows(64)),
        dict(a=shows(32), b=shows(64), c=shows(64)), "to 65536 B.*::b"),
    "growth_beside_a_new_test_of_the_old_need": (
        dict(a=shows(20)), dict(a=shows(80), b=shows(20)), r"\+300%.*::a"),
    "stages_double_and_a_case_is_inserted": (
        cases(16, 32), cases(16.1, 32.1, 64.1), r"32768 to 65638 B \(\+100%"),
    "smaller_case_triples": (cases(16, 64), cases(48, 65), r"\+200%"),
    "case_is_removed": (cases(16, 32), cases(32), "no longer checked at 16384"),
    "shrunk_test_is_skipped": (dict(a=shrunk()), dict(a=TOO_LARGE), "skipped"),
    "one_more_case_is_shrunk": (
        dict(t0=shrunk("k=128 to k=32")), dict(t0=shrunk(), t1=shrunk()),
        "shrunk: k=128 to k=64"),
    "one_case_triples_and_a_larger_shrinks": (
        dict(a=shows(16), b=shows(64)), dict(a=shows(48), b=shows(20)),
        r"\+200%.*::a"),
    "the_same_within_one_test": (
        dict(a=shows(16, launch(64, on="big"))),
        dict(a=shows(48, launch(20, on="big"))), r"\+200%"),
    "largest_is_skipped_and_a_small_one_added": (
        dict(a=overflows()), dict(a=SKIPPED, b=shows(16)),
        "no longer checked at 131072 B"),
    "skip_of_a_test_that_has_a_twin": (
        dict(a=shows(32), b=shows(32)), dict(a=shows(32), b=SKIPPED),
        "no longer checked.*::b"),
    "another_kernel_takes_its_place": (
        dict(a=shows(64)), dict(a=shows(launch(16, "fallback"))),
        "no longer checked"),
    "one_failure_for_another": (
        dict(a=fails("KeyError: 1"), b=shows()),
        dict(a=shows(), b=fails("KeyError: 2")), "fails: KeyError: 2"),
    "one_more_of_the_same_failure": (
        dict(a=fails("KeyError")),
        dict(a=fails("KeyError"), b=fails("KeyError")), "fails.*::b"),
    "a_mend_and_a_skip": (
        dict(a=fails("KeyError")), dict(a=shows(), b=TOO_LARGE),
        "skipped: for shared memory"),
    "a_mend_and_a_shrink": (
        dict(a=fails("KeyError"), b=shows(64)),
        dict(a=shows(), b=shrunk(needs=[64])), "shrunk: k=128 to k=64"),
    "shrinks_further": (
        dict(a=shrunk()), dict(a=shrunk("k=128 to k=32")), "to k=32"),
    "starts_to_spill": (
        dict(a=shows(32)), dict(a=shows(SPILLING)), "heavy spill, 257 B"),
    "new_kernel_spills": (dict(), dict(a=shows(SPILLING)), "heavy spill"),
    "loses_a_configuration": (
        dict(a=shows(64)), dict(a=shows(launch(16, lost=("BLOCK=9",)))),
        r"loses a configuration \(BLOCK=9\)"),
    "stops_early": (
        dict(a=shows(32)), dict(a=shows(32, gaps=[STOP])),
        "gap: an early stop"),
    "goes_unchecked": (
        dict(a=shows(32)), dict(a=shows(32, gaps=[CHILD])), "a child"),
    "needs_a_gpu": (dict(), dict(a=shows(gaps=[CUDNN])), "a real GPU"),
}
NO_WORSE = {
    "tests_are_renamed": (
        dict(a=overflows(), b=fails("KeyError"), c=shrunk(), d=TOO_LARGE),
        dict(w=overflows(), x=fails("KeyError"), y=shrunk(), z=TOO_LARGE), ""),
    "cases_are_renumbered": (
        dict(t0=shows(32), t1=overflows()),
        dict(t0=shows(16), t1=shows(32), t2=overflows()), ""),
    "cases_are_reordered_and_halved": (
        cases(20, 90), cases(45, 10), "Better.*92160 to 46080"),
    "shrunk_less": (
        dict(a=shrunk("k=128 to k=32", (200, launch(50, on="k32")))),
        dict(a=shrunk("k=128 to k=64", (190, launch(95, on="k64")))),
        "Better.*shrunk less"),
    "skipped_test_is_shrunk": (
        dict(a=TOO_LARGE), dict(a=shrunk()), "Better.*shrunk less"),
    "mocks_id": (
        dict(a=fails("KeyError: <Mock id='140230123456789'>")),
        dict(a=fails("KeyError: <Mock id='<id>'>")), ""),
    "rejection_that_was_stored_as_a_failure": (
        dict(a=fails("ValueError: a bad shape")),
        dict(a=overflows(REFUSED)), ""),
    "kernel_is_renamed_and_moved": (
        dict(a=overflows()),
        dict(a=overflows(launch(128, "gemm", file="new.py"))), ""),
    "kernel_is_named_after_its_block": (
        dict(a=shows(launch(64, "matmul_k64"))),
        dict(a=shows(launch(32, "matmul_k32"))), "Better.*shrank"),
    "new_kernel_has_anothers_name": (
        dict(a=shows(0)), dict(a=shows(0, launch(90, on="b")), b=shows(80)),
        ""),
    "each_test_gains_a_launch": (
        dict(a=shows(80), b=shows(40)), dict(a=shows(56, 20), b=shows(48, 20)),
        r"Grew.*40960 to 49152 B \(\+20%\), 52224 B under the limit"),
    "growth_of_just_the_most": (
        dict(a=shows(32)), dict(a=shows(48)), r"Grew.*\+50%"),
    "growth_under_a_tenth_of_the_limit": (
        dict(a=shows(1)), dict(a=shows(9.5)), r"Grew.*\+850%"),
    "operands_change": (
        dict(a=shows(32)), dict(a=shows(launch(32, on="f16[16]"))), ""),
    "light_spill": (
        dict(a=shows(32)), dict(a=shows(launch(32, spilled_bytes=256))), ""),
    "overflow_is_mended": (
        dict(a=overflows()), dict(a=shows(64)), "no longer fails"),
    "refusal_is_mended": (
        dict(a=shows(REFUSED)), dict(a=shows(64)), "no longer refused"),
    "failing_test_is_deleted": (
        dict(a=fails("KeyError")), dict(), "as it is gone or skipped"),
    "search_takes_more_steps": (
        dict(a=shrunk()), dict(a=shrunk(needs=(128, 120, 64))), ""),
    "cached_kernel_shows_in_fewer_tests": (
        dict(a=shows(32), b=shows(32)), dict(a=shows(), b=shows(32)), ""),
    "cached_kernel_shows_in_more_tests": (
        dict(a=shows(SPILLING)), dict(a=shows(SPILLING), b=shows(SPILLING)),
        ""),
}


class ChangesTest(parameterized.TestCase):

  @parameterized.named_parameters((name, *row) for name, row in WORSE.items())
  def test_worse(self, old, new, words):
    found, said = judge(stored(old), new)
    self.assertRegex(said, f"Worse on NVIDIA L4: .*{words}")
    self.assertTrue(found.status)
    found, said = judge(stored(old), new, locked=True)
    self.assertRegex(said, f"Worse on NVIDIA L4: .*{words}")
    self.assertTrue(bool(found.status))

    found, said = judge(stored(old), new, update=True)
    self.assertRegex(said, f"(Accepted|Dropped).*{words}")
    self.assertFalse(bool(found.status))
    found, said = judge(stored(new), new)
    self.assertFalse(found.status or found.found, said)

  @parameterized.named_parameters((k, *row) for k, row in NO_WORSE.items())
  def test_no_worse(self, old, new, words):
    found, said = judge(stored(old), new)
    self.assertFalse(bool(found.status), said)
    if words:
      self.assertRegex(said, words)
    else:
      self.assertNotRegex(said, "Better|Grew")

  @parameterized.named_parameters((k, *row) for k, row in NO_WORSE.items())
  def test_locked_allows_only_other_names(self, old, new, words):
    found, said = judge(stored(old), new, locked=True)
    is_same = re.search("renamed|more_steps|mock|was_stored|light", self.id())
    self.assertEqual(bool(found.status), not is_same, said)
    self.assertEqual(bool(found.found), not is_same)
    self.assertNotIn("Worse", said)

  def test_test_that_shows_nothing_is_no_difference(self):
    old, new = dict(a=shows(32), b=shows()), dict(a=shows(32), c=SKIPPED)
    self.assertFalse(judge(stored(old), new, locked=True)[0].status)

  def test_locked_passes_no_changed_need(self):
    rng = random.Random(0)
    for _ in range(200):
      old = rng.choices((8, 16, 32, 64), k=rng.randint(1, 5))
      new = [old[0] * rng.choice((0.5, 1.01, 2)), *old[1:]]
      new += rng.choices(old, k=rng.randint(0, 2))
      rng.shuffle(new)
      found, _ = judge(stored(cases(*old)), cases(*new), locked=True)
      self.assertTrue(bool(found.status), (old, new))

  def test_growth_of_every_need_fails_whatever_is_inserted(self):
    rng = random.Random(0)
    for _ in range(200):
      old = rng.choices((4, 8, 16, 32), k=rng.randint(1, 5)) + [12]
      new = [need * rng.choice((2, 3)) + 0.1 for need in old]
      new += [rng.randint(1, 90) + 0.2 for _ in range(rng.randint(0, 4))]
      rng.shuffle(new)
      twins = {f"other{i}": shows(need) for i, need in enumerate(old)}
      found, _ = judge(stored(cases(*old)), cases(*new) | twins)
      self.assertTrue(bool(found.status), (old, new))

  @parameterized.named_parameters(
      ("ended_at_an_overflow", overflows()),
      ("stopped_early", shows(32, gaps=[STOP])),
      ("not_run", shows(32, gaps=[CUDNN])),
      ("unchecked", shows(32, gaps=[CHILD])),
      ("no_assembler", shows(launch(32, unassembled="no ptxas"))))
  def test_no_baseline_waives_a_gap_of_a_strict_run(self, result):
    tests = dict(a=result)
    self.assertFalse(judge(stored(tests), tests)[0].status)
    self.assertTrue(judge(stored(tests), tests, strict=True)[0].status)

  @parameterized.parameters(
      (shows(32), False), (shows(SPILLING), False), (TOO_LARGE, False),
      (overflows(), True), (fails("KeyError"), True),
      (shows(), True))
  def test_with_no_baseline(self, result, is_failed):
    self.assertEqual(judge(None, dict(a=result))[0].status > 0, is_failed)


if __name__ == "__main__":
  absltest.main()
