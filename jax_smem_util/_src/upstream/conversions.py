"""Finds the workarounds in JAX's tests by their structure, and replaces them.

Each public function edits one file, and notes what it had to leave alone.
"""

import ast
from collections.abc import Iterator
import re

from jax_smem_util._src.upstream import sources

_XLAS_OVERFLOW = "Shared memory size limit exceeded"
_MOSAICS_OVERFLOW = "exceeds available shared memory"
_SKIP_CALL = r"\n +self\.skipTest\(.*\)"
_LIMIT = "jax.local_devices()[0].shared_memory_per_block_optin"


def _tries(node: ast.AST, words: str) -> Iterator[ast.Try]:
  """Yields each `try` with a handler that mentions `words`."""
  for inner in ast.walk(node):
    if isinstance(inner, ast.Try):
      if any(re.search(words, ast.unparse(each)) for each in inner.handlers):
        yield inner


def _only_skips_on(words: str, node: ast.Try) -> bool:
  """Whether it has the form `except Error as e: if words in e: skip`."""
  if node.handlers[1:] or node.orelse or node.finalbody:
    return False
  return sources.matches(node.handlers[0], (
      r"except [\w.]*(?:RuntimeError|ValueError) as (\w+):"
      rf"\n +if '[\w ]*(?:{words})' in (?:str\(\1\)|\1\.args\[0\]):"
      rf"{_SKIP_CALL}(?:\n    raise(?: \1)?)?"))


def _skipping_handlers(
    source: sources.Source, words: str
) -> Iterator[tuple[ast.FunctionDef, ast.Try]]:
  for test in source.tests():
    for node in _tries(test, words):
      if node in test.body and _only_skips_on(words, node):
        yield test, node
      else:
        source.leave(node, "this handler does more than skip on an overflow")


def swallowed_errors(source: sources.Source) -> None:
  """A handler that skips on an overflow raises every other error."""
  for _, node in _skipping_handlers(source, _MOSAICS_OVERFLOW):
    last = node.handlers[0].body[-1]
    if not isinstance(last, ast.Raise):
      source.insert(sources.end_of(last) + 1, sources.indented(last, "raise"))
      source.converted += 1


def skips_on_any_resource(source: sources.Source) -> None:
  """A skip on RESOURCE_EXHAUSTED is narrowed to shared memory."""
  for _, node in _skipping_handlers(source, "RESOURCE_EXHAUSTED"):
    check = node.handlers[0].body[0]
    first, last = check.lineno, sources.end_of(check)
    source.replace(first, last, [
        line.replace("RESOURCE_EXHAUSTED", _XLAS_OVERFLOW)
        for line in source.lines(first, last)])
    source.converted += 1


def bare_excepts(source: sources.Source) -> None:
  """An assertion that is excused on some devices excuses no other error."""
  for node in _tries(source.tree, "device_kind"):
    handler = node.handlers[0]
    if handler.type is not None:
      continue
    if not all(sources.matches(each, r"self\.assert.*") for each in node.body):
      source.leave(node, "this `try` holds more than assertions")
      continue
    line = source.line(handler.lineno)
    source.replace(handler.lineno, handler.lineno,
                   [line.replace("except", "except AssertionError", 1)])
    source.converted += 1


def rocminfo(source: sources.Source) -> None:
  """A limit that was parsed from `rocminfo` is asked of the device."""
  for name, helper in source.definitions().items():
    if "'rocminfo'" not in ast.unparse(helper):
      continue
    ifs = [node for node in ast.walk(source.tree) if isinstance(node, ast.If)]
    callers = [node for node in ifs if f"{name}()" in source.line(node.lineno)]
    if len(callers) != sources.names_in(source.tree).count(name):
      source.leave(helper, f"{name} has callers of a new form")
      continue
    for node in callers:
      source.replace(node.lineno, node.lineno, [
          *sources.indented(node, f"smem_limit = {_LIMIT}"),
          source.line(node.lineno).replace(f"{name}()", "smem_limit")])
    _remove_function(source, helper)
    _remove_imports_of(source, [helper])
    source.converted += 1


def _remove_function(source: sources.Source, function: ast.stmt) -> None:
  last = sources.end_of(function)
  while not source.line(last + 1).strip():
    last += 1
  source.replace(function.lineno, last, [])


def _remove_imports_of(source: sources.Source, removed: list[ast.stmt]) -> None:
  """Removes the imports that only the `removed` statements used."""
  its_names = [name for node in removed for name in sources.names_in(node)]
  all_names = sources.names_in(source.tree)
  for node in source.imports():
    name = node.names[0].asname or node.names[0].name
    is_only_its = 0 < its_names.count(name) == all_names.count(name)
    if is_only_its and len(node.names) == 1:
      source.replace(node.lineno, node.lineno, [])


def formulas(source: sources.Source) -> None:
  """A formula is compared with the GPU's limit, where that is the lower."""
  numbers = [node.lineno for node in ast.walk(source.tree)
             if isinstance(node, ast.Constant) and node.value == 228000]
  for number, line in enumerate(source.text.split("\n"), 1):
    edited = line.replace("exceeds_h100_smem", "exceeds_smem")
    edited = edited.replace("SMEM on H100", "SMEM on this GPU")
    if number in numbers:
      edited = re.sub(r"> (228_?000)\b", r"> min(\1, jtu.smem_limit())", edited)
    if numbers and edited != line:
      source.replace(number, number, [edited])
      source.converted += 1


def rocm_skips(source: sources.Source) -> None:
  """A test's opening `if <on ROCm>: skip` becomes a decorator."""
  for test in source.tests():
    first = test.body[0]
    match = re.fullmatch(
        r"if jtu\.test_device_matches\(\['rocm'\]\):\n +"
        r"self\.skipTest\('([^'\"]*)'\)", ast.unparse(first))
    if match:
      source.replace(first.lineno, sources.end_of(first), [])
      source.insert(test.lineno, sources.indented(
          test, "@jtu.skip_if_device_kind_matches(",
          f'    "gfx", reason="{match[1]}")'))
      source.converted += 1


def overflow_handlers(source: sources.Source) -> None:
  """`except ...: if <overflow> in e: skip` becomes a `with` statement."""
  for words in (_XLAS_OVERFLOW, _MOSAICS_OVERFLOW):
    for _, node in _skipping_handlers(source, words):
      body = source.lines(node.lineno + 1, node.handlers[0].lineno - 1)
      while not body[-1].strip():
        body.pop()
      head = f'with jtu.skip_if_errors(error_patterns="{words}"):'
      source.replace(node.lineno, sources.end_of(node),
                     [*sources.indented(node, head), *body])
      source.converted += 1


def attention_blocks(source: sources.Source) -> None:
  """Attention tests that skip on an overflow shrink their blocks instead."""
  for test in source.tests():
    skips = [node for node in test.body if isinstance(node, ast.With)
             and _XLAS_OVERFLOW in source.line(node.lineno)]
    if skips and not _has_forward_blocks(test):
      source.leave(test, f"the block_sizes of {test.name} are of a new form")
    elif skips:
      for node in skips:
        body = source.lines(node.lineno + 1, sources.end_of(node))
        source.replace(node.lineno, sources.end_of(node),
                       [line.removeprefix("  ") for line in body])
      source.insert(test.lineno, sources.indented(
          test, '@jtu.adjust_blocks_for_smem(("block_sizes.block_q",'
          ' "block_sizes.block_k"))'))
      source.converted += 1


def _has_forward_blocks(test: ast.FunctionDef) -> bool:
  """Whether each of its cases' `block_sizes` has a block_q and a block_k."""
  for decorator in test.decorator_list:
    for keyword in getattr(decorator, "keywords", ()):
      if keyword.arg == "block_sizes":
        try:
          cases = [dict(case) for case in ast.literal_eval(keyword.value)]
        except (ValueError, TypeError):
          return False
        return all({"block_q", "block_k"} <= case.keys() for case in cases)
  return False


def dot_guesses(source: sources.Source) -> None:
  """A formula for ROCm and a list of shapes give way to an estimate."""
  for test in source.tests():
    ifs = [node for node in ast.walk(test) if isinstance(node, ast.If)]
    lists = list(filter(_skips_listed_shapes, ifs))
    formulas = list(filter(_skips_by_rocms_formula, ifs))
    if not (lists or formulas):
      continue
    needed = {"final_lhs_shape", "out_shape", "trans_x", "trans_y"}
    has_names = needed <= set(sources.names_in(test))
    if len(lists) != 1 or len(formulas) != 1 or not has_names:
      source.leave(test, f"the shared memory checks of {test.name} changed")
      continue
    # The `elif` for very large tiles stays, and stays off ROCm.
    last = sources.end_of(formulas[0])
    head, *body = source.lines(formulas[0].orelse[0].lineno, last)
    source.replace(source.start_of(formulas[0]), last, [
        *sources.indented(formulas[0], "if not jtu.is_device_rocm():"),
        *(f"  {line}" for line in (head.replace("elif", "if", 1), *body))])
    source.replace(lists[0].lineno, sources.end_of(lists[0]), sources.indented(
        lists[0],
        "smem_bytes = jtu.estimate_dot_smem(",
        "    *out_shape, final_lhs_shape[1], dtype,",
        "    trans_lhs=trans_x, trans_rhs=trans_y)",
        "if smem_bytes > jtu.smem_limit():",
        '  self.skipTest(f"May need {smem_bytes} B of shared memory")'))
    source.converted += 1


def _skips_listed_shapes(node: ast.If) -> bool:
  return sources.matches(node, (
      r"if .*shared_memory_per_block_optin == 99 \* 1024"
      r" and dtype == jnp\.float32"
      rf" and \(?lhs_and_rhs_shape in \[[\d(), ]*\]\)?:{_SKIP_CALL}"))


def _skips_by_rocms_formula(node: ast.If) -> bool:
  return sources.matches(node, (
      r"if jtu\.is_device_rocm\(\):"
      r"\n +\w+ = jnp\.dtype\(dtype\)\.itemsize"
      rf"\n +smem_limit = {re.escape(_LIMIT)}"
      rf"\n +if .* > smem_limit:{_SKIP_CALL}"
      rf"\nelif .*:{_SKIP_CALL}"))
