"""Why a kernel has no figure. This file imports no JAX."""

from collections.abc import Iterator
import contextlib


class MissingCompilerError(RuntimeError):
  """The compiler for a device is not installed, or cannot be used."""


class KernelError(RuntimeError):
  """A device cannot run a kernel, for a cause other than shared memory."""


class NoVerdictError(KernelError):
  """The compiler crashed or ran out of time, which says nothing of a kernel."""


def unsupported_jax(cause: object) -> MissingCompilerError:
  import jax

  return MissingCompilerError(
      f"jax_smem_util cannot measure with JAX {jax.__version__} ({cause})."
      " Install a release from 0.8.0 to 0.12.1.")


@contextlib.contextmanager
def supported_jax() -> Iterator[None]:
  """Explains a failure to import or patch JAX's internals."""
  try:
    yield
  except (ImportError, AttributeError) as error:
    raise unsupported_jax(error) from error
