"""Tests of the four rules for how a check-only test ends, as a table."""

import dataclasses
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized

import jax_smem_util as jsu
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import usages

OVERFLOW = results.Finding("L4", "k", "", 2, 1, 1, results.SHARED_MEMORY)
FITS = results.Finding("L4", "k", "", 1, 1, 1)
SURE = AssertionError("of another shape")
MET = {"met_placeholder": True}
READ = MET | {"has_read": True}
Failed = type("Failed", (BaseException,), {})  # As pytest has it.


def during(context, error):
  error.__context__ = context
  return error


class UsageTest(parameterized.TestCase):

  @parameterized.named_parameters(
      ("no_placeholder", {}, None, "its own"),
      ("no_placeholder_and_a_failure", {}, AssertionError(), "its own"),
      ("reaches_its_end", MET, None, "checked"),
      ("assertion_with_no_read", MET, AssertionError(), "its own"),
      ("assertion", READ, AssertionError(), "stopped"),
      ("arithmetic", READ, ZeroDivisionError(), "stopped"),
      ("pytests_fail", READ, Failed("too small"), "stopped"),
      ("another_error", READ, TypeError(), "its own"),
      ("timeout", READ, Failed("Timeout >1s"), "its own"),
      ("after_a_refusal", READ | {"refusals": {ValueError(): OVERFLOW}},
       AssertionError(), "its own"),
      ("no_values_would_do", READ | {"sure_failures": [SURE]}, SURE, "its own"),
      ("while_handling_a_bug", READ, during(KeyError(), AssertionError()),
       "its own"),
      ("assertion_that_was_to_fail", MET | {"passed_over": 1},
       AssertionError("AssertionError not raised"), "stopped"),
      ("real_one_that_was_to_fail", MET,
       AssertionError("AssertionError not raised"), "its own"),
      ("group", READ, ExceptionGroup("", [AssertionError()] * 2), "stopped"),
      ("group_with_a_bug", READ,
       ExceptionGroup("", [AssertionError(), KeyError()]), "its own"))
  def test_end(self, state, error, expected):
    usage = usages.Usage(**state)
    end = "checked" if usage.reason_to_skip(error) else "its own"
    self.assertEqual("stopped" if usage.result.gaps else end, expected)

  @parameterized.parameters(
      ({}, "checked: no kernel, and placeholders stood in for arrays"),
      ({"passed_over": 2, "result": results.Result(
          findings=[FITS, dataclasses.replace(FITS, bytes=0), OVERFLOW],
          gaps=["it"])},
       "checked: 2 kernels not run; the largest fits in 1 B; 1 would not"
       " launch, which the test handled; 1 gap; 2 assertions passed over"))
  def test_reason(self, state, reason):
    self.assertEqual(usages.Usage(**MET | state).reason_to_skip(None), reason)

  @parameterized.parameters(
      (OVERFLOW, "overflows on L4.*Any later"),
      (dataclasses.replace(OVERFLOW, cause="grid"), "is refused on L4"))
  def test_failure_that_a_kernel_caused(self, finding, notes):
    cause = ValueError()
    usage = usages.Usage(refusals={cause: finding})
    error = during(cause, KeyError())
    self.assertEqual(
        usage.failure(error), results.Failure("KeyError", "", finding))
    self.assertRegex(" ".join(usage.notes_for(error)), notes)

  def test_other_failure(self):
    usage, error = usages.Usage(**READ), AssertionError("a\n b")
    self.assertEqual(
        usage.failure(error), results.Failure("AssertionError", "a b"))
    self.assertIn("all zeros", usage.notes_for(error)[0])
    self.assertEqual(usage.failure(None).type, "a failure")

  def test_only_progress_lets_a_loop_go_on(self):
    usage = usages.Usage()
    for progress in (usage.note_passed_over, lambda: usage.note_finding(FITS),
                     lambda: usage.note_finding(FITS)):
      for _ in range(3000):
        usage.note_read()
      progress()
    self.assertRaises(usages.Stopped, usage.note_read)

  @parameterized.parameters(({}, False), (READ, True),
                            ({"passed_over": 1}, True))
  def test_has_used_zeros(self, state, expected):
    self.assertEqual(usages.Usage(**state).has_used_zeros, expected)

  @parameterized.parameters(
      ({}, False, 0), (READ, False, 1), (READ, True, 0),
      ({"refusals": {SURE: OVERFLOW}}, False, 1),
      ({"refusals": {KeyError(): OVERFLOW}}, False, 0))
  def test_expected_failure_that_we_cut_short(self, state, is_last, gaps):
    usage = usages.Usage(**state)
    with mock.patch.object(
        usages.assertions, "is_last_statement", return_value=is_last):
      usage.note_expected_failure(SURE)
    self.assertLen(usage.result.gaps, gaps)

  @parameterized.parameters(
      (KeyError(), "L4", 1), (KeyError(), None, 0), (SURE, "L4", 0),
      (during(KeyError(), jsu.KernelError()), "L4", 0))
  def test_rejection_is_found_only_if_it_is_news(self, error, gpu, findings):
    usage = usages.Usage(refusals={SURE: OVERFLOW})
    with mock.patch.object(usages.rejections, "find", return_value=FITS):
      usage.note_end(error, gpu)
    self.assertLen(usage.result.findings, findings)
    self.assertLen(usage.refusals, 1 + findings)

  def test_gap_has_its_line_and_each_line_has_one(self):
    usage = usages.Usage()
    for where in ("", "", "a.py:1"):
      usage.note_gap(results.GapKind.READ, where=where)
    self.assertRegex(" ".join(gap.where for gap in usage.result.gaps),
                     r"^\S*usages_test.py:\d+ a.py:1$")


if __name__ == "__main__":
  absltest.main()
