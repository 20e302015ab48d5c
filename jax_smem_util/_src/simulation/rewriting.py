"""Rewrites test code as it is imported, so that a run can watch it.

Each assertion, call statement and `raise` is put in a `with` block, and each
call is marked as it starts. So `assert close(out)` runs as:

    with watching.Statement("a_test.py:7:2:19"):
      assert watching.mark("a_test.py:7:9:19") or close(out)

Every line keeps its number, and the files are left alone. This code never goes
to `__pycache__`, where a plain run would find it. This file imports no JAX.
"""

import ast
from collections.abc import Callable, Iterator
import contextlib
import importlib.machinery
import importlib.util
import marshal
import pathlib
import re
import sys
import types
from typing import Any

from jax_smem_util._src.common import frames
from jax_smem_util._src.common import patching
from jax_smem_util._src.results import paths
from jax_smem_util._src.simulation import syntax
from jax_smem_util._src.simulation import watching
from jax_smem_util._src.toolchain import cache

_WATCHING = "@jax_smem_util"  # No name of the user's can be spelled like this.
_EXPECTS_AN_ERROR = re.compile(r"(?i)raises|warns|assert")
# Numba's decorators, which compile a function's bytecode and would reject ours.
_COMPILES_BYTECODE = re.compile(
    r"(numba|nb|cuda)\.|(n?jit|(gu)?vectorize|cfunc|register_jitable)\b")

_collected: set[str] = set()


def note_collected(file: str) -> None:
  """Has a file that the runner collects count as test code, by any name."""
  _collected.add(file)


def is_test_file(file: str, module: str) -> bool:
  if file in _collected:
    return True
  if "test" not in file.lower() or frames.is_library(module):
    return False
  return "test" in paths.within_project(file).lower()


def compile_test_code(
    file: str,
    rewrite_asserts: Callable[[ast.Module, bytes], None] | None = None,
    variant: str = "",
) -> types.CodeType:
  """Returns the rewritten code of a file.

  Args:
    file: Its path.
    rewrite_asserts: pytest's own rewriting, which must see the calls unmarked
      if its messages are to stay as they are.
    variant: All that `rewrite_asserts` depends on, for the cache's key.
  """
  source = pathlib.Path(file).read_bytes()
  frames.add_test_code(file, source)

  def rewrite() -> types.CodeType:
    tree = ast.parse(source, file)
    _Wrapper(file).visit(tree)
    if rewrite_asserts:
      with _keeping_positions(tree):
        rewrite_asserts(tree, source)
    _Marker().visit(tree)
    _import_watching(tree)
    return compile(tree, file, "exec", dont_inherit=True)

  return _cached((file, source, variant), rewrite)


@contextlib.contextmanager
def _keeping_positions(tree: ast.Module) -> Iterator[None]:
  """Undoes how pytest before 8.3.4 moves an `assert`'s parts to its start.

  Their positions tell which part is running when a placeholder is read.
  """
  for node in ast.walk(tree):
    if isinstance(node, ast.expr):
      vars(node)["position"] = ast.copy_location(ast.Pass(), node)
  yield
  for node in ast.walk(tree):
    if "position" in vars(node):
      ast.copy_location(node, vars(node)["position"])


def _call_watching(name: str, like: ast.AST, *args: str) -> ast.Call:
  function = ast.Attribute(ast.Name(_WATCHING, ast.Load()), name, ast.Load())
  call = ast.Call(function, [ast.Constant(arg) for arg in args], [])
  return ast.fix_missing_locations(ast.copy_location(call, like))


class _Wrapper(ast.NodeTransformer):
  """Wraps the statements, and notes on each call the site that it is at."""

  def __init__(self, file: str):
    self._file = file

  def _watched(self, node: Any, body: list[ast.stmt]) -> ast.With:
    site = syntax.site_of(self._file, node)
    item = ast.withitem(_call_watching("Statement", node, site))
    return ast.copy_location(ast.With([item], body), node)

  def _wrap(self, node: Any) -> ast.With:
    return self._watched(node, [node])

  def visit_Assert(self, node: ast.Assert | ast.Raise) -> ast.stmt:
    return self._wrap(self.generic_visit(node))

  visit_Raise = visit_Assert

  def visit_Expr(self, node: ast.Expr) -> ast.stmt:
    self.generic_visit(node)
    is_plain = isinstance(node.value, ast.Constant | ast.Yield | ast.YieldFrom)
    return node if is_plain else self._wrap(node)

  def visit_With(self, node: ast.With) -> ast.stmt:
    contexts = " ".join(map(ast.unparse, node.items))
    self.generic_visit(node)
    return self._wrap(node) if _EXPECTS_AN_ERROR.search(contexts) else node

  def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
    decorators = list(map(ast.unparse, node.decorator_list))
    if any(map(_COMPILES_BYTECODE.match, decorators)):
      return node
    self.generic_visit(node)
    start = 0 if ast.get_docstring(node) is None else 1
    if not node.body[start:]:
      return node
    # Each of hypothesis's examples starts afresh, as a test of its own would.
    if any(re.match(r"(\w+\.)?given\(", text) for text in decorators):
      node.body[start:] = [self._watched(node, node.body[start:])]
    entry = _call_watching("enter_function", node)
    node.body.insert(start, ast.copy_location(ast.Expr(entry), node))
    return node

  visit_AsyncFunctionDef = visit_FunctionDef  # type: ignore[assignment]

  def visit_Call(self, node: ast.Call) -> ast.AST:
    vars(node)["site"] = syntax.site_of(self._file, node)
    return self.generic_visit(node)


class _Marker(ast.NodeTransformer):
  """Marks each call that has a site."""

  def visit(self, node: Any) -> Any:
    # An annotation may be kept as text, which must not change.
    annotations = {name: vars(node).pop(name)
                   for name in ("annotation", "returns") if name in vars(node)}
    node = super().visit(node)
    vars(node).update(annotations)
    return node

  def visit_Call(self, node: ast.Call) -> ast.expr:
    self.generic_visit(node)
    if "site" not in vars(node):
      return node
    mark = _call_watching("mark", node, vars(node)["site"])
    return ast.copy_location(ast.BoolOp(ast.Or(), [mark, node]), node)


def _import_watching(tree: ast.Module) -> None:
  """The import goes after any docstring and imports from `__future__`."""
  start = 0 if ast.get_docstring(tree) is None else 1
  for index, node in enumerate(tree.body):
    if isinstance(node, ast.ImportFrom) and node.module == "__future__":
      start = index + 1
  statement = ast.Import([ast.alias(watching.__name__, _WATCHING)])
  tree.body.insert(start, ast.fix_missing_locations(statement))


def _get_code(real: Any, loader: Any, fullname: str) -> types.CodeType:
  __tracebackhide__ = True
  if is_test_file(loader.path, fullname or loader.name):
    return compile_test_code(loader.path)
  return real(loader, fullname)


def _compile(
    real: Any, loader: Any, data: Any, path: str, *args: Any, **kwargs: Any
) -> types.CodeType:
  """Caches any other module that has no bytecode, as a check may write none.

  The parameters have importlib's names, since import hooks pass them by name.
  """
  if not isinstance(data, bytes):
    return real(loader, data, path, *args, **kwargs)
  return _cached((path, data, args, kwargs),
                 lambda: real(loader, data, path, *args, **kwargs))


def _cached(key: object, make: Callable[[], types.CodeType]) -> types.CodeType:
  name = repr((key, importlib.util.MAGIC_NUMBER, sys.flags.optimize))
  if stored := cache.load(name):
    return marshal.loads(stored)
  code = make()
  cache.store(name, marshal.dumps(code))
  return code


def _make_patches() -> Iterator[patching.Patch]:
  loader = importlib.machinery.SourceFileLoader
  yield patching.wrap(loader, "get_code", _get_code)
  yield patching.wrap(loader, "source_to_code", _compile)


patches = patching.Patches(_make_patches)
