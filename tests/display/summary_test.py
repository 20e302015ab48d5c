"""Tests of the lines that sum up one run."""

from absl.testing import absltest
from absl.testing import parameterized
from shown import Kind
from shown import launch
from shown import settings
from shown import shows
from shown import suite

from jax_smem_util._src.display import buffers
from jax_smem_util._src.display import sections
from jax_smem_util._src.display import summary
from jax_smem_util._src.gate import verdict
from jax_smem_util._src.results import results

TILE = results.Buffer("tile", "int8[8]", 8)


def small(size, **fields):
  return launch(size, source="", limit=4, device_limit=4,
                buffers=(TILE,), **fields)


def lines_of(*tests, **flags):
  return summary.of_run(
      verdict.Verdict(suite(dict(zip("abc", tests))), settings(**flags)))


class SummaryTest(parameterized.TestCase):

  def test_lines(self):
    refused = small(None, cause="grid", why="too wide")
    slow = small(1, device="H100", spilled_bytes=300, lost=("x",),
                 configurations=2)
    lines = lines_of(shows(small(12), small(1), slow),
                     shows(small(8), refused, "KeyError"))
    self.assertEqual([line[:72] for line in lines], [
        "Ran as NVIDIA L4: 5 kernels checked, 2 overflows (1 handled), 1 other"
        " re",
        "NVIDIA L4: 2 tests ran, 2 reached a kernel, 0 skipped.",
        "Overflows:",
        "  8 of 4 B (200%): k in b; operands f16[8]",
        "    8 B  tile: int8[8]",
        "  12 of 4 B (300%): k in a [handled]; operands f16[8]",
        "Refused:", "  NVIDIA L4 cannot run the kernel k: too wide (in b)",
        "Closest to the limit:",
        "  1 of 4 B (25%): k in a", "  1 of 4 B (25%) on H100: k in a",
        "Heavy spills, which are likely to be slow:",
        "  300 B a thread: k in a",
        "Configurations that the autotuner loses:",
        "  On H100, k loses 1 of its 2 configurations to shared memory: x."])

  def test_handled_overflow(self):
    self.assertRegex(lines_of(shows(small(8)), check_only=True)[0],
                     "^Checked as .* 1 handled overflow.$")

  def test_long_list_is_cut(self):
    notes = list("abcdefg")
    self.assertEqual(lines_of(shows(guesses=notes))[-2:],
                     ["  e", "  and 2 more"])

  def test_gap_names_its_test_and_its_line(self):
    self.assertIn("  a: a child process at a.py:1",
                  lines_of(shows(1, Kind.CHILD_PROCESS)))

  def test_no_verdict_names_its_cause_once(self):
    crashed = shows(no_verdict="it crashed\nbadly")
    self.assertEqual(lines_of(crashed, crashed)[-3:],
                     ["No verdict:", "  a and 1 more: it crashed", "  badly"])

  def test_failure_outside_any_test_is_shown(self):
    failed = shows(failure=results.Failure("OSError", "no"))
    lines = summary.of_run(verdict.Verdict(
        suite({results.OUTSIDE: failed, "t": shows(1)}), settings()))
    self.assertEqual(lines[-2:], ["Failing outside any test:", "  OSError: no"])

  def test_counts_add_up(self):
    ran, twin = suite(shows(1)), suite(shows(1))
    twin.device = "H100"
    skipped = suite({"t": shows(skipped="later"), results.OUTSIDE: shows()})
    self.assertEqual(sections.coverage([skipped, ran, twin]), [
        "NVIDIA L4: 0 tests ran, 0 reached a kernel, 1 skipped.",
        "  1 skipped: later",
        "NVIDIA L4, H100: 1 test ran, 1 reached a kernel, 0 skipped."])

  @parameterized.parameters(
      (None, "KeyError: x"), (small(8), "k needs 8 of 4 B; operands f16[8]"),
      (small(1, cause="grid", why="wide"),
       "cannot run the kernel k: wide"))
  def test_failure(self, finding, words):
    self.assertEqual(
        sections.failure(results.Failure("KeyError", "x", finding)), words)

  def test_buffers_add_up_however_many(self):
    many = [results.Buffer(f"b{i}", "int8[1]", 2**i, i // 8) for i in range(9)]
    lines = buffers.lines(many, 1000)
    self.assertEqual(lines[0], "256 B  b8: int8[1], 1 stage of a pipeline")
    self.assertIn("3 smaller buffers", lines[-2])
    self.assertEqual(sum(int(line.split()[0]) for line in lines), 1000)
    self.assertEmpty(buffers.lines([], 1000))
    self.assertEmpty(buffers.of_overflow(small(4)))

  @parameterized.parameters(
      ([shows(1)], {}, "PASSED on A."),
      ([shows(1), shows(launch(1, unassembled="why"))], {},
       "PASSED on A, B, bytes only."),
      ([shows(1, Kind.CHOICE)] * 2, {"allow_gaps": True},
       "PASSED on A, B, with 1 gap accepted."),
      ([shows(1), shows(launch(1, unassembled="why"), Kind.CHOICE)], {},
       "FAILED on B."),
      ([shows()], {}, "NO KERNEL WAS CHECKED, so this run says nothing of A."),
      ([shows("KeyError"), shows()], {"check_only": True},
       "FAILED on A. No verdict on B."),
      ([shows(1), shows()], {"check_only": True},
       "NO VERDICT on B: no kernel was checked."),
      ([shows(1, fallback=results.Fallback.SKIPPED)], {},
       "PASSED on A, with 1 skip for shared memory."),
      ([shows(no_verdict="crash")], {}, "NO VERDICT on A."))
  def test_last_line(self, by_gpu, flags, line):
    self.assertEqual(line, summary.last_line([
        verdict.Verdict(results.Suite(gpu, {"t": it}), settings(**flags))
        for gpu, it in zip("AB", by_gpu)]))

  @parameterized.parameters(
      (shows(1), "FITS NVIDIA L4: the 1 kernel that a.py reached."),
      (shows(1, small(8)), "WOULD NOT LAUNCH on NVIDIA L4: k."),
      (shows(1, "KeyError"), "NO VERDICT on NVIDIA L4: the script failed."))
  def test_last_line_of_a_script(self, result, line):
    found = verdict.Verdict(suite(result, script="a.py"), settings())
    self.assertEqual(summary.last_line([found]), line)

  @parameterized.parameters(
      ({}, 7, True), ({"strict": True}, 7, False),
      ({"allow_gaps": True}, 5, False))
  def test_gaps_that_fail_are_all_listed(self, flags, count, has_ways_on):
    gaps = [results.Gap(Kind.CHOICE, str(i), "why") for i in range(7)]
    lines = lines_of(shows(1, gaps=gaps), **flags)
    self.assertEqual(sum(line.endswith("(why)") for line in lines), count)
    self.assertEqual(sections.WAYS_PAST_A_GAP in lines, has_ways_on)


if __name__ == "__main__":
  absltest.main()
