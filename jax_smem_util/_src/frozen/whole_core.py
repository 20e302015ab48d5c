"""Writes the patch that adds this package's core to a JAX tree.

The core's modules and tests are copied with only their imports changed, so the
patch cannot drift from the package.
"""

import ast
import pathlib
import re

import jax_smem_util
from jax_smem_util._src import errors
from jax_smem_util._src.upstream import sources

_SKIPS = ("wrapping", "gpus", "names", "devices", "overflows", "outcomes",
          "arguments", "skips")
_REST = ("refusals", "blocks", "layouts", "estimates")

_ROOT = pathlib.Path(__file__).parents[2]
_TEST_UTIL = "jax/_src/test_util.py"
_PACKAGE = "jax/_src/smem_util"
_EXPORTS = re.compile(r"from jax\._src\.smem_util import \(.*?\)\n", re.DOTALL)
# Releases up to 0.9.0 define these themselves.
_SUPERSEDED = {
    "device_kind_matches", "skip_if_errors",
    "skip_if_mosaic_gpu_exceeds_shared_memory",
    "skip_if_triton_exceeds_shared_memory"}


def make_patch(tree: pathlib.Path, *, skips_only: bool = False) -> str:
  """Returns a patch for `git apply` in `tree`, which is left as it is."""
  if not (tree / _TEST_UTIL).is_file():
    raise errors.InputError(
        f"{tree} is not a JAX tree: it has no {_TEST_UTIL}. Give a checkout's"
        " root, or the site-packages folder that holds jax.")
  modules = _SKIPS if skips_only else _SKIPS + _REST
  new = [m for m in modules if not (tree / _PACKAGE / f"{m}.py").exists()]
  if not new:
    raise errors.InputError(
        f"{tree} is already patched: {_PACKAGE} is there. Revert that first.")

  def read(name: str) -> str | None:
    path = tree / name
    return path.read_bytes().decode() if path.is_file() else None

  public = _public_names(modules)
  test_util, exported = _add_exports(read(_TEST_UTIL) or "", list(public))
  files = {_TEST_UTIL: test_util, f"{_PACKAGE}/__init__.py": _init(public)}
  files |= {f"{_PACKAGE}/{m}.py": _port(_ROOT / f"_src/core/{m}.py")
            for m in modules}
  if (build := read("jax/_src/BUILD")) is not None:
    files["jax/_src/BUILD"] = _add_sources(build)
  if (tree / "tests").is_dir() and (tree / "jax" / "BUILD").exists():
    tests = {f"smem_util_{m}_test": source for m in new
             if (source := _core_tests() / f"{m}_test.py").exists()}
    files |= {f"tests/{name}.py": _port_test(source, exported)
              for name, source in tests.items()}
    if (build := read("tests/BUILD")) is not None:
      targets = [sources.test_target(name, "hypothesis", "numpy")
                 for name in tests]
      files["tests/BUILD"] = build + "".join(targets)
  return "".join(sources.diff(name, read(name), files[name])
                 for name in sorted(files))


def _core_tests() -> pathlib.Path:
  in_checkout = _ROOT.parent / "tests" / "core"
  in_wheel = _ROOT / "core_tests"
  return in_wheel if in_wheel.is_dir() else in_checkout


def _public_names(modules: tuple[str, ...]) -> dict[str, str]:
  """Maps each of the package's public names in `modules` to its import."""
  homes = {name: getattr(getattr(jax_smem_util, name), "__module__", "")
           .rpartition(".")[2] for name in jax_smem_util.__all__}
  names = {name: f"from jax._src.smem_util.{home} import {name}"
           for name, home in homes.items() if home in modules}
  if "estimates" in modules:
    names["estimate"] = "from jax._src.smem_util import estimates"
  return dict(sorted(names.items()))


def _init(public: dict[str, str]) -> str:
  imports = sorted(f"{line} as {name}\n" for name, line in public.items())
  docstring = '"""Test helpers for GPUs with little shared memory."""\n\n'
  return sources.licence() + docstring + "".join(imports)


def _add_exports(source: str, names: list[str]) -> tuple[str, list[str]]:
  """Imports `names` into test_util, except those that mean something else."""
  source = _EXPORTS.sub("", source)
  lines = source.splitlines(keepends=True)
  body = ast.parse(source).body
  defined: dict[str, ast.stmt] = {}
  for node in body:
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
      defined[node.name] = node
    elif isinstance(node, ast.Assign):
      defined[ast.unparse(node.targets[0])] = node

  # Where JAX's own skips take substrings, ours serve their callers. Where they
  # take regular expressions, they must stay.
  search = defined.get("pattern_search")
  if search and "re.search" not in ast.unparse(search):
    for name in _SUPERSEDED & defined.keys():
      node = defined.pop(name)
      end = node.end_lineno or node.lineno
      end += not lines[end].strip()  # And the blank line after it.
      lines[node.lineno - 1:end] = [""] * (end - node.lineno + 1)

  exported = [name for name in names if name not in defined]
  after = next((node for node in body if isinstance(node, ast.ImportFrom)
                and node.module == "jax._src.public_test_util"), None)
  if after is None or after.end_lineno is None:
    raise errors.InputError(
        f"{_TEST_UTIL} does not look like that of JAX 0.8.0 or later: it does"
        " not import from jax._src.public_test_util.")
  lines[after.end_lineno - 1] += "".join([
      "from jax._src.smem_util import (\n",
      *(f"    {name} as {name},\n" for name in exported), ")\n"])
  return "".join(lines), exported


def _port(source: pathlib.Path) -> str:
  return sources.licence() + source.read_text().replace(
      "from jax_smem_util._src.core import", "from jax._src.smem_util import")


def _port_test(source: pathlib.Path, exported: list[str]) -> str:
  """Rewrites one of the core's tests to go through JAX's test_util."""
  text = re.sub(
      r"\bjsu\.(\w+)",
      lambda m: f"{'jtu' if m[1] in exported else 'smem_util'}.{m[1]}",
      _port(source))
  # Some patch the environment or the logs, which JAX's threads share.
  text = re.sub(
      r"(?m)^class \w+Test\(", r"@jtu.thread_unsafe_test_class()\n\g<0>", text)
  imports = "from jax._src import test_util as jtu"
  if re.search(r"(?<!\.)\bsmem_util\.", text):
    imports = f"from jax._src import smem_util\n{imports}"
  return text.replace("import jax_smem_util as jsu", imports).replace(
      "absltest.main()", "absltest.main(testLoader=jtu.JaxTestLoader())")


def _add_sources(build: str) -> str:
  glob = ' + glob(["smem_util/*.py"])'
  patched, count = re.subn(
      r'name = "test_util",\s+srcs = \[[^\]]*\]', rf"\g<0>{glob}",
      build.replace(glob, ""))
  if count != 1:
    raise errors.InputError(
        "jax/_src/BUILD has no test_util target to add files to.")
  return patched
