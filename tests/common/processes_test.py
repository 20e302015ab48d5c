"""Tests of child processes, and of Landlock, which needs one."""

import os
import subprocess
import sys

from absl.testing import absltest
import support

from jax_smem_util._src.common import processes

ECHO = """
import subprocess, sys
from multiprocessing import connection
pipe = connection.Connection(int(sys.argv[1]))
pipe.send((pipe.recv(), subprocess.Popen(["sleep", "60"]).pid))
pipe.recv()
"""


class ProcessesTest(support.TestCase):

  def test_child_talks_and_ends_with_all_that_it_started(self):
    child = processes.Child([sys.executable, "-c", ECHO], talks=True)
    child.connection.send("word")
    word, grandchild = child.connection.recv()
    self.assertEqual((word, child.is_running), ("word", True))
    child.stop()
    child.stop()
    self.assertFalse(child.is_running)
    self.assert_process_ends(grandchild)

  def test_child_that_does_not_talk_gets_no_argument(self):
    child = processes.Child(["echo", "alone"], stdout=subprocess.PIPE)
    with child.process.stdout as out:
      self.assertEqual(out.read(), b"alone\n")
    child.stop()

  def test_standard_error_is_held_back_and_passed_on(self):
    result = self.script("""
        import os
        from jax_smem_util._src.common import processes
        with processes.holding_back_stderr() as printed:
          os.write(2, b"from C")
          print(printed())
        os.write(2, b", and later")
        """)
    self.assertEqual(
        (result.stdout, result.stderr), ("from C\n", "from C, and later"))

  def test_landlock(self):
    for name in ("free/a", "free/in/b", "one", "kept"):
      self.write(name, "text")
    result = self.script("""
        import os
        from jax_smem_util._src.common import landlock
        print(landlock.restrict(["free", "one", "missing"]))
        for change in (
            lambda: open("one", "w"), lambda: os.rename("free/a", "free/in/a"),
            lambda: open("kept", "a"), lambda: os.remove("kept"),
            lambda: os.truncate("kept", 0), lambda: os.mkdir("new")):
          try:
            change()
          except PermissionError:
            print("refused")
        """)
    if result.stdout.startswith("False"):
      self.assertTrue(os.path.exists(self.folder / "new"))
      self.skipTest("this system has no Landlock")
    self.assertEqual(result.stdout.split(), ["True", *["refused"] * 4])
    self.assertEqual((self.folder / "kept").read_text(), "text")


if __name__ == "__main__":
  absltest.main()
