"""Copies our helpers, and their tests, into JAX's files."""

import ast
import pathlib
import re

from jax_smem_util._src import errors
from jax_smem_util._src.upstream import sources
from jax_smem_util._src.upstream import texts

TEST_UTIL = "jax/_src/test_util.py"
_ANCHOR = "device_supports_buffer_donation"  # It follows the skip decorators.
_NEEDED = ("device_kind_match", "pattern_search", "is_device_rocm", _ANCHOR)
_MODULES = ("inspect", "itertools", "logging", "math")
_PACKAGES = ("collections.abc", "contextlib")


def _ours(name: str) -> sources.Source:
  text = pathlib.Path(__file__).with_name(name).read_text()
  return sources.Source(name, text)


def _text_of(source: sources.Source, node: ast.stmt) -> str:
  return "\n".join(source.lines(source.start_of(node), sources.end_of(node)))


def add_helpers(test_util: str, names: tuple[str, ...]) -> str:
  """Returns test_util.py with `names` from additions.py, and their imports."""
  ours, theirs = _ours("additions.py"), sources.Source(TEST_UTIL, test_util)
  for name in names:
    if re.search(rf"\b{name}\b", test_util):
      raise errors.InputError(
          f"{TEST_UTIL} already has {name}. The series is for JAX 0.11.0 or"
          " later, with none of its helpers added.")
  for name in _NEEDED:
    if name not in theirs.definitions():
      raise errors.InputError(
          f"{TEST_UTIL} has no {name}, which the series needs. It"
          " is for JAX 0.11.0 and later.")
  lines, used = [], set()
  for name in names:
    node = ours.definitions()[name]
    lines += [_text_of(ours, node), ""]
    used.update(sources.names_in(node))
  theirs.insert(theirs.start_of(theirs.definitions()[_ANCHOR]), lines)
  _import_modules(theirs, sorted(used.intersection(_MODULES)))
  for node in ours.imports():
    if isinstance(node, ast.ImportFrom) and node.module in _PACKAGES:
      wanted = used.intersection(alias.name for alias in node.names)
      _import_from(theirs, node.module, wanted)
  return theirs.edited()


def _import_modules(source: sources.Source, modules: list[str]) -> None:
  """Adds each in order among the standard library's, from `collections` on."""
  ends = {ast.unparse(node): sources.end_of(node) for node in source.imports()}
  for module in modules:
    line = f"import {module}"
    if line not in ends:
      previous = max(other for other in ends if "import c" < other < line)
      source.insert(ends[previous] + 1, [line])


def _import_from(source: sources.Source, package: str, names: set[str]) -> None:
  for node in source.imports():
    present = {alias.name for alias in node.names}
    if getattr(node, "module", None) == package and not names <= present:
      listed = ", ".join(sorted(names | present))
      lines = [f"from {package} import {listed}"]
      if len(lines[0]) > 80:
        lines = [f"from {package} import (", f"    {listed})"]
      source.replace(node.lineno, sources.end_of(node), lines)


def test_file(names: list[str]) -> str:
  """Returns a file of tests with `names` from addition_tests.py."""
  ours = _ours("addition_tests.py")
  main = ours.tree.body[-1]
  header = ours.lines(ours.imports()[0].lineno, ours.imports()[-1].lineno)
  parts = [_text_of(ours, ours.definitions()[name]) for name in names]
  body = "\n\n\n".join([*parts, _text_of(ours, main)])
  return texts.licence() + "\n".join([*header, "", body, ""])
