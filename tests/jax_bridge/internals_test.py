"""Tests that a JAX which has changed is named as the cause."""

import ast
import functools
import importlib
import pathlib
import sys
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import programs
import support

import jax_smem_util as jsu
from jax_smem_util._src.jax_bridge import internals

LISTED = internals.REQUIRED | internals.IF_IMPORTED
NAMES = [(module, name) for module in LISTED for name in LISTED[module]]


class Without:
  """Stands in for a module or a class, but for one dotted name."""

  def __init__(self, real, name):
    self._real, (self._first, _, self._rest) = real, name.partition(".")

  def __getattr__(self, name):
    if name != self._first:
      return getattr(self._real, name)
    if not self._rest:
      raise AttributeError(name)
    return Without(getattr(self._real, name), self._rest)


def private_names(file):
  """Yields each (module, name) of jax._src that a file spells out."""
  tree, modules = ast.parse(file.read_text()), {}
  for node in ast.walk(tree):
    if isinstance(node, ast.ImportFrom) and node.module.startswith("jax._src"):
      for alias in node.names:
        modules[alias.asname or alias.name] = f"{node.module}.{alias.name}"
  for node in ast.walk(tree):
    if isinstance(node, ast.Attribute):
      owner, name = node.value, node.attr
    elif isinstance(node, ast.Call) and len(node.args) == 3:  # A patch.
      owner, name = node.args[0], getattr(node.args[1], "value", None)
      if not ast.unparse(node.func).startswith("patching."):
        continue
    else:
      continue
    if isinstance(owner, ast.Name) and owner.id in modules:
      yield modules[owner.id], name


class InternalsTest(support.TestCase):

  @parameterized.parameters(NAMES)
  def test_hidden_name_blames_jax_and_lets_nothing_pass(self, module, name):
    fn, args = programs.staged(256)
    changed = Without(importlib.import_module(module), name)
    is_refused = functools.partial(
        self.assertRaisesRegex, jsu.MissingCompilerError,
        f"cannot measure with JAX .*{name.rpartition('.')[2]}")
    with mock.patch.dict(sys.modules, {module: changed}):
      with is_refused():
        jsu.measure(fn, *args, device="L4")
      with is_refused(), jsu.simulate_device("L4"):
        fn(*args)

  def test_every_private_name_in_use_is_listed(self):
    files = pathlib.Path(internals.__file__).parent.glob("*.py")
    used = {found for file in files for found in private_names(file)}
    self.assertIn(("jax._src.pjit", "_pjit_call_impl_python"), used)
    optional = {("jax._src.interpreters.mlir", "global_thread_pool"),
                ("jax._src.interpreters.partial_eval", "lower_jaxpr2")}
    self.assertEqual(used - set(NAMES), optional)


if __name__ == "__main__":
  absltest.main()
