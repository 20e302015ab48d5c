"""Tests that a check leaves the user's files as they were."""

import re
import sqlite3

from absl.testing import absltest
from absl.testing import parameterized
import support

# Each test's name starts with how it must end.
SUITE = """
import ctypes, os, pathlib, shutil, sqlite3, subprocess, sys, tempfile
import numpy as np, pytest

KEPT = pathlib.Path("kept.txt")

@pytest.fixture
def swapped():
  before = KEPT.read_text()
  KEPT.write_text("for the test")
  yield
  KEPT.write_text(before)

def test_refused_in_a_fixture(swapped): pass
def test_refused_open(): KEPT.open("w")
def test_refused_map(): np.memmap(KEPT, mode="r+")
def test_refused_remove(): KEPT.unlink()
def test_refused_truncate(): os.truncate(KEPT, 0)
def test_refused_mode(): KEPT.chmod(0o600)
def test_refused_attribute(): sys.audit("os.setxattr", KEPT, "user.a", b"", 0)
def test_refused_move(tmp_path): shutil.move(KEPT, tmp_path)
def test_refused_hard_link(tmp_path): os.link(KEPT, tmp_path / "a")
def test_refused_replace(tmp_path):
  (tmp_path / "a").touch()
  os.replace(tmp_path / "a", KEPT)
def test_refused_through_a_link(tmp_path):
  (tmp_path / "a").symlink_to(KEPT.absolute())
  (tmp_path / "a").write_text("")
def test_refused_by_a_descriptor(tmp_path, monkeypatch):
  folder = os.open(".", os.O_RDONLY)
  monkeypatch.chdir(tmp_path)
  os.remove("kept.txt", dir_fd=folder)
def test_refused_though_caught():
  try: KEPT.write_text("")
  except OSError: pytest.skip("read-only")
@pytest.mark.xfail
def test_refused_though_expected(): KEPT.write_text("")
def test_failed_folder(): os.mkdir("new")
def test_failed_database():
  sqlite3.connect("kept.db").executescript("insert into t values (1)")

def test_passed_reading():
  assert KEPT.read_text() == "mine"
  os.makedirs(".", exist_ok=True)
  pathlib.Path("absent").unlink(missing_ok=True)
  import late_module
def test_passed_cache_of_a_package():
  names = {"__name__": "package"}
  exec(compile("try: open('cache', 'w')\\nexcept OSError: pass",
               "/lib/site-packages/package.py", "exec"), names)
def test_passed_databases():
  sqlite3.connect(":memory:").execute("create table t (x)").connection.close()
  with sqlite3.connect("file:kept.db?mode=ro", uri=True) as database:
    assert database.execute("select * from t").fetchall() == []
  database.close()
def test_passed_temporary(tmp_path, cache):
  (tmp_path / "a").mkdir()
  (tmp_path / "a/link").symlink_to(KEPT.absolute())
  (tmp_path / "a").rename(tmp_path / "b")
  shutil.rmtree(tmp_path / "b")
  with tempfile.TemporaryDirectory() as folder: np.save(f"{folder}/a", 1)
  cache.set("key", 1)
  for name in (os.devnull, "/dev/stdout"): open(name, "a").close()
def test_passed_writable():
  pathlib.Path("out/a").write_text("")
  pathlib.Path("out/a").unlink()
  pathlib.Path("log.txt").write_text("")
"""
BEYOND_PYTHON = """
def test_refused_c():
  libc = ctypes.CDLL(None, use_errno=True)
  if libc.open(b"kept.txt", os.O_WRONLY | os.O_TRUNC) < 0:
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), KEPT)
def test_refused_child():
  subprocess.run("echo > kept.txt", shell=True, check=True)
"""
NO_LANDLOCK = """
from jax_smem_util._src.common import landlock
landlock.restrict = lambda writable: False
"""
HAS_LANDLOCK = """
from jax_smem_util._src.common import landlock
print(landlock.restrict([]))
"""
# It tells the run of a kernel as JAX would, for speed.
LAUNCH = """
import shown
from jax_smem_util._src.simulation import runs
def test(tmp_path):
  runs.current().tracker.note_finding(shown.launch(1))
  assert not list(tmp_path.parent.glob("taken"))
  (tmp_path.parent / "taken").touch()
"""
REPORTS = """
import pytest
def pytest_configure(): open("report", "w")
def pytest_runtest_logreport(): open("report", "a")
@pytest.hookimpl(wrapper=True)
def pytest_runtestloop():
  yield
  open("report", "w")
"""


class SandboxTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.write("kept.txt", "mine")

  def files(self):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mode)
            for path in self.folder.rglob("*")}

  @parameterized.parameters(True, False)
  def test_what_is_refused(self, has_landlock):
    if has_landlock and self.python("-Bc", HAS_LANDLOCK).stdout != "True\n":
      self.skipTest("this kernel has no Landlock")
    suite = SUITE + BEYOND_PYTHON * has_landlock
    self.write("a_test.py", suite)
    self.write("no_landlock.py", "" if has_landlock else NO_LANDLOCK)
    for name in ("late_module.py", "log.txt", "out/b"):
      self.write(name, "")
    sqlite3.connect(self.folder / "kept.db").execute(
        "create table t (x)").connection.close()
    before = self.files()
    out = self.python(
        "-Bm", "pytest", "-p", "no_landlock", "--smem-device=L4", "-vv", "-rA",
        "-p", "jax_smem_util.pytest_plugin", "--smem-writable=out",
        "--smem-writable=log.txt", "--show-capture=all", status=1).stdout
    self.assertEqual(self.files(), before)
    reports = dict(re.findall(r"(?ms)^_+ [\w ]*?(test_\w+) _+$(.*?)(?=^__|^==)",
                              out))
    for name in re.findall(r"def (test_\w+)", suite):
      self.assertEqual(
          f"\nPASSED a_test.py::{name}\n" in out, "passed" in name, name)
      if "passed" not in name:
        self.assertIn("--writable", reports[name], name)
      if "refused" in name:
        self.assertRegex(reports[name], r"(?m)^(E |\[Errno).*kept\.txt", name)

  def test_check_writes_no_report_and_gpus_share_no_folder(self):
    self.write("a_test.py", LAUNCH)
    self.write("conftest.py", REPORTS)
    before = self.files()
    out = self.python(
        "-m", "jax_smem_util", "check", "--device=L4", "--device=H100", "--",
        "--junitxml=a.xml", "--log-file=a.log", "--basetemp=base").stdout
    self.assertIn("The hook pytest_configure of conftest was stopped", out)
    self.assertEqual(self.files(), before)

  def test_report_after_the_last_test_leaves_the_summary_whole(self):
    self.write("a_test.py", LAUNCH)
    self.write("conftest.py", REPORTS)
    out = self.pytest("--smem-device=L4").stdout
    self.assertNotIn("INTERNALERROR", out)
    self.assertIn("The hook pytest_runtestloop of a plugin was stopped", out)

  def test_flags_keep_pytests_files(self):
    self.write("a_test.py", LAUNCH + "def test_last(): assert 0")
    self.pytest(status=1)
    out = self.pytest("--smem-device=L4", "--last-failed", "--basetemp=base",
                      "--junitxml=new/a.xml", "a_test.py", status=1).stdout
    self.assertIn("1 failed, 1 deselected", out)
    self.assertIn("test_last", (self.folder / "new/a.xml").read_text())

  @parameterized.parameters("--cache-clear", "--last-failed")
  def test_plugin_uses_pytests_cache_from_the_start(self, flag):
    self.write("a_test.py", LAUNCH)
    self.write(".pytest_cache/v/seed", "1")
    self.write("conftest.py",  # As pytest-randomly does.
               "def pytest_configure(config): config.cache.set('seed', 2)")
    before = self.files()
    self.python("-Bm", "pytest", "-Werror", "--smem-device=L4", flag)
    self.assertEqual(self.files(), before)

  @parameterized.parameters(([], 2, "mine"), (["--writable=kept.txt"], 0, ""))
  def test_script(self, flags, status, text):
    self.write("a.py", f"{LAUNCH}runs.current().tracker.note_finding("
                       "shown.launch(1))\nopen('kept.txt', 'w').close()")
    said = self.python("-m", "jax_smem_util", "run", "--device=L4", *flags,
                       "a.py", status=status).stderr
    self.assertEqual("Cannot write kept.txt" in said, not flags)
    self.assertEqual((self.folder / "kept.txt").read_text(), text)


if __name__ == "__main__":
  absltest.main()
