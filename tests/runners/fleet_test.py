"""Tests of how many processes `check` starts, and of its scouts."""

import contextlib
import os
import sys
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import shown
import support

from jax_smem_util._src.runners import fleet

# The run that counts waits, so that only a scout can come to the last test.
SCOUTED = """
import os, pathlib, time, pytest
from jax_smem_util._src.toolchain import cache

@pytest.mark.parametrize("number", range(50))
def test(number, pytestconfig):
  cache.store(f"key{number}", [])
  if pytestconfig.option.smem_scout:
    pathlib.Path(f"scouted{number}").touch()
    raise KeyError
  while number == 6 and not os.path.exists("scouted49"):
    time.sleep(0.05)
"""


@absltest.skipUnless(sys.platform == "linux", "it has no cgroups")
class FleetTest(support.TestCase):

  @parameterized.parameters(
      ({}, 64),
      ({"cpu.max": "max 100000", "memory.max": "max"}, 64),
      ({"cpu.max": "150000 100000"}, 2),
      ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, 64),
      ({"cpu/cpu.cfs_quota_us": "3000", "cpu/cpu.cfs_period_us": "1000"}, 3),
      ({"memory.max": str(13 * 2**30)}, 4),
      ({"memory/memory.limit_in_bytes": "1"}, 1))
  def test_default_jobs(self, files, jobs):
    for name, text in files.items():
      self.write(name, f"{text}\n")
    with (mock.patch.object(os, "sched_getaffinity", lambda _: range(64)),
          mock.patch.object(os, "sysconf", lambda _: 2**20)):
      self.assertEqual(fleet.default_jobs(self.folder), jobs)

  def test_scout_starts_from_the_end_and_its_results_do_not_count(self):
    file = self.write("many_test.py", SCOUTED)
    job = shown.settings()
    variables = self.environment(JAX_SMEM_CACHE_DIR=str(self.folder / "cache"))
    with (mock.patch.dict(os.environ, variables, clear=True),
          contextlib.chdir(self.folder)):
      [suite] = fleet.run([job], [file.name], at_once=2)
    self.assertLen(suite.tests, 51)
    self.assertFalse(any(each.failure for each in suite.tests.values()))


if __name__ == "__main__":
  absltest.main()
