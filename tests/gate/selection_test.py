"""Tests of the names of tests, and of which are gone."""

from absl.testing import absltest
from absl.testing import parameterized
import shown
import support

from jax_smem_util._src.gate import selection


class SelectionTest(support.TestCase):

  def select(self, files, stored=(), collected=()):
    files = [str(self.write(file, "")) for file in files]
    suite = shown.suite({}, files=files, collected=[
        (f"x.py::{name}", files[0]) for name in collected])
    return selection.Selection(suite, stored, self.folder), files

  @parameterized.parameters(
      (["tests/x.py"], [], ["x.py"]), (["pkg/x.py"], ["x.py"], ["pkg/x.py"]),
      (["a/x.py", "b/x.py"], ["x.py"], ["a/x.py", "b/x.py"]),
      (["x.py", "b/x.py"], [], ["x.py", "b/x.py"]),
      (["b/x.py"], ["x.py", "b/x.py::t"], ["b/x.py"]))
  def test_each_file_has_a_name_of_its_own(self, files, stored, names):
    self.write("pkg/__init__.py", "")
    selected, paths = self.select(files, stored)
    self.assertEqual([selected.name("../it.py", path) for path in paths], names)

  def test_name_holds_nothing_of_this_machine(self):
    selected, [file] = self.select(["x.py"])
    self.assertEqual(
        selected.name("a/x.py::t[/tmp/y]", file), "x.py::t[<path>]")
    self.assertEqual(selected.name("(outside)", ""), "(outside)")
    self.assertEqual(selected.name("y.py::t", "/elsewhere/y.py"), "y.py::t")

  @parameterized.parameters(
      ("x.py::kept", True), ("x.py::gone", False), ("x.py::Shut::any", True),
      ("x.py::Open::gone", False), ("x.py::Open::kept", True), ("x.py", False),
      ("far.py::any", True), ("gone.py::any", False), ("built.py::any", False),
      ("b/x.py::any", True), ("c/x.py::any", False))
  def test_exists(self, test, exists):
    for other in ("other/deep/far.py", "build/built.py", "b/x.py"):
      self.write(other, "")
    selected, _ = self.select(
        ["tests/x.py"], [test], ["kept", "Shut", "Open::kept"])
    self.assertEqual(selected.exists(test), exists)


if __name__ == "__main__":
  absltest.main()
