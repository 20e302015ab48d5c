"""Tests of paths that hold on any machine, and of rewriting a file."""

import pathlib
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.results import paths


class PathsTest(support.TestCase):

  @parameterized.parameters(
      ("", ""), ("a/b.py:1", "a/b.py:1"), ("/work-x/a/b.py:1", "a/b.py:1"),
      ("/v/site-packages/p/b.py:1", "p/b.py:1"), ("/other/a/b.py", "b.py"),
      ("/x.runfiles/repo/a/b.py", "a/b.py"))
  def test_portable(self, source, expected):
    with mock.patch.object(paths, "START", pathlib.Path("/work-x")):
      self.assertEqual(paths.portable.__wrapped__(source), expected)

  def test_root_is_no_place_to_count_from(self):
    with mock.patch.object(paths, "START", pathlib.Path("/")):
      self.assertEqual(paths.portable.__wrapped__("/home/me/b.py"), "b.py")

  @parameterized.parameters(("top", "top/sub/a.py"), ("t.runfiles", "sub/a.py"))
  def test_within_package(self, top, expected):
    self.write(f"{top}/__init__.py", "")
    file = self.write(f"{top}/sub/__init__.py", "").with_name("a.py")
    self.assertEqual(paths.within_package(str(file)), expected)

  def test_replace_keeps_the_mode_and_refuses_a_folder(self):
    file = self.folder / "file"
    paths.replace(file, "old")
    file.chmod(0o600)
    paths.replace(file, "new")
    self.assertEqual((file.read_text(), file.stat().st_mode & 0o777),
                     ("new", 0o600))
    self.assertRaisesRegex(OSError, "regular", paths.replace, self.folder, "")


if __name__ == "__main__":
  absltest.main()
