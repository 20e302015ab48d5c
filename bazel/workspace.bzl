"""Runs Python targets in an installed environment, so that nothing is fetched."""

_BUILD = """
load("@bazel_tools//tools/python:toolchain.bzl", "py_runtime_pair")

py_runtime(name = "runtime", interpreter_path = {python}, python_version = "PY3")

py_runtime_pair(name = "runtimes", py3_runtime = ":runtime")

toolchain(
    name = "toolchain",
    toolchain = ":runtimes",
    toolchain_type = "@bazel_tools//tools/python:toolchain_type",
)
"""

# Fails if a package is missing, and otherwise prints the interpreter.
_PROBE = """
import importlib.metadata, sys
for name in ("absl-py", "jax", "jaxlib", "numpy"):
  importlib.metadata.version(name)
print(sys.executable)
"""

def _python_repository_impl(ctx):
    python = ctx.os.environ.get("JAX_SMEM_PYTHON") or "python3"
    result = ctx.execute([python, "-c", _PROBE])
    if result.return_code:
        fail("{} is not a Python with absl-py and JAX. ".format(python) +
             "Activate an environment that has them, or set JAX_SMEM_PYTHON.\n" +
             result.stderr)
    ctx.file("BUILD", _BUILD.format(python = repr(result.stdout.strip())))

_python_repository = repository_rule(
    implementation = _python_repository_impl,
    environ = ["JAX_SMEM_PYTHON", "PATH"],
    local = True,
)

def installed_python(name = "installed_python"):
    """Uses $JAX_SMEM_PYTHON, or else python3 on PATH, with its packages.

    Args:
      name: The repository to create.
    """
    _python_repository(name = name)
    native.register_toolchains("@{}//:toolchain".format(name))
