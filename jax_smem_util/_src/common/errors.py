"""Why something cannot be done. This file imports no JAX."""

from collections.abc import Iterator
import contextlib


class InputError(ValueError):
  """A mistake in the user's input. A command shows it with no traceback."""


@contextlib.contextmanager
def reading_input() -> Iterator[None]:
  """Turns the core's ValueErrors and TypeErrors into InputErrors."""
  try:
    yield
  except (ValueError, TypeError) as error:
    raise InputError(str(error)) from None


class MissingCompilerError(RuntimeError):
  """A kernel cannot be sized, as its compiler is missing or cannot be used.

  The message says what to install. It is also raised for a release of JAX that
  lacks something which this library relies on.
  """


class MissingPluginError(MissingCompilerError):
  """A kernel cannot be sized without XLA's plugin, and there is none."""


class UnsizableError(Exception):
  """No compiler of ours can size a kernel, which may well run."""


def unsupported_jax(cause: object) -> MissingCompilerError:
  """Returns the error for a JAX whose internals are not as we expect."""
  import jax

  return MissingCompilerError(
      f"jax_smem_util cannot measure with JAX {jax.__version__} ({cause})."
      " Install a release from 0.8.0 to 0.12.2.")
