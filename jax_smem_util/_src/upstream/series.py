"""Writes the series of small patches for JAX, for `git am`."""

import ast
from collections.abc import Callable
import email.utils
import pathlib
import re
import subprocess
import textwrap
from typing import NamedTuple

from jax_smem_util._src.upstream import conversions
from jax_smem_util._src.upstream import unified

_TEST_UTIL = "jax/_src/test_util.py"
_ADDITIONS = pathlib.Path(__file__).with_name("additions.py")


class _Step(NamedTuple):
  subject: str
  message: str
  names: str  # What it takes from additions.py.
  convert: Callable[[conversions.Source], None]
  tests: dict[str, str]  # Each file to convert, and what to say once it is.


_STEPS = (
    _Step(
        "Add jtu.skip_if_errors and skip_if_smem_exceeded",
        """Tests that outgrow a GPU's shared memory each catch that in their own
        way, which can hide real failures. These helpers skip only on the error
        that they name, and look the device up only once it is raised.

        An earlier helper was dropped for artificial_shared_memory_limit. Going
        over that limit is still a failure, on every GPU.""",
        "_match_error skip_if_errors _SMEM_ERRORS smem_limit"
        " _exceeds_device_smem skip_if_smem_exceeded",
        conversions.overflow_handlers,
        {"pallas/gpu_ops_test.py":
         "skipped on any RESOURCE_EXHAUSTED, even for HBM. That now fails.",
         "pallas/mgpu_attention_test.py":
         "passed on any ValueError that was no overflow. That now fails."}),
    _Step(
        "Add jtu.skip_if_device_kind_matches",
        """It skips a test, or the rest of one, on devices of some names. The
        device is not looked up until the test runs.""",
        "skip_if_device_kind_matches", conversions.device_name_checks,
        {"mosaic/gpu_test.py":
         "used bare `except:` clauses to excuse checks of the generated code on"
         " some GPUs. It now skips those checks there, after its numerical"
         " ones."}),
    _Step(
        "Add jtu.adjust_blocks_for_smem",
        """A test whose blocks do not fit a small GPU is skipped, although the
        kernel could be tested there with smaller ones. This decorator halves
        them after an overflow, and tries the largest first. Blocks that fit
        stay as they are.""",
        "_halvings adjust_blocks_for_smem", conversions.attention_blocks,
        {"pallas/gpu_ops_test.py":
         "now runs its attention tests where it skipped them."}),
    _Step(
        "Add jtu.estimate_dot_smem",
        """It bounds the shared memory of a Triton dot from the buffers that
        the compiler keeps, so that a test can skip a shape that cannot fit
        before compiling it.""",
        "estimate_dot_smem", conversions.dot_guesses,
        {"pallas/ops_test.py":
         "no longer runs rocminfo, or lists shapes for GPUs with 99 KiB."}),
)


def make_series(tree: pathlib.Path) -> tuple[dict[str, str], list[str]]:
  """Returns the patches by file name, and notes on what was left alone."""
  texts: dict[str, str] = {}

  def read(name: str) -> str:
    if name not in texts:
      is_file = (tree / name).is_file()
      texts[name] = (tree / name).read_bytes().decode() if is_file else ""
    return texts[name]

  if not read(_TEST_UTIL):
    raise ValueError(f"{tree} is not a JAX tree: it has no {_TEST_UTIL}. Give"
                     " the root of a checkout.")
  patches, notes, author = {}, [], _author(tree)
  for number, step in enumerate(_STEPS, 1):
    new = {_TEST_UTIL: _add(read(_TEST_UTIL), step.names.split())}
    paragraphs = step.message.split("\n\n")
    for test, effect in step.tests.items():
      source = _parse(name := f"tests/{test}", read(name))
      step.convert(source)
      left = source.left_alone or (
          [] if source.converted else ["its workaround was not found"])
      notes += [f"patch {number}: {name}: {why}; left alone." for why in left]
      if source.converted:
        new[name] = source.edited()
        paragraphs.append(f"{test} {effect}")
    body = "\n\n".join(
        textwrap.fill(" ".join(p.split()), 72) for p in paragraphs)
    slug = re.sub(r"\W+", "-", step.subject)
    patches[f"{number:04}-{slug}.patch"] = (
        f"From {'0' * 40} Mon Sep 17 00:00:00 2001\nFrom: {author}\n"
        f"Date: {email.utils.formatdate()}\n"
        f"Subject: [PATCH {number}/{len(_STEPS)}] {step.subject}\n"
        f"Content-Type: text/plain; charset=UTF-8\n\n{body}\n---\n"
        + "".join(unified.diff(name, read(name), new[name]) for name in new))
    texts |= new
  return patches, notes


def _parse(name: str, text: str) -> conversions.Source:
  try:
    return conversions.Source(text)
  except SyntaxError as error:
    raise ValueError(f"This Python cannot parse {name}: {error}. Use one that"
                     " the tree supports.") from None


def _author(tree: pathlib.Path) -> str:
  """Whoever commits in `tree`, since JAX's CLA check goes by the author."""
  try:
    identity = subprocess.run(
        ["git", "-C", tree, "var", "GIT_AUTHOR_IDENT"], check=True, text=True,
        capture_output=True).stdout
  except (OSError, subprocess.CalledProcessError):
    return "jax_smem_util <author@example.invalid>"
  return identity.rpartition(">")[0] + ">"


def _definitions(source: conversions.Source) -> dict[str, ast.stmt]:
  return {node.name if isinstance(node, ast.FunctionDef) else
          ast.unparse(node.targets[0]): node for node in source.tree.body
          if isinstance(node, ast.FunctionDef | ast.Assign)}


def _add(test_util: str, names: list[str]) -> str:
  """Copies `names` from additions.py, with any import that they need."""
  ours = _parse(_ADDITIONS.name, _ADDITIONS.read_text())
  theirs = _parse(_TEST_UTIL, test_util)
  has = _definitions(theirs)
  if twice := [name for name in names if re.search(rf"\b{name}\b", test_util)]:
    raise ValueError(
        f"{_TEST_UTIL} already has {twice[0]}. The series is for JAX 0.11.0 or"
        " later, with none of these patches applied.")
  if missing := {"device_kind_match", "pattern_search", "is_device_rocm",
                 "device_supports_buffer_donation"} - has.keys():
    raise ValueError(f"{_TEST_UTIL} has no {min(missing)}, which the series"
                     " needs. It is for JAX 0.11.0 and later.")
  lines, used = [], set()
  for node in map(_definitions(ours).__getitem__, names):
    first = node.lineno
    while ours.lines[first - 2].startswith(("@", "#")):
      first -= 1
    lines += [*ours.lines[first - 1:node.end_lineno], ""]
    used |= {getattr(inner, "id", "") for inner in ast.walk(node)}
  # They go after the other skip decorators.
  at = has["device_supports_buffer_donation"].lineno
  theirs.replace(at, at - 1, lines)

  imports = {ast.unparse(node): node for node in theirs.tree.body
             if isinstance(node, ast.Import | ast.ImportFrom)}
  for module in sorted(used & {"inspect", "itertools", "logging", "math"}):
    if f"import {module}" not in imports:
      previous = max(text for text in imports
                     if "import c" < text < f"import {module}")
      at = imports[previous].lineno + 1
      theirs.replace(at, at - 1, [f"import {module}"])
  for text, node in imports.items():
    if isinstance(node, ast.ImportFrom) and node.module == "collections.abc":
      wanted = used & {"Callable", "Generator", "Mapping", "Sequence"}
      listed = sorted(wanted | set(text.split(" import ")[1].split(", ")))
      line = f"from collections.abc import {', '.join(listed)}"
      theirs.replace(node.lineno, node.end_lineno or 0, [line] if len(
          line) <= 80 else ["from collections.abc import (",
                            f"    {', '.join(listed)})"])
  return theirs.edited()
