"""A kernel's exact need, from the compiler. All use of `jax._src` is here.

This file imports no JAX. The modules beside it are loaded on first use.
"""

from collections.abc import Iterator
import contextlib
from typing import NamedTuple


class Figure(NamedTuple):
  """A kernel's need, and the device's words for it if that is too much."""

  bytes: int
  overflow_message: str


class MissingCompilerError(RuntimeError):
  """The compiler for a device is not installed, or cannot be used."""


class KernelError(RuntimeError):
  """A device cannot run a kernel, for a cause other than shared memory."""


@contextlib.contextmanager
def supported_jax() -> Iterator[None]:
  """Explains a failure to import the modules that use JAX's internals."""
  try:
    yield
  except (ImportError, AttributeError) as error:
    import jax

    raise MissingCompilerError(
        f"jax_smem_util cannot measure with JAX {jax.__version__} ({error})."
        " Install a release from 0.8.0 to 0.12.1.") from error
