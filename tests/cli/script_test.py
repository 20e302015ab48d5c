"""Tests of the jax-smem script, and of the entrance that variables are."""

import os
import sys
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.cli import check

# What pip writes for an entry point.
SCRIPT = f"""\
#!{sys.executable}
import sys
from jax_smem_util.__main__ import console_script
sys.exit(console_script())
"""
LAUNCH = """
import shown
from jax_smem_util._src.simulation import runs
runs.current().tracker.note_finding(shown.launch(2**20))
"""


class ScriptTest(support.TestCase):

  @parameterized.parameters("", "1")
  def test_imports_what_the_module_does(self, is_safe):
    script = self.write("bin/jax-smem", SCRIPT)
    file = self.write("a.py", "import sys; print(sys.path)")
    as_script, as_module = (
        self.python(*start, "run", file, PYTHONSAFEPATH=is_safe).stdout
        for start in ([script], ["-m", "jax_smem_util"]))
    self.assertEqual(as_script, as_module)

  def test_next_command_is_as_the_user_types_it(self):
    script = self.write("bin/jax-smem", SCRIPT)
    script.chmod(0o755)
    args = mock.Mock(device=None, device_count=None, jobs=None, baseline="b",
                     arguments=[], writable=None)
    for folder, start in (("bin", "jax-smem"), ("no", ".* -m jax_smem_util")):
      with (mock.patch.object(sys, "argv", [str(script)]),
            mock.patch.dict(os.environ, PATH=str(self.folder / folder))):
        self.assertRegex(check._update_command(args),
                         f"^{start} check --baseline b --update$")

  @parameterized.parameters(
      ("import jax_smem_util", 0, "^$"), (LAUNCH, 1, "WOULD NOT LAUNCH"),
      (LAUNCH + "import os\nif os.fork(): os.wait()", 1,
       "^(?!(.|\\n)*WOULD(.|\\n)*WOULD)"))
  def test_variable_gives_one_verdict(self, text, status, said):
    self.assertRegex(
        self.script(text, JAX_SMEM_DEVICE="L4", status=status).stderr, said)

  def test_record_is_the_same_file_in_any_folder(self):
    out = self.script("import jax_smem_util, os\n"
                      "print(os.environ['JAX_SMEM_REPORT'])",
                      JAX_SMEM_REPORT="record").stdout
    self.assertEqual(out, f"{self.folder / 'record'}\n")


if __name__ == "__main__":
  absltest.main()
