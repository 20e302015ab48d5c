"""Why something cannot be done. This file imports no JAX."""

from collections.abc import Iterator
import contextlib


class InputError(ValueError):
  """The user's to mend, so a command shows it with no traceback."""


@contextlib.contextmanager
def reading_input() -> Iterator[None]:
  """For the core, which checks its arguments with Python's own errors."""
  try:
    yield
  except (ValueError, TypeError) as error:
    raise InputError(str(error)) from None


class MissingCompilerError(RuntimeError):
  """The compiler for a device is not installed, or cannot be used."""


class MissingPluginError(MissingCompilerError):
  """A kernel cannot be sized without XLA's plugin, and there is none."""


class UnsizableError(Exception):
  """No compiler of ours can size a kernel, which may well run."""


def unsupported_jax(cause: object) -> MissingCompilerError:
  import jax

  return MissingCompilerError(
      f"jax_smem_util cannot measure with JAX {jax.__version__} ({cause})."
      " Install a release from 0.8.0 to 0.12.2.")
