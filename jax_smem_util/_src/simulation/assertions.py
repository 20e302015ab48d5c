"""Tells whether a line of code only asserts, so that no answer can steer it."""

import ast
import functools
import linecache
import types


def is_asserting(frame: types.FrameType) -> bool:
  return frame.f_lineno in _asserting_lines(frame.f_code.co_filename)


@functools.cache
def _asserting_lines(file: str) -> set[int]:
  try:
    tree = ast.parse("".join(linecache.getlines(file)))
  except SyntaxError:  # It has changed since it was loaded.
    return set()
  asserting: set[int] = set()
  choosing: set[int] = set()
  for node in ast.walk(tree):
    if isinstance(node, ast.Assert) or _calls_an_assertion(node):
      asserting.update(_lines(node))
    elif isinstance(node, ast.If | ast.IfExp | ast.While):
      choosing.update(_lines(node.test))
  return asserting - choosing


def _calls_an_assertion(node: ast.AST) -> bool:
  """As `self.assertTrue(...)` and `np.testing.assert_(...)` do."""
  if not isinstance(node, ast.Expr) or not isinstance(node.value, ast.Call):
    return False
  name = ast.unparse(node.value.func).rpartition(".")[2]
  return name.lstrip("_").startswith("assert")


def _lines(node: ast.AST) -> range:
  return range(vars(node)["lineno"], vars(node)["end_lineno"] + 1)
