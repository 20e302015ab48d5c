"""Reads a test's source, to tell what a placeholder's values can have done."""

import ast
import functools
import linecache
import re
import types

from jax_smem_util._src.jax_bridge import patching

# What a runner calls a test's body or its teardown from.
_RUNNERS = ("pytest_pyfunc_call", "_callTestMethod", "_callTearDown",
            "_teardown_yield_fixture")
# These call a test once, or call no code of the user's.
_PASS_THROUGH = re.compile(
    r"(_pytest|unittest|absl|chex|numpy|jax_smem_util)\b")


def is_asserting(frame: types.FrameType) -> bool:
  """Whether its line only asserts, so that no answer can steer it."""
  return frame.f_lineno in _asserting_lines(frame.f_code.co_filename)


def is_last_statement(error: BaseException) -> bool:
  """Whether a failed assertion was the last thing that its test had to do."""
  steps, step = [], error.__traceback__
  while step:
    steps.append(step)
    step = step.tb_next
  for step in reversed(steps):
    if step.tb_frame.f_code.co_name in _RUNNERS:
      return isinstance(error, AssertionError)
    is_passed_through = _PASS_THROUGH.match(patching.module_of(step.tb_frame))
    if not (is_passed_through or _is_at_its_end(step)):
      return False
  return False  # It is in a set-up, so the whole test is still to run.


def _is_at_its_end(step: types.TracebackType) -> bool:
  code = step.tb_frame.f_code
  line, last_line, column, last_column = list(
      code.co_positions())[step.tb_lasti // 2]
  if line is None or column is None:
    return False
  for last in _last_statements(code.co_filename):
    if isinstance(last, ast.Assert) and step.tb_next is None:
      start = (last.lineno, last.col_offset)
      if (line, column) >= start and line in _lines(last):
        return _only_checks_values(last.test)
    elif isinstance(last, ast.Expr | ast.Return):
      end = (last.end_lineno, last.end_col_offset)
      if isinstance(last.value, ast.Call) and end == (last_line, last_column):
        return _only_checks_values(last.value)
  return False


def _only_checks_values(check: ast.expr) -> bool:
  """Shapes and types are real, so a failure over them must stay in sight."""
  for operand in ast.iter_child_nodes(check):
    if getattr(operand, "attr", "") in ("shape", "dtype", "ndim"):
      return False
  return not _may_stop_part_way(check)


def _may_stop_part_way(tree: ast.AST) -> bool:
  """Whether it has a loop, or a call that an earlier answer may leave out."""
  for node in ast.walk(tree):
    later: list[ast.expr] = []
    if isinstance(node, ast.BoolOp):
      later = node.values[1:]
    elif isinstance(node, ast.Compare):
      later = node.comparators[1:]
    elif isinstance(node, ast.GeneratorExp | ast.IfExp | ast.Lambda):
      return True
    elif isinstance(node, ast.Name) and node.id == "map":
      return True
    parts = [part for each in later for part in ast.walk(each)]
    if any(isinstance(part, ast.Call) for part in parts):
      return True
  return False


@functools.cache
def _last_statements(file: str) -> list[ast.stmt]:
  """Lists the statements after which their function has nothing to do."""
  bodies = [node.body for node in ast.walk(_parse(file))
            if isinstance(node, ast.FunctionDef)]
  found = []
  while bodies:
    for last in bodies.pop()[-1:]:
      if isinstance(last, ast.If):
        bodies += [last.body, last.orelse]
      elif isinstance(last, ast.With):
        bodies.append(last.body)
      else:
        found.append(last)
  return found


@functools.lru_cache
def _parse(file: str) -> ast.Module:
  try:
    return ast.parse("".join(linecache.getlines(file)))
  except SyntaxError:  # It has changed since it was loaded.
    return ast.parse("")


@functools.cache
def _asserting_lines(file: str) -> set[int]:
  asserting: set[int] = set()
  choosing: set[int] = set()
  for node in ast.walk(_parse(file)):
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
