"""Tests of which files are rewritten, and of what rewriting leaves as it is."""

import re

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util._src.simulation import rewriting

SUITE = '''
"""A docstring."""
from __future__ import annotations
import enum, inspect

def double(x): return 2 * x

class Base:
  def size(self): return 1

class Derived(Base):
  def size(self, hint: tuple(int) = None):
    """Its own docstring."""
    return super().size() + 1

class Color(enum.Enum):
  RED = double(1)

def test_as_written():
  assert __doc__ == "A docstring." and Derived.size.__doc__.startswith("Its")
  assert Derived.size.__annotations__ == {"hint": "tuple(int)"}
  assert (Derived().size(), list(Color)) == (2, [Color(2)])
  assert inspect.getsource(double) == "def double(x): return 2 * x\\n"

def test_message():
  assert double(1) == 2 and Derived().size() == double(len([1, 2])), "why"

def test_line():
  ("a"
   .upper()
   .index("b"))
'''


class RewritingTest(support.TestCase):

  @parameterized.parameters(
      ("tests/helpers.py", "helpers", True), ("conftest.py", "conftest", True),
      ("lib/attention_test_base.py", "lib.attention_test_base", True),
      ("lib/kernels.py", "lib.kernels", False),
      ("site-packages/lib/testing.py", "lib.testing", True),
      ("site-packages/numpy/testing/a.py", "numpy.testing.a", False),
      ("site-packages/pytest_timeout.py", "pytest_timeout", False))
  def test_what_is_test_code(self, name, module, expected):
    self.write("my_tests/pyproject.toml", "")
    file = self.write(f"my_tests/{name}", "")
    self.assertEqual(rewriting.is_test_file(str(file), module), expected)

  @parameterized.parameters("--assert=rewrite", "--assert=plain")
  def test_reports_are_those_of_a_plain_run(self, flag):
    def failures(*flags):
      out = self.pytest(flag, *flags, status=1).stdout
      self.assertIn("2 failed, 1 passed", out)
      report = re.search(r"(?s)FAILURES =+\n(.*?)\n===", out)[1]
      return re.sub(r"0x\w+", "", report)

    self.write("a_test.py", SUITE)
    checked = failures("--smem-device=L4")
    for file in self.folder.rglob("*.pyc"):
      self.assertNotIn(b"jax_smem_util", file.read_bytes())
    self.assertEqual(checked, failures())
    self.assertEqual(checked, failures("--smem-device=L4"))

  @parameterized.parameters(
      ("numba.njit", False), ("jit(nopython=True)", False), ("cuda.jit", False),
      ("guvectorize('n')", False), ("jitter", True), ("pytest.fixture", True))
  def test_numba_gets_the_bytecode_as_written(self, decorator, is_rewritten):
    file = self.write("a_test.py", f"@{decorator}\ndef f(x): return abs(x)")
    constants = rewriting.compile_test_code(str(file)).co_consts
    [function] = [code for code in constants if hasattr(code, "co_names")]
    self.assertEqual(function.co_names != ("abs",), is_rewritten)

  def test_import_hook_that_calls_the_loader_by_keywords(self):
    self.write("library.py", "SIZE = 1")
    self.write("a_test.py", """
from importlib import machinery

class Loader(machinery.SourceFileLoader):  # Such as beartype's.
  def get_code(self, fullname):
    return super().get_code(fullname=fullname)

  def source_to_code(self, data, path, **options):
    return super().source_to_code(data=data + b"0", path=path, **options)

def test_size():
  names = {}
  exec(Loader("library", "library.py").get_code("library"), names)
  assert names["SIZE"] == 10
""")
    self.assertIn("1 passed", self.pytest("--smem-device=L4").stdout)


if __name__ == "__main__":
  absltest.main()
