"""Reads a test's source, to tell what a placeholder's values can have done."""

import ast
from collections.abc import Callable, Sequence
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
    r"(_pytest|unittest|absl|chex|numpy|jax_smem_util"
    r"|jax\.\w+\.(pallas|traceback_util))\b")
_ASSERTS = re.compile(r"_*assert\w*|check_(grads|close|eq)")
_READS = re.compile(r"float|int|bool|item|tolist|(as)?array|device_get")
# What a value can be given to, and still choose no kernel.
_CHOOSES_NOTHING = re.compile(
    r"(j?np|numpy|jax|math|pytest)\..*"
    r"|abs|all|any|bool|float|int|len|list|max|min|round|set|sorted|str|sum"
    r"|tuple|zip")


def only_asserts(frames: Sequence[types.FrameType]) -> bool:
  """Whether no answer can steer the user's `frames`, the nearest first."""
  if not frames or would_catch(frames):
    return False
  is_named_so = _ASSERTS.fullmatch(frames[0].f_code.co_name) is not None
  return is_named_so or _is_on(frames[0], _asserting_lines)


def would_catch(frames: Sequence[types.FrameType]) -> bool:
  """Whether the user's code would go on after an assertion that failed here."""
  return any(_is_on(frame, _catching_lines) for frame in frames)


def only_formats(frame: types.FrameType) -> bool:
  """Whether it is at `"%f" % x`, which Python does by way of `float`."""
  return _is_on(frame, _formatting_lines)


def _is_on(frame: types.FrameType, lines: Callable[[str], set[int]]) -> bool:
  return frame.f_lineno in lines(frame.f_code.co_filename)


def is_last_statement(error: BaseException) -> bool:
  """Whether `error` came from the last thing that its test had to do."""
  steps, step = [], error.__traceback__
  while step:
    steps.append(step)
    step = step.tb_next
  for step in reversed(steps):
    if step.tb_frame.f_code.co_name in _RUNNERS:
      return True
    module = patching.module_of(step.tb_frame)
    if not (_PASS_THROUGH.match(module) or _is_at_its_end(step)):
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
  bodies = [node.body for node in _nodes(file)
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
def _nodes(file: str) -> list[ast.AST]:
  try:
    return list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
  except SyntaxError:  # It has changed since it was loaded.
    return []


@functools.cache
def _asserting_lines(file: str) -> set[int]:
  asserting: set[int] = set()
  choosing: set[int] = set()
  for node in _nodes(file):
    is_a_call = isinstance(node, ast.Expr) and _calls(node.value, _ASSERTS)
    if is_a_call or isinstance(node, ast.Assert):
      if not any(map(_may_choose, ast.walk(node))):
        asserting.update(_lines(node))
    elif isinstance(node, ast.If | ast.IfExp | ast.While):
      choosing.update(_lines(node.test))
    elif isinstance(node, ast.Assign | ast.NamedExpr):
      choosing.update(_lines(node))
  return asserting - choosing


def _may_choose(node: ast.AST) -> bool:
  """Whether a part of an assertion lets a value decide what is run."""
  if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or):
    return _may_stop_part_way(node)
  if isinstance(node, ast.comprehension):
    return bool(node.ifs)
  if not isinstance(node, ast.Call) or _calls(node, _ASSERTS):
    return False
  if _CHOOSES_NOTHING.fullmatch(ast.unparse(node.func)):
    return False
  return any(_calls(part, _READS) for given in (*node.args, *node.keywords)
             for part in ast.walk(given))


def _calls(node: ast.AST, name: re.Pattern[str]) -> bool:
  if not isinstance(node, ast.Call):
    return False
  called = getattr(node.func, "attr", getattr(node.func, "id", ""))
  return name.fullmatch(called) is not None


@functools.cache
def _catching_lines(file: str) -> set[int]:
  """Lists those after which the code goes on though an assertion failed."""
  lines: set[int] = set()
  for node in _nodes(file):
    if isinstance(node, ast.Try):
      catchers = [each.type or ast.Name("Exception") for each in node.handlers
                  if not isinstance(each.body[-1], ast.Raise)]
    elif isinstance(node, ast.With):
      catchers = [each.context_expr for each in node.items]
    else:
      continue
    names = " ".join(map(ast.unparse, catchers))
    if re.search(r"\b(AssertionError|(Base)?Exception)\b", names):
      lines.update(line for each in node.body for line in _lines(each))
  return lines


@functools.cache
def _formatting_lines(file: str) -> set[int]:
  formatting: set[int] = set()
  reading: set[int] = set()
  for node in _nodes(file):
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
      if isinstance(getattr(node.left, "value", None), str):
        formatting.update(_lines(node))
    elif _calls(node, _READS):
      reading.update(_lines(node))
  return formatting - reading


def _lines(node: ast.AST) -> range:
  return range(vars(node)["lineno"], vars(node)["end_lineno"] + 1)
