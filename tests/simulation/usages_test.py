"""Tests of the four rules for how a check-only test ends, as a table."""

from absl.testing import absltest
from absl.testing import parameterized

from jax_smem_util._src.records import results
from jax_smem_util._src.simulation import usages

OVERFLOW = results.Finding("L4", "k", "", 2, 1, 1, results.SHARED_MEMORY)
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
      ("group", READ, ExceptionGroup("", [AssertionError()] * 2), "stopped"),
      ("group_with_a_bug", READ,
       ExceptionGroup("", [AssertionError(), KeyError()]), "its own"))
  def test_end(self, state, error, expected):
    usage = usages.Usage(**state)
    end = "checked" if usage.excuse(error) else "its own"
    self.assertEqual("stopped" if usage.result.stopped_early else end, expected)


if __name__ == "__main__":
  absltest.main()
