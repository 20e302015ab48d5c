"""Tests of a compiler that is missing, or will not load."""

import os
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import support

import jax_smem_util as jsu
from jax_smem_util._src.toolchain import plugins
from jax_smem_util._src.toolchain import rocm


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
      ("cuda", "0.8.0", "Install the [cuda] extra"),
      ("rocm", "0.10.1", "with one of those releases"),
      ("cuda", "0.12.1", "Install the [cuda] extra"),
      ("cuda", "0.12.2", "One for 0.12.2 is used too"),
      ("rocm", "0.12.1", "tested those of JAX 0.10.2 to 0.12.0"))
  def test_advice_names_only_what_exists(self, platform, version, said):
    with mock.patch("os.uname", return_value=mock.Mock(machine="x86_64")):
      self.assertIn(said, plugins.advice(platform, version))
    with mock.patch("os.uname", return_value=mock.Mock(machine="aarch64")):
      self.assertEqual("only for x86-64" in plugins.advice(platform, version),
                       platform == "rocm")
    with mock.patch("sys.platform", "darwin"):
      self.assertNotIn("nstall", plugins.advice(platform, version))

  def test_unsupported_jax(self):
    result = self.script(
        "import jax, jax_smem_util as jsu; del jax.sharding.AbstractDevice\n"
        "jsu.measure(print, device='L4')", status=1)
    self.assertIn("cannot measure with JAX", result.stderr.splitlines()[-1])

  def test_stand_ins(self):
    self.require_compiler("MI250")
    self.use_cache(self.folder / "cache")
    plugin = plugins.get(jsu.get_device("MI250")).path

    def path(**variables):
      with mock.patch.dict(
          os.environ, ROCM_PATH=str(self.folder / "rocm"), **variables):
        return rocm.library_path(plugin)

    for cc, said in (("no-such-cc", "needs a C compiler"),
                     ("false", "could not build"),
                     ("sh -c 'echo No space left on device >&2'", "Free some")):
      self.assertRaisesRegex(jsu.MissingCompilerError, said, path, CC=cc)
    self.assertEqual(path(), path(CC="no-such-cc"))  # They are built once.
    library = next(self.cache.glob("entries/rocm-*/libamdhip64*"))
    library.write_text("corrupt")
    self.assertEqual(path(LD_LIBRARY_PATH=path()).count("rocm-"), 1)
    self.assertStartsWith(library.read_bytes(), b"\x7fELF")
    self.write("rocm/lib/libamdhip64.so", "")  # ROCm is there, in part.
    self.assertRaisesRegex(jsu.MissingCompilerError, "is installed, but", path)

  @parameterized.parameters(
      ("0.10.2", None), ("0.11.0", r"\(found only xla_rocm7 0.10.2\)"))
  def test_plugin_must_be_of_jaxlibs_release(self, wanted, why_not):
    self.write("xla_rocm7/version.py", "__version__ = '0.10.2'")
    library = self.write("xla_rocm7/plugin.so", "")
    package = mock.Mock(__path__=[self.folder])
    with mock.patch.dict("sys.modules", jax_plugins=package):
      found = plugins._find.__wrapped__("rocm", wanted)
    if why_not:
      self.assertRegex(found, why_not)
    else:
      self.assertEqual(found.path, library)

  @parameterized.parameters((None, 1), ("sm_89", None))
  def test_device_that_is_not_known_has_none(self, arch, limit):
    self.assertIn("not a GPU of known architecture",
                  plugins.why_missing(jsu.Device("Z1", "cuda", arch, limit)))


if __name__ == "__main__":
  absltest.main()
