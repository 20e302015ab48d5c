"""Tests of which child processes are gaps."""

import os
import subprocess
import sys

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.simulation import children
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import trackers


def spawn(words):
  os.waitpid(os.posix_spawnp(words[0], words, os.environ), 0)


class ChildrenTest(support.TestCase):

  @parameterized.parameters(
      ("true", None), ("true pythonic", None),
      ("true python3.12", "python3.12"),
      ("true 'a/b.sh'", "b.sh"), ("{tool}", "tool"))
  def test_command(self, command, name):
    tool = self.write("tool", f"#!{sys.executable} -S")
    tool.chmod(0o755)
    command = command.format(tool=tool)
    for start, how in ((subprocess.run, command.split()),
                       (spawn, command.split()),
                       (lambda words: os.system(words), command)):
      with children.patches, runs.current().tracking(
          trackers.Tracker()) as tracker:
        start(how)
      self.assertEqual(
          [gap.detail for gap in tracker.result.gaps], [name] if name else [])


if __name__ == "__main__":
  absltest.main()
