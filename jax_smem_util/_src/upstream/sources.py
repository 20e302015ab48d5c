"""Edits to a Python file's lines, their diffs, and JAX's boilerplate."""

import ast
from collections.abc import Iterator
import datetime
import difflib
import re

from jax_smem_util._src.common import errors


class Source:
  """A file's text and syntax tree. Lines count from 1, as in the tree.

  Attributes:
    converted: How many workarounds were replaced.
    left_alone: Those that were found, but have an unknown form.
  """

  def __init__(self, name: str, text: str):
    try:
      self.tree = ast.parse(text)
    except SyntaxError as error:
      raise errors.InputError(
          f"This Python cannot parse {name}: {error}. Use one that"
          " the tree supports.") from None
    self.text = text
    self.converted = 0
    self.left_alone: list[str] = []
    self._lines = text.split("\n")
    self._edits: list[tuple[int, int, list[str]]] = []

  def line(self, number: int) -> str:
    return self._lines[number - 1]

  def lines(self, first: int, last: int) -> list[str]:
    return self._lines[first - 1:last]

  def start_of(self, node: ast.stmt) -> int:
    """Returns its first line, counting decorators and comments above it."""
    first = node.lineno
    while self.line(first - 1).lstrip().startswith(("@", "#")):
      first -= 1
    return first

  def replace(self, first: int, last: int, lines: list[str]) -> None:
    self._edits.append((first - 1, last, lines))

  def insert(self, before: int, lines: list[str]) -> None:
    self.replace(before, before - 1, lines)

  def leave(self, node: ast.stmt, why: str) -> None:
    self.left_alone.append(f"line {node.lineno}: {why}")

  def edited(self) -> str:
    lines = list(self._lines)
    for start, end, new in sorted(self._edits, reverse=True):
      lines[start:end] = new
    return "\n".join(lines)

  def tests(self) -> Iterator[ast.FunctionDef]:
    for node in ast.walk(self.tree):
      if isinstance(node, ast.FunctionDef) and node.name.startswith("test"):
        yield node

  def definitions(self) -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for node in self.tree.body:
      if isinstance(node, ast.FunctionDef | ast.ClassDef):
        found[node.name] = node
      elif isinstance(node, ast.Assign):
        found[ast.unparse(node.targets[0])] = node
    return found

  def imports(self) -> list[ast.Import | ast.ImportFrom]:
    return [node for node in self.tree.body
            if isinstance(node, ast.Import | ast.ImportFrom)]


def end_of(node: ast.stmt | ast.ExceptHandler) -> int:
  return node.end_lineno or node.lineno


def indented(node: ast.stmt, *lines: str) -> list[str]:
  """Indents `lines` to stand where `node` does."""
  return [" " * node.col_offset + line for line in lines]


def names_in(node: ast.AST) -> list[str]:
  return [inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)]


def matches(node: ast.AST, pattern: str) -> bool:
  """Matches the whole of `node`, in its normal form."""
  return re.fullmatch(pattern, ast.unparse(node)) is not None


def diff(name: str, old: str | None, new: str) -> str:
  if old == new:
    return ""
  header = f"diff --git a/{name} b/{name}\n"
  header += "new file mode 100644\n" if old is None else ""
  lines = difflib.unified_diff(
      (old or "").splitlines(keepends=True), new.splitlines(keepends=True),
      "/dev/null" if old is None else f"a/{name}", f"b/{name}")
  return header + "".join(
      line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
      for line in lines)


def test_target(name: str) -> str:
  """Returns a rule for JAX's tests/BUILD."""
  return f"""
jax_py_test(
    name = "{name}",
    srcs = ["{name}.py"],
    deps = [
        "//jax",
        "//jax/_src:test_util",
    ] + py_deps("absl/testing"),
)
"""


def licence() -> str:
  """The notice that the Apache licence prescribes, and JAX checks for."""
  return f"""\
# Copyright {datetime.date.today().year} The JAX Authors.
#
# Licensed under the Apache License, Version 2.0 (the "License");
# you may not use this file except in compliance with the License.
# You may obtain a copy of the License at
#
#     https://www.apache.org/licenses/LICENSE-2.0
#
# Unless required by applicable law or agreed to in writing, software
# distributed under the License is distributed on an "AS IS" BASIS,
# WITHOUT WARRANTIES OR CONDITIONS OF ANY KIND, either express or implied.
# See the License for the specific language governing permissions and
# limitations under the License.

"""
