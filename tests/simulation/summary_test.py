"""Tests of what ends a run: its lines, and whether it fails."""

import dataclasses

from absl.testing import absltest
from absl.testing import parameterized
import support

import jax_smem_util as jsu
from jax_smem_util._src.records import caveats
from jax_smem_util._src.records import parts
from jax_smem_util._src.records import results
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import summary
from jax_smem_util._src.simulation import usages

L4 = jsu.get_device("L4")
FITS = results.Finding(L4.kind, "k", "", 1, 4, 4, operands="f16[8]")
OVER = dataclasses.replace(FITS, bytes=8, cause=results.SHARED_MEMORY,
                           buffers=(parts.Buffer("tile", "int8[8]", 8),))


def shows(*findings, **fields):
  return results.Result(findings=list(findings), **fields)


def like(finding=FITS, **fields):
  return dataclasses.replace(finding, **fields)


def finish(*tests, is_shard=False, is_complete=True, **flags):
  run = runs.Run(tests=dict(zip("abc", tests)), **flags)
  return summary.finish(
      run, L4, is_shard=is_shard, is_complete=is_complete)


class SummaryTest(support.TestCase):

  @parameterized.parameters(
      (shows(FITS), {"strict": True}, False),
      (shows(FITS, not_run="cuDNN"), {"check_only": True}, False),
      (shows(FITS, not_run="cuDNN"), {"strict": True}, True),
      (shows(FITS, guesses=["cores"], not_run="cuDNN"), {"strict": True}, True),
      (shows(), {}, False), (shows(), {"check_only": True}, True),
      (shows(), {"strict": True}, True),
      (shows(), {"strict": True, "is_shard": True}, False),
      (shows(FITS, missing_plugin="none"), {}, False),
      (shows(FITS, missing_plugin="none", no_verdict="none"), {}, True))
  def test_whether_it_fails(self, result, options, fails):
    ending = finish(result, **options)
    self.assertEqual(ending.fails_the_run, fails)
    is_loud = any(line.startswith("WARNING") for line in ending.lines)
    self.assertEqual(is_loud, fails or not result.findings)

  def test_lines(self):
    refused = like(bytes=None, cause="grid", reason="too wide")
    slow = like(device="H100", spilled_bytes=300, lost=("x",), configurations=2)
    lines = finish(shows(like(OVER, bytes=12), FITS, slow),
                   shows(OVER, refused, failure="it")).lines
    self.assertEqual([line[:72] for line in lines], [
        "Ran as NVIDIA L4: 5 kernels checked, 2 overflows (1 handled), 1 other"
        " re",
        "NVIDIA L4: 2 tests ran, 2 reached a kernel, 0 skipped.",
        "Overflows:",
        "  8 of 4 B (200%): k in b; operands f16[8]",
        "    8 B  tile: int8[8]",
        "  12 of 4 B (300%): k in a [handled]; operands f16[8]",
        f"  {caveats.SEE_FIT}"[:72],
        "Refused:", "  too wide (in b)",
        "Closest to the limit:",
        "  1 of 4 B (25%): k in a", "  1 of 4 B (25%) on H100: k in a",
        "Heavy spills, which are likely to be slow:",
        "  300 B a thread: k in a",
        "Configurations that the autotuner loses:",
        "  On H100, k loses 1 of its 2 configurations to shared memory: x."])

  def test_handled_overflow_needs_no_advice(self):
    lines = finish(shows(OVER), check_only=True).lines
    self.assertRegex(lines[0], "^Checked as .* 1 handled overflow.$")
    self.assertNotIn("sizes that fit", "".join(lines))

  @parameterized.parameters(
      (5, False, "  a: 4"), (7, False, "  and 2 more"), (7, True, "  a: 6"))
  def test_only_a_strict_run_lists_every_gap(self, count, strict, last):
    result = shows(FITS, unchecked=list(map(str, range(count))))
    self.assertEqual(finish(result, strict=strict).lines[-1 - strict], last)

  @parameterized.parameters(True, False)
  def test_only_a_complete_run_gives_results(self, is_complete):
    file = self.folder / "results"
    finish(shows(FITS), results_file=file, is_complete=is_complete)
    self.assertEqual(file.exists(), is_complete)
    if is_complete:
      self.assertIn("jaxlib", results.Suite.read(file).compilers)

  @parameterized.parameters(
      (shows(FITS), 0, "FITS .*reached. Device memory was not"),
      (shows(like(unassembled="why")), 0, "FITS .*Instructions and device"),
      (shows(FITS, OVER), 1, "WOULD NOT LAUNCH on NVIDIA L4: k"),
      (shows(FITS), 1, "NO VERDICT .*a.py failed"),
      (shows(), 0, "NO VERDICT .*no kernel"),
      (shows(FITS, unchecked=["it"]), 0, "NO VERDICT .*something else"))
  def test_script(self, result, status, verdict):
    run = runs.Run(outside=usages.Usage(result, has_read=not status))
    *warnings, last = summary.of_script(run, L4, "a.py", status)
    self.assertRegex(last, f"^{verdict}")
    self.assertEqual(bool(warnings), not status)


if __name__ == "__main__":
  absltest.main()
