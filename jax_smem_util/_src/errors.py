"""Why a kernel cannot be checked. This file imports no JAX."""


class MissingCompilerError(RuntimeError):
  """The compiler for a device is not installed, or cannot be used."""


class MissingPluginError(MissingCompilerError):
  """A kernel cannot be sized without XLA's plugin, and there is none."""


class UnsizableError(MissingCompilerError):
  """No compiler of ours can size a kernel, which may well run."""


def unsupported_jax(cause: object) -> MissingCompilerError:
  import jax

  return MissingCompilerError(
      f"jax_smem_util cannot measure with JAX {jax.__version__} ({cause})."
      " Install a release from 0.8.0 to 0.12.2.")
