"""Tests of the exit status of every kind of run."""

from absl.testing import absltest
from absl.testing import parameterized
from shown import Kind
from shown import ends_at
from shown import launch
from shown import settings
from shown import shows
from shown import suite

from jax_smem_util._src.gate import changes
from jax_smem_util._src.gate import entries
from jax_smem_util._src.gate import verdict

BYTES_ONLY = launch(1, unassembled="no ptxas")
CHECK, STRICT = {"check_only": True}, {"strict": True}
ENTRY = entries.Entry(bytes=1)
ALLOW = {"allow_gaps": True}


def script(*things, **fields):
  return suite(shows(*things, **fields), script="a.py")


def compared(*tests, changed=(), new=(), compilers=None, **old):
  """A run of test "t", of the `tests` that were collected."""
  differences = [[changes.Difference("t", [entries.Entry(gap="it")], come)
                  for come in listed]
                 for listed in (changed, new)]
  comparison = changes.Comparison(
      entries.State(1, compilers={"ptxas": "1"}, **old), *differences, [],
      {"t"}, set(), {})
  return suite(shows(1), collected=[(test, "") for test in tests],
               compilers=compilers or {"ptxas": "2"}), comparison


class VerdictTest(parameterized.TestCase):

  @parameterized.parameters(
      (suite(shows(1)), STRICT, 0, "FITS"),
      (suite(shows(200000)), {}, 0, "FITS"),
      (suite(shows(1, guesses=["cores"])), STRICT, 0, "FITS"),
      (suite(ends_at(200000)), {}, 1, "FAILURE"),
      (suite(shows("KeyError")), CHECK, 1, "FAILURE"),
      (suite(shows(1, Kind.CALLBACK)), {}, 1, "GAP"),
      (suite(shows(Kind.CALLBACK)), CHECK, 1, "GAP"),
      (suite(shows(1, Kind.CHOICE)), ALLOW, 0, "FITS"),
      (suite(shows(1, Kind.CHOICE, "KeyError")), ALLOW, 1, "FAILURE"),
      (suite(shows(1, Kind.CHOICE)), STRICT | ALLOW, 1, "GAP"),
      (suite(shows(BYTES_ONLY)), CHECK, 0, "FITS"),
      (suite(shows(BYTES_ONLY)), STRICT, 1, "NOT_STRICT"),
      (suite(shows()), {}, 0, "NO_KERNEL_NEEDED"),
      (suite(shows()), CHECK, 2, "NO_KERNEL"),
      (suite(shows()), STRICT, 2, "NO_KERNEL"),
      (suite(shows()), CHECK | {"is_shard": True}, 0, "NO_KERNEL_NEEDED"),
      (suite({"a": shows(1, "KeyError", no_verdict="crash"), "b": shows(1)}),
       {}, 2, "TROUBLE"),
      (suite(shows(1), trouble="killed"), {}, 2, "TROUBLE"),
      (script(1), {}, 0, "FITS"),
      (script(1, 200000), {}, 1, "WOULD_NOT_LAUNCH"),
      (script(200000, "ValueError"), {}, 1, "WOULD_NOT_LAUNCH"),
      (script(1, Kind.CHOICE), {}, 1, "GAP"),
      (script(1, Kind.NEEDS_A_GPU, "Skipped"), {}, 1, "GAP"),
      (script(), {}, 2, "NO_KERNEL"),
      (script(1, "KeyError"), {}, 2, "SCRIPT_FAILED"))
  def test_verdict(self, results, flags, status, cause):
    found = verdict.Verdict(results, settings(**flags))
    self.assertEqual((found.status, found.cause.name), (status, cause))

  @parameterized.parameters(
      (compared(compilers={"jax": "1"}), "TOO_SHALLOW"),
      (compared(*"tu", changed=[[], [ENTRY]], from_format=1),
       "PART_OF_FORMAT_1"),
      (compared("t", changed=[[]], from_format=1), "DIFFERENCE"),
      (compared(*"tu", changed=[[ENTRY]], from_format=1), "DIFFERENCE"),
      (compared(*"tu", changed=[[]], from_format=2), "DIFFERENCE"),
      (compared(new=[[ENTRY]]), "FITS"))
  def test_beside_a_baseline(self, run, cause):
    results, comparison = run
    self.assertEqual(
        verdict.Verdict(results, settings(), comparison).cause.name, cause)

  def test_update_tells_of_new_tests(self):
    results, comparison = compared(new=[[ENTRY]])
    found = verdict.Verdict(results, settings(update=True), comparison)
    self.assertEqual((found.status, len(found.differences)), (0, 1))

  def test_worst_gpu_decides(self):
    runs = [suite(shows(1)), suite(shows("KeyError")), suite(shows())]
    found = [verdict.Verdict(run, settings(**CHECK)) for run in runs]
    self.assertEqual([verdict.status(found[:end]) for end in (1, 2, 3)],
                     [0, 1, 1])
    self.assertEqual(verdict.status(found[::2]), 2)


if __name__ == "__main__":
  absltest.main()
