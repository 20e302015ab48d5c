"""Tests of a compiler that is missing, or will not load."""

import functools
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import support

import jax_smem_util as jsu
from jax_smem_util._src.toolchain import plugins


class MissingCompilerTest(support.TestCase):

  @parameterized.parameters(("L4", "[cuda]"), ("MI250", "[rocm]"))
  def test_names_the_extra(self, device, extra):
    self.require_triton()
    result = self.script(
        support.MEASURE.format(device), status=1,
        PYTHONPATH=self.hide_compilers())
    self.assertIn(extra, result.stderr.splitlines()[-1])

  def test_versions_that_crash_or_differ_are_refused(self):
    def find(platform):
      plugins.get(jsu.get_device({"cuda": "L4", "rocm": "MI250"}[platform]))

    with mock.patch("jaxlib.version.__version__", "0.9.1"):
      with self.assertRaisesRegex(jsu.MissingCompilerError, "0.10.2 or later"):
        find("rocm")
    with mock.patch("jaxlib.version.__version__", "0.9.2"):
      with self.assertRaisesRegex(jsu.MissingCompilerError, "another release"):
        find("cuda")
    with mock.patch("jaxlib.version.__version__", "9.9.9"):
      with self.assertRaisesRegex(jsu.MissingCompilerError, "jaxlib 9.9.9"):
        find("cuda")
      with self.assertRaisesRegex(jsu.MissingCompilerError, "0.10.2 to 0.12.0"):
        find("rocm")

  @parameterized.parameters(
      ("cuda", "0.12.1", "Install the [cuda] extra"),
      ("cuda", "0.12.2", "One for 0.12.2 is used too"),
      ("rocm", "0.12.1", "tested those of JAX 0.10.2 to 0.12.0"))
  def test_advice_names_only_what_exists(self, platform, version, said):
    with mock.patch("os.uname", return_value=mock.Mock(machine="x86_64")):
      self.assertIn(said, plugins.advice(platform, version))
    with mock.patch("sys.platform", "darwin"):
      self.assertNotIn("nstall", plugins.advice(platform, version))

  def test_unsupported_jax(self):
    result = self.script(
        "import jax, jax_smem_util as jsu; del jax.sharding.AbstractDevice\n"
        "jsu.measure(print, device='L4')", status=1)
    self.assertIn("cannot measure with JAX", result.stderr.splitlines()[-1])

  def test_stand_ins(self):
    self.require_compiler("MI250")
    cache = self.folder / "cache"
    run = functools.partial(
        self.script, support.MEASURE.format("MI250"),
        JAX_SMEM_CACHE_DIR=str(cache), ROCM_PATH=str(self.folder / "rocm"))
    forget = lambda: [entry.unlink() for entry in cache.glob("kernels/*")]
    self.assertIn("needs a C compiler", run(status=1, CC="no-such-cc").stderr)
    run()
    forget()
    self.assertEqual(run(CC="no-such-cc").stdout, "65536\n")  # Built once.
    forget()
    next(cache.glob("rocm-*/libamdhip64*")).write_text("corrupt")
    self.assertEqual(run().stdout, "65536\n")
    forget()
    self.write("rocm/lib/libamdhip64.so", "")  # ROCm is there, in part.
    self.assertIn("ROCm is installed, but", run(status=1).stderr)


if __name__ == "__main__":
  absltest.main()
