"""Tests of the exit status and the last line of every kind of run."""

from absl.testing import absltest
from absl.testing import parameterized
from shown import Kind
from shown import ends_at
from shown import launch
from shown import settings
from shown import shows
from shown import suite

from jax_smem_util._src.display import summary
from jax_smem_util._src.gate import verdict

BYTES_ONLY = launch(1, unassembled="no ptxas")
CHECK, STRICT = {"check_only": True}, {"strict": True}
ALLOW = {"allow_gaps": True}


def script(*things, **fields):
  return suite(shows(*things, **fields), script="a.py")


class VerdictTest(parameterized.TestCase):

  @parameterized.parameters(
      (suite(shows(1)), STRICT, 0, "PASSED on NVIDIA L4.$"),
      (suite(shows(200000)), {}, 0, "PASSED"),
      (suite(shows(1, guesses=["cores"])), STRICT, 0, "PASSED"),
      (suite(ends_at(200000)), {}, 1, "FAILED on NVIDIA L4.$"),
      (suite(shows("KeyError")), CHECK, 1, "FAILED"),
      (suite(shows(1, Kind.CALLBACK)), {}, 1, "FAILED"),
      (suite(shows(Kind.CALLBACK)), CHECK, 1, "FAILED"),
      (suite(shows(1, Kind.READ)), ALLOW, 0, "PASSED.*with 1 gap accepted"),
      (suite(shows(1, Kind.READ, "KeyError")), ALLOW, 1, "FAILED"),
      (suite(shows(1, Kind.READ)), STRICT | ALLOW, 1, "FAILED"),
      (suite(shows(BYTES_ONLY)), CHECK, 0, "PASSED on NVIDIA L4, bytes only"),
      (suite(shows(BYTES_ONLY)), STRICT, 1, "FAILED"),
      (suite(shows()), {}, 0, "NO KERNEL WAS CHECKED"),
      (suite(shows()), CHECK, 2, "NO VERDICT .*no kernel"),
      (suite(shows()), STRICT, 2, "NO VERDICT .*no kernel"),
      (suite(shows()), CHECK | {"is_shard": True}, 0, "NO KERNEL WAS"),
      (suite(shows(1, "KeyError", no_verdict="crash")), {}, 2, "NO VERDICT"),
      (suite(shows(1), trouble="killed"), {}, 2, "NO VERDICT on NVIDIA L4.$"),
      (script(1), {}, 0, "FITS NVIDIA L4: the 1 kernel that a.py reached"),
      (script(1, 200000), {}, 1, "WOULD NOT LAUNCH on NVIDIA L4: k"),
      (script(200000, "ValueError"), {}, 1, "WOULD NOT LAUNCH"),
      (script(1, Kind.READ), {}, 1, "FAILED"),
      (script(1, Kind.NEEDS_A_GPU, "Skipped"), {}, 1, "FAILED"),
      (script(), {}, 2, "NO VERDICT .*no kernel"),
      (script(1, "KeyError"), {}, 2, "NO VERDICT .*the script failed"))
  def test_verdict(self, results, flags, status, line):
    found = verdict.Verdict(results, settings(**flags))
    self.assertEqual(found.status, status)
    self.assertRegex(summary.last_line([found]), f"^{line}")

  def test_worst_gpu_decides(self):
    runs = [suite(shows(1)), suite(shows("KeyError")), suite(shows())]
    for run, device in zip(runs, "ABC"):
      run.device = device
    found = [verdict.Verdict(run, settings(**CHECK)) for run in runs]
    self.assertEqual(verdict.status(found[:2]), 1)
    self.assertEqual(summary.last_line(found[:2]), "FAILED on B.")
    self.assertStartsWith(summary.last_line(found), "NO VERDICT on C:")


if __name__ == "__main__":
  absltest.main()
