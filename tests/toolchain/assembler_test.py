"""Tests of how ptxas is found and heard, with a script in its place."""

import os
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import support

import jax_smem_util as jsu
from jax_smem_util._src.core import refusals
from jax_smem_util._src.jax_bridge import internals
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import xla

PTXAS = """#!/bin/sh
case $1 in
  --version) echo "release 13.1, V13.1.80";;
  --help) echo "'sm_89','sm_90a'";;
  kernel) echo "current version is '9.1'" >&2;;
  *) . ./kernel;;
esac
"""


class AssemblerTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.write("bin/ptxas", PTXAS).chmod(0o755)
    self.enter_context(mock.patch.dict(
        os.environ, XLA_FLAGS=f"--xla_gpu_cuda_data_dir={self.folder}"))
    self.ptxas = assembler.find()

  def test_jax_has_the_last_word_on_the_version_of_ptx(self):
    self.use_cache(self.folder)
    with mock.patch.object(internals, "PRINT_PTX_VERSION", "print(90)"):
      self.assertEqual(self.ptxas.ptx_version, 90)

  @mock.patch.object(internals, "PRINT_PTX_VERSION", "exit(1)")
  def test_what_it_says_of_itself(self):
    self.use_cache(self.folder)
    self.assertEqual((self.ptxas.version, self.ptxas.ptx_version),
                     ("13.1.80", 91))
    self.assertEqual(
        [assembler.why_unusable(jsu.get_device(name))
         for name in ("H100", "MI250", "B200")],
        [None, None, "ptxas 13.1.80 does not know sm_100"])

  def test_only_a_whole_toolkit_is_a_root(self):
    self.assertEqual(list(self.ptxas.variables()), ["PATH"])
    (self.folder / "nvvm").mkdir()
    self.assertStartsWith(self.ptxas.variables()["XLA_FLAGS"], "--xla_gpu_cuda")

  @parameterized.parameters(
      ("echo fine >&2", ("", "fine\n")),
      ("exit 3", ("ptxas exited with 3", "")),
      ("printf 'ptxas info\\nbad' >&2; exit 1", ("bad", "")))
  def test_verdict(self, script, expected):
    self.assertEqual(self.ptxas.assemble(script, "sm_89", 60), expected)

  @parameterized.parameters(
      ("kill -9 $$", 60, "crashed"), ("exec sleep 60", 0.01, "stopped"))
  def test_no_verdict(self, script, seconds, said):
    with self.assertRaisesRegex(refusals.NoVerdictError, said):
      self.ptxas.assemble(script, "sm_89", seconds)

  @parameterized.parameters(
      ("failed:\nptxas a.ptx, line 3; error   : x\nptxas fatal : y\n.reg a",
       "ptxas: x"),
      ("\n".join("12345678"), "\n".join("12345678")),
      ("\n".join("123456789"), "1\n2\n3\n4\n...\n6\n7\n8\n9"))
  def test_tidy(self, complaint, expected):
    self.assertEqual(assembler.tidy(complaint), expected)

  @parameterized.parameters("0", "inf", "soon")
  def test_bad_time_limit(self, word):
    with mock.patch.dict(os.environ, JAX_SMEM_COMPILE_TIMEOUT=word):
      self.assertRaisesRegex(ValueError, "seconds above 0", xla.timeout)


if __name__ == "__main__":
  absltest.main()
