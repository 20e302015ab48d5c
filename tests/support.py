"""Helpers that the outer layer's tests share."""

import atexit
import contextlib
import importlib.util
import io
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import textwrap
import time
from unittest import mock

from absl.testing import parameterized
import jax

import jax_smem_util as jsu
from jax_smem_util._src.cli import main
from jax_smem_util._src.toolchain import plugins

ROOT = pathlib.Path(__file__).resolve().parent.parent
STORED = ROOT / "tests/stored"  # Files that earlier releases wrote.
# What must be installed, so that its absence is a failure and no skip.
REQUIRED = os.environ.get("EXTRAS", "cuda" if os.environ.get("CI") else "")
ASSEMBLES_MOSAIC = jax.__version_info__ >= (0, 10) and not plugins.why_missing(
    jsu.get_device("H100"))
# It has 99 KiB, and runs Mosaic GPU with every JAX.
SMALL = "RTX PRO 6000"
SMALL_KIND = "NVIDIA RTX PRO 6000 Blackwell"
MEASURE = """
import programs, jax_smem_util as jsu
fn, args = programs.matmul(64)
print(jsu.measure(fn, *args, device="{}").bytes)
"""
# No earlier run's figures may hide a change to the code that finds them.
_CACHE = tempfile.TemporaryDirectory()
atexit.register(_CACHE.cleanup)


def measure(program, device="L4"):
  fn, args = program
  return jsu.measure(fn, *args, device=device)


def through(caller, function, line=1):
  """Returns a function that calls `function` from "module:name", at `line`."""
  module, name = caller.split(":")
  scope = {"__name__": module, "function": function}
  source = "\n" * (line - 1) + f"def {name}(*args): return function(*args)"
  exec(compile(source, f"{module}.py", "exec"), scope)
  return scope[name]


def environment(**variables):
  """For a new process on the CPU, free of this one's test runner."""
  inherited = {
      name: value for name, value in os.environ.items()
      if not name.startswith(
          ("TEST", "PYTEST", "XML_", "PYTHONSAFEPATH", "JAX_SMEM_DEVICE",
           "JAX_SMEM_REPORT"))}
  path = [pathlib.Path(jsu.__file__).parent.parent, ROOT / "tests",
          *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
  return inherited | {
      "JAX_PLATFORMS": "cpu",
      "PYTHONPATH": os.pathsep.join(map(str, path))} | variables


class TestCase(parameterized.TestCase):
  """Gives each test a folder, and runs Python in it."""

  def setUp(self):
    super().setUp()
    folder = self.enter_context(tempfile.TemporaryDirectory())
    self.folder = pathlib.Path(folder)

  def use_cache(self, folder):
    self.cache = folder
    self.enter_context(
        mock.patch.dict(os.environ, JAX_SMEM_CACHE_DIR=str(folder)))

  def _require(self, extra, cause):
    if cause:
      (self.fail if extra in REQUIRED.split(",") else self.skipTest)(cause)

  def require_compiler(self, device):
    device = jsu.get_device(device)
    self._require(device.platform, plugins.why_missing(device))

  def require_triton(self, device="L4"):
    self.require_compiler(device)
    if not importlib.util.find_spec("jax.experimental.pallas.triton"):
      self.skipTest("this JAX has no Pallas-Triton")

  def require_jax_triton(self):
    self.require_compiler("L4")
    self.require_module("jax_triton", "triton")

  def require_module(self, name, extra):
    if not importlib.util.find_spec(name):
      self._require(extra, f"{name} is not installed")

  def require_assembler_for_mosaic(self):
    self.require_compiler("H100")
    if not ASSEMBLES_MOSAIC:
      self.skipTest("this JAX assembles Mosaic GPU only beside a GPU")

  def cli(self, *args, status=0):
    """Runs a command in this process, and returns its output and errors."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
      self.assertEqual(main.main(list(map(str, args))), status, err.getvalue())
    return out.getvalue(), err.getvalue()

  def write(self, name, text):
    path = self.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path

  def python(self, *args, status=0, **variables):
    result = subprocess.run(
        [sys.executable, *map(str, args)], cwd=self.folder, text=True,
        capture_output=True, timeout=600, env=environment(**variables))
    self.assertEqual(result.returncode, status, result.stdout + result.stderr)
    return result

  def assert_process_ends(self, pid):
    for _ in range(100):
      try:
        if ") Z" in pathlib.Path(f"/proc/{pid}/stat").read_text():
          return
      except OSError:
        return
      time.sleep(0.1)
    self.fail(f"process {pid} is still running")

  def script(self, text, **options):
    return self.python(self.write("script.py", text), **options)

  def pytest(self, *args, **options):
    return self.python(
        "-m", "pytest", "-p", "jax_smem_util.pytest_plugin", "-q", *args,
        **options)

  def read_record(self, name="record.jsonl"):
    lines = (self.folder / name).read_text().splitlines()
    return [json.loads(line) for line in lines]

  def hide_compilers(self):
    """Returns a PYTHONPATH under which JAX's GPU plugins cannot be found."""
    self.write("hidden/jax_plugins/__init__.py", "")
    return os.pathsep.join([str(self.folder / "hidden"), *sys.path,
                            str(pathlib.Path(jsu.__file__).parent.parent)])


class TritonTestCase(TestCase):
  """Has Pallas-Triton, and its compiler for NVIDIA."""

  def setUp(self):
    super().setUp()
    self.require_triton()
    self.use_cache(pathlib.Path(_CACHE.name))


class CompilingTestCase(TritonTestCase):
  """Has an empty cache too."""

  def setUp(self):
    super().setUp()
    self.use_cache(self.folder / "cache")
