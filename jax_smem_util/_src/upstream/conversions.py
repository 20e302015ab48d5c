"""Finds the workarounds in JAX's tests by their structure, and replaces them.

Each function takes a file's text, and returns its edits and what it left alone.
"""

import ast
from collections.abc import Iterator
import dataclasses
import re
from typing import Any

_SKIP = "@jtu.skip_if_smem_exceeded()"


@dataclasses.dataclass
class Source:
  """A file of JAX's, and the edits to make to it."""

  text: str
  converted: int = 0
  left_alone: list[str] = dataclasses.field(default_factory=list)

  def __post_init__(self) -> None:
    self.tree = ast.parse(self.text)
    self.lines = self.text.split("\n")
    self._edits: list[tuple[int, int, list[str]]] = []

  def replace(self, first: int, last: int, lines: list[str]) -> None:
    self._edits.append((first - 1, last, lines))

  def remove(self, node: Any) -> None:
    self.replace(node.lineno, node.end_lineno, [])

  def leave(self, node: Any, what: str) -> None:
    self.left_alone.append(f"line {node.lineno}: {what}")

  def edited(self) -> str:
    lines = list(self.lines)
    for start, end, new in sorted(self._edits, reverse=True):
      lines[start:end] = new
    return "\n".join(lines)

  def tests(self) -> Iterator[ast.FunctionDef]:
    return (node for node in ast.walk(self.tree)
            if isinstance(node, ast.FunctionDef) and node.name[:4] == "test")


def _has(node: Any, pattern: str) -> Any:
  """Matches the whole of a statement, or of a block, in its normal form."""
  nodes = node if isinstance(node, list) else [node]
  return re.fullmatch(pattern, "\n".join(map(ast.unparse, nodes)))


def _handlers(node: ast.AST, text: str) -> Iterator[tuple[Any, Any]]:
  """Yields each `try` that mentions `text`, with its handler if that is all."""
  for inner in ast.walk(node):
    if isinstance(inner, ast.Try) and any(
        re.search(text, ast.unparse(handler)) for handler in inner.handlers):
      is_plain = not (inner.handlers[1:] or inner.orelse or inner.finalbody)
      yield inner, inner.handlers[0] if is_plain else None


def overflow_handlers(source: Source) -> None:
  """`except ...: if <overflow> in e: skip` becomes a decorator."""
  words = "RESOURCE_EXHAUSTED|exceeds available shared memory"
  for test in source.tests():
    before = source.converted
    for node, handler in _handlers(test, words):
      if not handler or node not in test.body or not _has(handler, (
          r"except [\w.]*(?:RuntimeError|ValueError) as (\w+):"
          rf"\n +if '(?:{words})' in (?:str\(\1\)|\1\.args\[0\]):"
          r"\n +self\.skipTest\(.*\)(?:\n    raise)?")):
        source.leave(node, "this handler does more than skip on an overflow")
        continue
      indent = node.body[0].col_offset - node.col_offset
      body = source.lines[node.lineno:handler.lineno - 1]
      while not body[-1].strip():
        body.pop()
      source.replace(node.lineno, node.end_lineno, [
          re.sub(f"^ {{{indent}}}", "", line) for line in body])
      source.converted += 1
    if source.converted > before:
      source.replace(
          test.lineno, test.lineno - 1, [" " * test.col_offset + _SKIP])


def device_name_checks(source: Source) -> None:
  """A check that is excused on devices of some names becomes a `with`."""
  for node, handler in _handlers(source.tree, "device_kind"):
    found = handler and _has(handler, (
        r"except(?: \w+)?:\n +(\w+) = (\(.*\))"
        r"\n +if \((\w+) := jtu\.device_kind_match\(\1\)\):"
        r"\n +self\.skipTest\(f'\{\3\} ([^'\"{}\\]*)'\)\n    raise"))
    if not found:
      source.leave(node, "this handler does more than skip on a device")
      continue
    indent = " " * node.col_offset
    patterns = ast.get_source_segment(source.text, handler.body[0].value)
    source.replace(node.lineno, node.lineno, [
        f"{indent}with jtu.skip_if_device_kind_matches(",
        f"{indent}    {patterns},",
        f'{indent}    reason="This GPU {found[4]}",', f"{indent}):"])
    source.remove(handler)
    source.converted += 1


def attention_blocks(source: Source) -> None:
  """Attention tests that skip on an overflow shrink their blocks instead."""
  for test in source.tests():
    decorators = {f"@{ast.unparse(d)}": d for d in test.decorator_list}
    if not (skip := decorators.get(_SKIP)):
      continue
    cases = [keyword.value for call in test.decorator_list
             for keyword in getattr(call, "keywords", ())
             if keyword.arg == "block_sizes"]
    try:
      [sizes] = [list(map(dict, ast.literal_eval(case))) for case in cases]
      [names] = {frozenset(case) for case in sizes}
    except (ValueError, TypeError):
      names = frozenset()
    # The backward kernel needs block_q_dq to stay equal to block_kv_dkv.
    followers = {"block_q_dkv": "block_q", "block_kv_dkv": "block_k",
                 "block_q_dq": "block_k", "block_kv_dq": "block_k"}
    if names - {"block_q", "block_k"} not in (set(), set(followers)) or (
        not names >= {"block_q", "block_k"}):
      source.leave(test, f"the block_sizes of {test.name} are of a new form")
      continue
    lines = ["@jtu.adjust_blocks_for_smem(",
             '    ("block_sizes.block_q", "block_sizes.block_k"),']
    if names > set(followers):
      pairs = [f'        "{name}": "{by}",' for name, by in followers.items()]
      lines += ["    scale={", *pairs, "    },"]
    source.replace(skip.lineno, skip.lineno, [
        " " * test.col_offset + line for line in [*lines, ")"]])
    source.converted += 1


def dot_guesses(source: Source) -> None:
  """`rocminfo` and a list of shapes in test_dot give way to an estimate."""
  skip = r"\n +self\.skipTest\([^\n]*\)"
  for test in source.tests():
    ifs = [node for node in ast.walk(test) if isinstance(node, ast.If)]
    listed = [node for node in ifs if _has(node, (
        r"if [^\n]*shared_memory_per_block_optin == 99 \* 1024 and dtype =="
        rf" jnp\.float32 and \(?lhs_and_rhs_shape in \[[\d(), ]*\]\)?:{skip}"))]
    rocm = [node for node in ifs if _has(node.test, r"jtu\.is_device_rocm\(\)")
            and "shared_memory_limit()" in ast.unparse(node)]
    if not (listed or rocm):
      continue
    asks = len(rocm) == 1 and _has(rocm[0].body, (
        rf"\w+ = jnp\.dtype\(dtype\)\.itemsize\nif [^\n]* > (\w+)\(\):{skip}"))
    used = set(re.findall(r"\w+", ast.unparse(test)))
    if not (asks and len(listed) == 1 and len(rocm[0].orelse) == 1
            and _has(rocm[0].orelse, rf"if [^\n]*:{skip}") and used >= {
                "final_lhs_shape", "out_shape", "trans_x", "trans_y"}):
      source.leave(test, f"the shared memory checks of {test.name} changed")
      continue
    # The rule for very large tiles stays, and now holds for every vendor.
    start, rest = rocm[0].lineno, rocm[0].orelse[0].lineno
    while source.lines[start - 2].lstrip().startswith("#"):
      start -= 1
    source.replace(
        start, rest, [source.lines[rest - 1].replace("elif", "if", 1)])
    source.replace(listed[0].lineno, listed[0].end_lineno or 0, [
        " " * listed[0].col_offset + line for line in (
            "smem_bytes = jtu.estimate_dot_smem(",
            "    *out_shape, final_lhs_shape[1], dtype,",
            "    trans_lhs=trans_x, trans_rhs=trans_y)",
            "if smem_bytes > jtu.smem_limit():",
            '  self.skipTest(f"May need {smem_bytes} B of shared memory")')])
    _remove_helper(source, asks[1])
    source.converted += 1


def _remove_helper(source: Source, name: str) -> None:
  """Removes a function that had one caller, and imports that only it used."""
  def uses(word: str, node: ast.AST) -> int:
    return sum(getattr(inner, "id", None) == word for inner in ast.walk(node))

  body = source.tree.body
  for helper in body:
    if getattr(helper, "name", None) == name and uses(name, source.tree) == 1:
      last = helper.end_lineno or 0
      while not source.lines[last].strip():
        last += 1
      source.replace(helper.lineno, last, [])
      for node in body:
        if (module := _has(node, r"import (\w+)")) and (
            0 < uses(module[1], helper) == uses(module[1], source.tree)):
          source.remove(node)
