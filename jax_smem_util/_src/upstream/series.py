"""Writes the series of small patches for JAX, for `git am`."""

import ast
from collections.abc import Callable
import dataclasses
import email.utils
import pathlib
import re
import subprocess
import textwrap

from jax_smem_util._src.common import errors
from jax_smem_util._src.upstream import conversions
from jax_smem_util._src.upstream import sources

_TEST = "smem_test_util_test"
_TEST_UTIL = "jax/_src/test_util.py"
_ANCHOR = "device_supports_buffer_donation"  # It follows the skip decorators.
_NEEDED = ("is_device_rocm", _ANCHOR)
_MODULES = ("inspect", "itertools", "logging", "math")
_PACKAGES = ("collections.abc", "contextlib")


@dataclasses.dataclass(frozen=True)
class _Step:
  """One patch."""

  subject: str
  message: str
  # What it does to each of `callers`.
  convert: Callable[[sources.Source], None]
  callers: tuple[str, ...]  # Files in JAX's tests folder.
  helpers: tuple[str, ...] = ()  # What it takes from additions.py.
  tests: tuple[str, ...] = ()  # What it takes from addition_tests.py.


_STEPS = (
    _Step(
        "Do not swallow ValueErrors in the Mosaic GPU attention test",
        """Its handler skips on an overflow of shared memory, and did not raise
        any other ValueError, so the test passed on one.""",
        conversions.swallowed_errors, ("pallas/mgpu_attention_test.py",)),
    _Step(
        "Skip attention tests only when shared memory runs out",
        """They skipped on any RESOURCE_EXHAUSTED, which is also the status of
        exhausted HBM. That now fails.""",
        conversions.skips_on_any_resource, ("pallas/gpu_ops_test.py",)),
    _Step(
        "Catch only AssertionError around checks of generated code",
        """On some GPUs, these checks skip if they fail. A bare `except:`
        also turned any other error there, even an interrupt, into a skip. The
        assertions still run on every GPU.""",
        conversions.bare_excepts, ("mosaic/gpu_test.py",)),
    _Step(
        "Ask the device for its shared memory, and not rocminfo",
        """The test parsed rocminfo's output, and fell back on 64 KiB in
        silence. It already reads the same limit from the device.""",
        conversions.rocminfo, ("pallas/ops_test.py",)),
    _Step(
        "Compare Mosaic GPU tests' formulas with the GPU's shared memory",
        """They were compared only with a figure just under an H100's. That
        stays as a cap, since some formulas leave buffers out, and so nothing
        changes on an H100. A kernel that outgrows its formula still fails.""",
        conversions.formulas,
        ("pallas/mgpu_matmul_test.py", "pallas/mgpu_ragged_dot_test.py",
         "pallas/mgpu_collective_matmul_test.py"),
        helpers=("smem_limit",), tests=("fake_device", "SmemLimitTest")),
    _Step(
        "Add jtu.skip_if_device_kind_matches",
        """It skips a test, or the rest of one, on devices of some names or
        architectures. The device is not looked up until the test runs.""",
        conversions.rocm_skips, ("pallas/export_back_compat_pallas_test.py",),
        helpers=("_wrap_tests", "_device_matches", "_SkipOnDevice",
                 "skip_if_device_kind_matches"),
        tests=("run_tests", "SkipIfDeviceKindMatchesTest")),
    _Step(
        "Add jtu.skip_if_errors",
        """Tests that outgrow a GPU's shared memory each catch that in their own
        way. This helper skips only on the error that it names, and never on a
        failed assertion. Each caller covers the lines that its handler did.""",
        conversions.overflow_handlers,
        ("pallas/gpu_ops_test.py", "pallas/mgpu_attention_test.py"),
        helpers=("_error_text", "_SkipOnError", "skip_if_errors"),
        tests=("SkipIfErrorsTest",)),
    _Step(
        "Add jtu.adjust_blocks_for_smem",
        """A test whose blocks do not fit a small GPU is skipped, although the
        kernel could be tested there with smaller ones. This decorator halves
        them after an overflow, and tries the largest first. Blocks that fit
        stay as they are.""",
        conversions.attention_blocks, ("pallas/gpu_ops_test.py",),
        helpers=("_is_smem_exceeded", "_halvings", "adjust_blocks_for_smem"),
        tests=("OVERFLOW", "AdjustBlocksForSmemTest",)),
    _Step(
        "Add jtu.estimate_dot_smem",
        """It bounds the shared memory of a Triton dot from the buffers that
        the compiler keeps, so that a test can skip a shape that cannot fit
        before compiling it. That takes the place of a formula for ROCm, and of
        a list of shapes for GPUs with 99 KiB. The skip of very large tiles
        stays as it was, and still does not apply on ROCm.""",
        conversions.dot_guesses, ("pallas/ops_test.py",),
        helpers=("estimate_dot_smem",), tests=("EstimateDotSmemTest",)),
)


class _Tree:
  """A checkout, as the patches so far would leave it."""

  def __init__(self, root: pathlib.Path):
    self._root = root
    self._changed: dict[str, str] = {}

  def read(self, name: str) -> str | None:
    if name in self._changed:
      return self._changed[name]
    path = self._root / name
    return path.read_bytes().decode() if path.is_file() else None

  def change(self, name: str, text: str) -> str:
    """Returns the diff."""
    diff = sources.diff(name, self.read(name), text)
    self._changed[name] = text
    return diff


def make_series(root: pathlib.Path) -> tuple[dict[str, str], list[str]]:
  """Returns the patches by file name, and notes on what was left alone."""
  tree = _Tree(root)
  if not tree.read(_TEST_UTIL):
    raise errors.InputError(
        f"{root} is not a JAX tree: it has no {_TEST_UTIL}."
        " Give the root of a checkout.")
  notes: list[str] = []
  tests: list[str] = []
  diffs = {}
  for step in _STEPS:
    diff = _convert_callers(step, tree, notes)
    if step.helpers:
      tests += step.tests
      diff = _add_helpers(step, tree, tests) + diff
    if diff:  # A bug that JAX has since fixed needs no patch.
      diffs[step] = diff

  patches, author = {}, _author(root)
  for number, (step, diff) in enumerate(diffs.items(), 1):
    slug = re.sub(r"\W+", "-", step.subject)
    paragraphs = [textwrap.fill(" ".join(paragraph.split()), 72)
                  for paragraph in step.message.split("\n\n")]
    message = "\n\n".join(paragraphs)
    patches[f"{number:04}-{slug}.patch"] = (
        f"From {'0' * 40} Mon Sep 17 00:00:00 2001\nFrom: {author}\n"
        f"Date: {email.utils.formatdate()}\n"
        f"Subject: [PATCH {number}/{len(diffs)}] {step.subject}\n"
        f"Content-Type: text/plain; charset=UTF-8\n\n{message}\n---\n{diff}")
  return patches, notes


def _convert_callers(step: _Step, tree: _Tree, notes: list[str]) -> str:
  diff = ""
  for caller in step.callers:
    name = f"tests/{caller}"
    source = sources.Source(name, tree.read(name) or "")
    step.convert(source)
    if source.converted:
      diff += tree.change(name, source.edited())
    elif not source.left_alone:
      source.left_alone.append("its workaround was not found")
    notes += [f'"{step.subject}": {name}: {why}; left alone.'
              for why in source.left_alone]
  return diff


def _add_helpers(step: _Step, tree: _Tree, tests: list[str]) -> str:
  test_util = tree.read(_TEST_UTIL) or ""
  diff = tree.change(_TEST_UTIL, _with_helpers(test_util, step.helpers))
  build = tree.read("tests/BUILD")
  if build and f'"{_TEST}"' not in build:
    diff += tree.change("tests/BUILD", build + sources.test_target(_TEST))
  return diff + tree.change(f"tests/{_TEST}.py", _test_file(tests))


def _author(root: pathlib.Path) -> str:
  """Whoever commits in `root`, since JAX's CLA check goes by the author."""
  try:
    identity = subprocess.run(
        ["git", "-C", root, "var", "GIT_AUTHOR_IDENT"], check=True, text=True,
        capture_output=True).stdout
  except (OSError, subprocess.CalledProcessError):
    return "jax_smem_util <author@example.invalid>"
  return identity.rpartition(">")[0] + ">"


def _ours(name: str) -> sources.Source:
  text = pathlib.Path(__file__).with_name(name).read_text()
  return sources.Source(name, text)


def _text_of(source: sources.Source, node: ast.stmt) -> str:
  return "\n".join(source.lines(source.start_of(node), sources.end_of(node)))


def _with_helpers(test_util: str, names: tuple[str, ...]) -> str:
  """Returns test_util.py with `names` from additions.py, and their imports."""
  ours, theirs = _ours("additions.py"), sources.Source(_TEST_UTIL, test_util)
  for name in names:
    if re.search(rf"(?m)^(def|class) {name}\b", test_util):
      raise errors.InputError(
          f"{_TEST_UTIL} already has {name}. The series is for JAX 0.11.0 or"
          " later, with none of its helpers added.")
  for name in _NEEDED:
    if name not in theirs.definitions():
      raise errors.InputError(
          f"{_TEST_UTIL} has no {name}, which the series needs. It"
          " is for JAX 0.11.0 and later.")
  lines, used = [], set()
  for name in names:
    node = ours.definitions()[name]
    lines += [_text_of(ours, node), ""]
    used.update(sources.names_in(node))
  theirs.insert(theirs.start_of(theirs.definitions()[_ANCHOR]), lines)
  _import_modules(theirs, sorted(used.intersection(_MODULES)))
  for node in ours.imports():
    if isinstance(node, ast.ImportFrom) and node.module in _PACKAGES:
      wanted = used.intersection(alias.name for alias in node.names)
      _import_from(theirs, node.module, wanted)
  return theirs.edited()


def _import_modules(source: sources.Source, modules: list[str]) -> None:
  """Adds each in order among the standard library's, from `collections` on."""
  ends = {ast.unparse(node): sources.end_of(node) for node in source.imports()}
  for module in modules:
    line = f"import {module}"
    if line not in ends:
      previous = max(other for other in ends if "import c" < other < line)
      source.insert(ends[previous] + 1, [line])


def _import_from(source: sources.Source, package: str, names: set[str]) -> None:
  for node in source.imports():
    present = {alias.name for alias in node.names}
    if getattr(node, "module", None) == package and not names <= present:
      listed = ", ".join(sorted(names | present))
      lines = [f"from {package} import {listed}"]
      if len(lines[0]) > 80:
        lines = [f"from {package} import (", f"    {listed})"]
      source.replace(node.lineno, sources.end_of(node), lines)


def _test_file(names: list[str]) -> str:
  """Returns a file of tests with `names` from addition_tests.py."""
  ours = _ours("addition_tests.py")
  main = ours.tree.body[-1]
  parts = [_text_of(ours, ours.definitions()[name]) for name in names]
  body = "\n\n\n".join([*parts, _text_of(ours, main)])
  header = ours.lines(ours.imports()[0].lineno, ours.imports()[-1].lineno)
  # JAX's linter allows no import that the tests so far do not use.
  used = sources.names_in(ast.parse(body))
  header = [line for line in header if not line or line.split()[-1] in used]
  return sources.licence() + "\n".join([*header, "", body, ""])
