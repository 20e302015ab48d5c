"""The kernel that `fit` is about, which can be sized with arguments changed."""

from collections.abc import Callable
import re
import sys
from typing import Any

from jax_smem_util._src.common import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import estimates
from jax_smem_util._src.core import refusals
from jax_smem_util._src.core import wrapping
from jax_smem_util._src.fitting import configs
from jax_smem_util._src.fitting import reading
from jax_smem_util._src.kernels import measurement
from jax_smem_util._src.kernels import rejections

KNOWN = ("dot", "matmul", "attention_forward", "attention_backward",
         "paged_attention")
BLOCK = re.compile("(?i)block|tile|^b[mnk]$")
STAGES = re.compile("(?i)stages|concurrent_steps")


class NoKernelError(errors.InputError):
  """The function ran no kernel."""


class FunctionError(refusals.KernelError):
  """The function raised, whether for its arguments or for the GPU."""


class Subject:
  """A kernel with its arguments.

  Attributes:
    name: As it was typed.
    is_known: Whether it is one of those that have an estimate.
    numbers: Its positive integer arguments, given or by default. Those inside a
      config have dotted names.
  """

  def __init__(self, name: str, words: list[str], estimate_only: bool):
    self.name, self.is_known = name, name in KNOWN
    self._estimate_only = estimate_only
    self._estimated: set[devices.Device] = set()
    self._fn = _function(name, estimate_only)
    self._args, self._kwargs = reading.read_call(self._fn, words)
    if self.is_known:
      self._check_known()

    parameters = wrapping.signature(self._fn).parameters
    defaults = {name: parameters[name].default
                for name in list(parameters)[len(self._args):]}
    values = defaults | self._kwargs | configs.whole(self._fn, self._kwargs)
    # Where some of a config's blocks are given, its others are left be.
    spelt_out = {path.partition(".")[0] for path in self._kwargs
                 if BLOCK.search(path.partition(".")[2])}
    self.numbers = {
        path: number for path, number in configs.numbers(values)
        if path.partition(".")[0] not in spelt_out or STAGES.search(path)
        or {path, path.rpartition(".")[0]} & self._kwargs.keys() - spelt_out}

    in_shapes = {size for value in (*self._args, *self._kwargs.values())
                 if isinstance(value, reading.Array)
                 for size in value.sizes if isinstance(size, str)}
    for size in sorted(in_shapes - self.numbers.keys()):
      raise errors.InputError(
          f"A shape names {size}, so give that a size, as in {size}=1024.")
    self._only_in_shapes = in_shapes - parameters.keys()

  def _check_known(self) -> None:
    params = dict(wrapping.signature(self._fn).parameters)
    del params["device"]
    unknown = [*map(str, self._args), *(self._kwargs.keys() - params.keys())]
    missing = [name for name, parameter in params.items()
               if parameter.default is parameter.empty
               and name not in self._kwargs]
    if unknown or missing:
      problem = (f"does not take {', '.join(unknown)}" if unknown
                 else f"needs {', '.join(missing)}")
      raise errors.InputError(
          f"{self.name} {problem}. Its arguments, each given as NAME=VALUE, are"
          f" {', '.join(params)}.")
    self._kwargs["dtype"] = reading.read_dtype(self._kwargs["dtype"])

  def arguments(
      self, changes: dict[str, int]
  ) -> tuple[dict[str, Any], list[str]]:
    """Returns its keyword arguments but for arrays, as `as_json` does."""
    return configs.as_json(configs.whole(self._fn, {
        name: value for name, value in (self._kwargs | changes).items()
        if name not in self._only_in_shapes
        and not isinstance(value, reading.Array)}))

  def size(
      self, gpu: devices.Device, changes: dict[str, int]
  ) -> measurement.Measurement:
    """Raises KernelError if the GPU refuses it, or if it raises itself."""
    size = self._size_known if self.is_known else self._size_users
    return size(gpu, self._kwargs | changes)

  def _size_known(
      self, gpu: devices.Device, kwargs: dict[str, Any]
  ) -> measurement.Measurement:
    with errors.reading_input():
      estimate = self._fn(device=gpu, **kwargs)
    if not self._estimate_only and gpu not in self._estimated:
      from jax_smem_util._src.fitting import known_kernels

      try:
        return known_kernels.measure(self.name, gpu, **kwargs)
      except errors.MissingCompilerError as error:
        print(f"  Estimating instead. {error}", file=sys.stderr)
        self._estimated.add(gpu)
    kernel = measurement.Kernel("the kernel", estimate)
    return measurement.Measurement((kernel,), gpu, exact=False)

  def _size_users(
      self, gpu: devices.Device, kwargs: dict[str, Any]
  ) -> measurement.Measurement:
    import jax

    def filled(value: object) -> object:
      if isinstance(value, reading.Array):
        return value.given(self.numbers | kwargs)
      return value

    def call(args: Any, kwargs: Any) -> None:  # A keyword may be `device`.
      try:
        self._fn(*args, **kwargs)
      except (errors.MissingCompilerError, refusals.KernelError):
        raise
      except Exception as error:
        if rejections.find(error, gpu):
          raise
        if isinstance(error, NotImplementedError):  # "Not on this GPU."
          raise refusals.KernelError(
              f"{gpu.kind} cannot run {self.name}: {error}", str(error)
          ) from None
        why = f"{type(error).__name__}: {error}"
        raise FunctionError(f"{self.name} raised {why}", why) from None

    call.__name__ = self.name
    args = list(map(filled, self._args))
    keywords = {name: filled(value) for name, value in kwargs.items()
                if name not in self._only_in_shapes}
    is_wide = any(map(_has_64_bits, [*args, *keywords.values()]))
    keywords = configs.whole(self._fn, keywords)
    with jax.enable_x64(jax.config.jax_enable_x64 or is_wide):
      result = measurement.measure(call, args, keywords, device=gpu)
    if result.not_checked and not result.kernels:
      raise errors.MissingCompilerError(" ".join(result.not_checked))
    if not result.kernels:
      raise NoKernelError("no kernel")
    return result


def _function(name: str, estimate_only: bool) -> Callable[..., Any]:
  if name in KNOWN:
    return getattr(estimates, name)
  if estimate_only:
    raise errors.InputError(f"Only {', '.join(KNOWN)} have an estimate.")
  if ":" not in name:
    raise errors.InputError(
        f"Unknown kernel {name!r}. Give module:function, or one of"
        f" {', '.join(KNOWN)}.")
  return reading.load(name)


def _has_64_bits(value: object) -> bool:
  """Whether an array or a type needs jax_enable_x64."""
  name = str(getattr(value, "dtype", value))
  return name in ("float64", "int64", "uint64")
