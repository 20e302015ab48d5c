"""Tests of what a baseline holds of each test."""

from absl.testing import absltest
from absl.testing import parameterized
from shown import L4
from shown import Kind
from shown import ends_at
from shown import launch
from shown import shows

from jax_smem_util._src.gate import entries
from jax_smem_util._src.results import results

Entry = entries.Entry
SHRUNK, SKIPPED = results.Fallback


class EntriesTest(parameterized.TestCase):

  @parameterized.parameters(
      (shows(launch(1, spilled_bytes=257, lost=("a", "b"))),
       Entry(on="f16[8]", bytes=1, spills=True, lost=2)),
      (ends_at(200000), Entry(fails="an overflow")),
      (ends_at(launch(1, cause="grid")), Entry(fails="a refusal")),
      (shows("KeyError", fallback=SHRUNK), Entry(fails="KeyError")),
      (shows(fallback=SHRUNK, shrink="a to b"), Entry(shrunk="a to b")),
      (shows(fallback=SHRUNK), Entry(shrunk="some examples are left out")),
      (shows(fallback=SKIPPED), Entry(skipped="for shared memory")),
      (shows(Kind.CHILD_PROCESS), Entry(gap="a child process")))
  def test_last_line(self, result, entry):
    self.assertEqual(entries.of_result(result, L4.kind)[-1], entry)

  def test_kernel_has_no_line_number(self):
    [entry] = entries.of_result(shows(1), L4.kind)
    self.assertEqual(entry.kernel, "k (lib.py)")


if __name__ == "__main__":
  absltest.main()
