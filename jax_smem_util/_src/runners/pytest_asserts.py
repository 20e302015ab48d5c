"""Has the test code that pytest imports rewritten by both pytest and us."""

import ast
import functools
import pathlib
import types
from typing import Any

from _pytest.assertion import rewrite
import pytest

from jax_smem_util._src.common import patching
from jax_smem_util._src.results import paths
from jax_smem_util._src.simulation import rewriting


def rewriting_for(config: pytest.Config) -> patching.Patches:
  return patching.Patches(lambda: [
      patching.wrap(rewrite, "_read_pyc", functools.partial(_load, config)),
      patching.wrap(rewrite.AssertionRewriter, "visit_Call", _keep_site)])


def _load(
    config: pytest.Config, real: Any, file: pathlib.Path, *args: Any
) -> types.CodeType | None:
  """Answers in place of pytest's bytecode, so that pytest writes none."""
  __tracebackhide__ = True

  def rewrite_asserts(tree: ast.Module, source: bytes) -> None:
    rewrite.rewrite_asserts(tree, source, str(file), config)

  module = paths.within_package(str(file)).replace("/", ".")
  if not rewriting.is_test_file(str(file), module):
    return real(file, *args)
  variant = pytest.__version__, config.getini("enable_assertion_pass_hook")
  return rewriting.compile_test_code(str(file), rewrite_asserts, str(variant))


def _keep_site(real: Any, rewriter: Any, call: ast.Call) -> Any:
  """pytest replaces a call in an `assert` with an assignment of a new call."""
  answer = real(rewriter, call)
  if "site" in vars(call):
    new_call = rewriter.statements[-1].value
    for name in ("site", "position"):
      setattr(new_call, name, getattr(call, name))
  return answer
