"""Answers questions about the source of test code that is running."""

import ast
from collections.abc import Iterator
import dis
import functools
import itertools
import re
import types
from typing import Any

from jax_smem_util._src.common import frames

Point = tuple[int, int]  # A line and a column.
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_OFF_THE_PATH = (ast.ClassDef, ast.ExceptHandler, ast.Raise)
_EXITS = (ast.Return, ast.Raise, ast.Break, ast.Continue)
# A call such as `errors.append(x)` keeps its argument, as an assignment does.
_KEEPING = re.compile(
    r"append\w*|extend|insert|add|update|put\w*|\w*push|sort|remove|discard"
    r"|set(attr|item|env|default|_\w+)?|save\w*|dump|write\w*|copyto|fill")
# So does one that is told where its result goes, unless that is the terminal.
_DESTINATION = re.compile(r"(out|file)=(?!sys\.)")
_SHAPE = re.compile(r"([\w.]+|\w+\.(as)?array\([^[]*\))\.shape|.*\.dtype")
_NUMBER_OF_A_SHAPE = re.compile(r"\d+|[\w.]+\.shape\[-?\d+\]|.*\.ndim")


def site_of(file: str, node: Any) -> str:
  """Returns a name for a statement or a call that no other one has."""
  return f"{file}:{node.lineno}:{node.col_offset}:{node.end_col_offset}"


def span_of(frame: types.FrameType) -> tuple[Point, Point]:
  """Returns the start and the end of the expression that `frame` is running."""
  positions = itertools.islice(
      frame.f_code.co_positions(), frame.f_lasti // 2, None)
  line, last_line, column, last_column = (n or 0 for n in next(positions))
  return (line, column), (last_line, last_column)


def holds(node: Any, point: Point) -> bool:
  start = (node.lineno, node.col_offset)
  return start <= point <= (node.end_lineno, node.end_col_offset)


@functools.cache
def _index(file: str) -> dict[Any, Any]:
  """Maps a file's sites to statements, and its first lines to functions."""
  tree = ast.parse(frames.source_of_test_code(file) or "")
  index: dict[Any, Any] = {"<module>": tree}
  for node in ast.walk(tree):
    if isinstance(node, ast.stmt):
      index[site_of(file, node)] = node
    if isinstance(node, _FUNCTIONS):
      first = next(iter(getattr(node, "decorator_list", ())), node)
      index.setdefault(first.lineno, []).append(node)
  return index


def statement_at(frame: types.FrameType, site: str) -> ast.stmt:
  return _index(frame.f_code.co_filename)[site]


def definition_of(code: types.CodeType) -> Any:
  """Returns the `def` or the module that `code` is, if it is test code."""
  if not frames.source_of_test_code(code.co_filename):
    return None
  if code.co_name == "<module>":
    return _index(code.co_filename)["<module>"]
  for node in _index(code.co_filename).get(code.co_firstlineno, ()):
    if getattr(node, "name", "") == code.co_name:
      return node
  return None


def later_statements(frame: types.FrameType) -> list[ast.stmt]:
  """Lists its function's running statement, and those that can follow it."""
  code = frame.f_code
  if definition := definition_of(code):
    return list(_from_line(definition.body, frame.f_lineno))
  for node in _index(code.co_filename).get(code.co_firstlineno, ()):
    is_a_lambda = code.co_name == "<lambda>" and isinstance(node, ast.Lambda)
    if is_a_lambda and holds(node.body, span_of(frame)[0]):
      return [ast.copy_location(ast.Expr(node.body), node.body)]
  return []  # A comprehension counts as a part of the function around it.


def _from_line(body: list[Any], line: int) -> Any:
  """Yields a block's statements from `line` on. Returns if more can follow."""
  for statement in body:
    if statement.end_lineno < line:
      continue
    block = _block_around(statement, line)
    if block is None or isinstance(statement, _LOOPS):
      yield statement
      # What follows a `yield` is a fixture's teardown, which is a later step.
      is_a_yield = isinstance(getattr(statement, "value", None), ast.Yield)
      if is_a_yield or isinstance(statement, _EXITS):
        return False
    elif not (yield from _from_line(block, line)):
      return False
    elif isinstance(statement, ast.Try) and block is statement.body:
      yield from statement.orelse
  return True


def _block_around(statement: Any, line: int) -> list[Any] | None:
  """Returns the branch of a compound statement that holds `line`, if any."""
  clauses = [statement, *getattr(statement, "handlers", ()),
             *getattr(statement, "cases", ())]
  for clause in clauses:
    for name in ("body", "orelse", "finalbody"):
      block = getattr(clause, name, None)
      if block and statement.lineno < block[0].lineno <= line:
        if line <= block[-1].end_lineno:
          return block
  return None


def parts(node: Any, statement: Any = None) -> Iterator[tuple[Any, Any]]:
  """Yields the nodes that run when all goes well, each with its statement."""
  statement = node if isinstance(node, ast.stmt) else statement
  if isinstance(node, _FUNCTIONS + _OFF_THE_PATH):
    return
  yield node, statement
  is_an_assert = isinstance(node, ast.Assert)
  for child in [node.test] if is_an_assert else ast.iter_child_nodes(node):
    yield from parts(child, statement)


def is_fetching_an_item(frame: types.FrameType) -> bool:
  """Whether a `for` loop of `frame` is asking for its next item."""
  # The zeros that follow an instruction are its caches.
  opcodes = frame.f_code.co_code[:frame.f_lasti + 1:2].rstrip(b"\0")
  return opcodes[-1] == dis.opmap["FOR_ITER"]


def is_in_a_loop_with(
    frame: types.FrameType, line: int, is_a_fetch: bool
) -> bool:
  """Whether `frame` could now end a loop early that repeats `line`.

  Of the first line of a `for` loop, only the fetch of an item is repeated.
  """
  for statement in later_statements(frame)[:1]:
    for node, _ in parts(statement):
      if isinstance(node, _LOOPS):
        has_head = is_a_fetch or isinstance(node, ast.While)
        first = node if has_head else node.body[0]
        lines = range(first.lineno, (node.body[-1].end_lineno or 0) + 1)
        if frame.f_lineno in lines and line in lines:
          return True
  return False


def is_in_all_or_any(frame: types.FrameType) -> bool:
  """Whether `frame` is running one of those, which stop at their answer."""
  for statement in later_statements(frame):
    for node, _ in parts(statement):
      match node:
        case ast.Call(ast.Name("all" | "any")):
          if (node.lineno, node.col_offset) == span_of(frame)[0]:
            return True
  return False


def dropped_call(statement: ast.stmt) -> ast.Call | None:
  """Returns the call whose result a statement throws away, if there is one."""
  value = statement.value if isinstance(statement, ast.Expr) else None
  if isinstance(value, ast.Await):
    value = value.value
  if isinstance(value, ast.ListComp):
    value = value.elt
  return value if isinstance(value, ast.Call) else None


def _keeps_its_argument(call: ast.Call) -> bool:
  name = getattr(call.func, "attr", getattr(call.func, "id", ""))
  return _KEEPING.fullmatch(name) is not None or any(
      _DESTINATION.match(ast.unparse(word)) for word in call.keywords)


def confines_values(statement: ast.stmt) -> bool:
  """Whether a watched statement, by its form, lets no value out."""
  if isinstance(statement, ast.With):
    return False
  if is_an_example(statement):
    return True
  if any(isinstance(node, ast.NamedExpr) for node in ast.walk(statement)):
    return False
  call = dropped_call(statement)
  return not (call and _keeps_its_argument(call))


def is_an_example(statement: ast.stmt) -> bool:
  """Whether it is a whole function, which hypothesis calls for each example."""
  return isinstance(statement, _FUNCTIONS)


def stores_outside(frame: types.FrameType) -> bool:
  """Whether the rest of a function can hand its caller a value unasked."""
  code = frame.f_code
  local = {*code.co_varnames, *code.co_cellvars}
  own = local - {*code.co_varnames[:code.co_argcount + code.co_kwonlyargcount]}
  for statement in later_statements(frame):
    for node, _ in parts(statement):
      targets: list[ast.expr] = []
      if isinstance(node, ast.Assign | ast.AugAssign):
        targets = getattr(node, "targets", None) or [vars(node)["target"]]
      elif (call := dropped_call(node)) and _keeps_its_argument(call):
        targets = [call.func]
      for target in map(ast.unparse, targets):
        name, *rest = re.split(r"[.[]", target)
        if name.isidentifier() and name not in (own if rest else local):
          return True
  return False


def is_in_a_message(statement: ast.stmt, frame: types.FrameType) -> bool:
  """Whether `frame` is making the message of an assertion, not its answer."""
  messages: list[Any] = [getattr(statement, "msg", None)]
  if call := dropped_call(statement):
    messages += [word.value for word in call.keywords
                 if word.arg in ("msg", "err_msg")]
    if "assert" in ast.unparse(call.func):
      messages += [arg for arg in call.args[-1:]
                   if isinstance(arg, ast.JoinedStr)]
  start, _ = span_of(frame)
  return any(holds(message, start) for message in messages if message)


def compares_shapes(statement: ast.stmt) -> bool:
  """Whether it asserts a shape or a type, which a placeholder has for real."""
  operands: list[ast.expr] = []
  if isinstance(statement, ast.Assert):
    if isinstance(statement.test, ast.Compare):
      operands = [statement.test.left, *statement.test.comparators]
  elif call := dropped_call(statement):
    operands = call.args[:2] if "Equal" in ast.unparse(call.func) else []
  texts = list(map(ast.unparse, operands))
  return any(map(_SHAPE.fullmatch, texts)) or (
      bool(texts) and all(map(_NUMBER_OF_A_SHAPE.fullmatch, texts)))
