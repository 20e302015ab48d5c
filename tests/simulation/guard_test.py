"""Tests of which changes to files are stopped. `gaps_test` makes real ones."""

import contextlib
import os
import tempfile
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.core import outcomes
from jax_smem_util._src.jax_bridge import arrays
from jax_smem_util._src.results import paths
from jax_smem_util._src.simulation import guard
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import usages

WRITE = ("w", os.O_WRONLY)


class GuardTest(support.TestCase):

  def setUp(self):
    super().setUp()
    project = self.write("tmp/tmp-project/pyproject.toml", "").parent
    self.write("tmp/tmp-project/tests/kept", "")
    (self.folder / "tmp/link").symlink_to(project / "tests/kept")
    self.enter_context(contextlib.chdir(self.folder))
    self.enter_context(mock.patch.object(paths, "START", project / "tests"))
    self.enter_context(
        mock.patch.object(tempfile, "tempdir", str(self.folder / "tmp")))
    self.enter_context(mock.patch.dict(
        os.environ, {"TEST_TMPDIR": "bazel"}, clear=True))
    self.enter_context(mock.patch.object(
        runs, "_runs", [runs.Run(temporary_folders=["base"])]))

  def is_stopped(self, event, args, callers=("mine:test",), is_given=True):
    audit = guard._audit
    for caller in (*callers, "_pytest.python:pytest_pyfunc_call"):
      audit = support.through(caller, audit)
    with (runs.current().tracking(usages.Usage(met_placeholder=is_given)) as it,
          contextlib.suppress(outcomes.Skipped)):
      audit(event, args)
    return bool(it.result.gaps)

  @parameterized.parameters(
      ("a", True), ("tmp/a", False), ("tmp/tmp-project/a", True),
      ("tmp/link", True), ("bazel/a", False), ("base/a/b", False),
      ("tmp/../a", True), ("/dev/null", False), (b"a", True), (3, False),
      ("", False))
  def test_path(self, path, is_stopped):
    self.assertEqual(self.is_stopped("open", (path, *WRITE)), is_stopped)

  @parameterized.parameters(
      ("open", ("a", "r", os.O_RDONLY), False), ("os.listdir", ("a",), False),
      ("os.remove", ("tmp/link", -1), False), ("os.remove", ("a", None), True),
      ("os.rename", ("tmp/a", "a", -1, -1), True),
      ("os.rename", ("tmp/a", "tmp/b", -1, -1), False),
      ("os.symlink", ("a", "tmp/b", -1), False),
      ("os.mkdir", ("tmp/tmp-project", 0, -1), False),
      ("os.rmdir", ("tmp/tmp-project", -1), True),
      ("os.mkdir", ("new", 0, -1), True),
      ("sqlite3.connect", (":memory:",), False))
  def test_event(self, event, args, is_stopped):
    self.assertEqual(self.is_stopped(event, args), is_stopped)

  def test_path_may_start_from_a_descriptor(self):
    folder = os.open("tmp", os.O_RDONLY)
    self.addCleanup(os.close, folder)
    self.assertFalse(self.is_stopped("os.remove", ("a", folder)))

  @parameterized.parameters(
      (["shutil:copy", "mine:test"], True),
      (["pathlib:write", "coverage.data:save", "mine:test"], False),
      (["mine:module", "importlib:load"], True),
      (["mine:log", "plugin:pytest_runtest_logreport"], False),
      (["mine:fixture", "_pytest.runner:pytest_runtest_setup"], True))
  def test_whose_code(self, callers, is_stopped):
    self.assertEqual(
        self.is_stopped("open", ("a", *WRITE), callers), is_stopped)

  def test_only_a_placeholder_starts_it(self):
    self.assertFalse(self.is_stopped("open", ("a", *WRITE), is_given=False))
    with mock.patch.object(arrays, "holds_a_placeholder", lambda scope: (
        scope.get("__name__") == "mine")):
      self.assertTrue(self.is_stopped("open", ("a", *WRITE), is_given=False))


if __name__ == "__main__":
  absltest.main()
