"""The kernel that `fit` is about, which can be sized with arguments changed."""

from collections.abc import Callable
import inspect
import sys
from typing import Any

from jax_smem_util._src import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import estimates
from jax_smem_util._src.core import refusals
from jax_smem_util._src.fitting import configs
from jax_smem_util._src.fitting import reading
from jax_smem_util._src.kernels import measurement
from jax_smem_util._src.kernels import rejections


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
    self.name, self.is_known = name, name in reading.KNOWN
    self._args, self._kwargs = reading.parse(words)
    self._estimate_only = estimate_only
    self._estimated: set[devices.Device] = set()
    self._fn: Callable[..., Any]
    if self.is_known:
      reading.check_known(name, self._args, self._kwargs)
      self._fn = getattr(estimates, name)
    elif estimate_only:
      raise errors.InputError(
          f"Only {', '.join(reading.KNOWN)} have an estimate.")
    else:
      self._fn = reading.load(name)

    with errors.reading_input():  # It may be no function.
      parameters = inspect.signature(self._fn).parameters
    self._name_trailing_numbers(list(parameters.values()))
    values = {name: each.default for name, each in parameters.items()}
    values |= configs.whole(self._fn, self._kwargs)
    for argument, value in list(values.items()):
      if not any(each.startswith(f"{argument}.") for each in self._kwargs):
        values |= configs.numbers_in(argument, value)
    values |= self._kwargs
    self.numbers = {name: value for name, value in values.items()
                    if type(value) is int and value > 0}
    in_shapes = reading.names_in_shapes(
        [*self._args, *self._kwargs.values()])
    for size in sorted(in_shapes - self.numbers.keys()):
      raise errors.InputError(
          f"A shape names {size}, so give that a size, as in {size}=1024.")
    self._only_in_shapes = in_shapes - parameters.keys()

  def _name_trailing_numbers(self, parameters: list[inspect.Parameter]) -> None:
    """Numbers given by position are changed by name, like the others."""
    while self._args and type(self._args[-1]) is int:
      position = len(self._args) - 1
      if position >= len(parameters):
        return
      parameter = parameters[position]
      if parameter.kind is not parameter.POSITIONAL_OR_KEYWORD:
        return
      self._kwargs[parameter.name] = self._args.pop()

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
              f"{gpu.kind} cannot run {self.name}: {error}") from None
        raise FunctionError(
            f"{self.name} raised {type(error).__name__}: {error}") from None

    call.__name__ = self.name
    args = list(map(filled, self._args))
    keywords = {name: filled(value) for name, value in kwargs.items()
                if name not in self._only_in_shapes}
    is_wide = reading.has_64_bits([*args, *keywords.values()])
    keywords = configs.whole(self._fn, keywords)
    with jax.enable_x64(jax.config.jax_enable_x64 or is_wide):
      result = measurement.measure(call, args, keywords, device=gpu)
    if result.not_checked and not result.kernels:
      raise errors.MissingCompilerError(" ".join(result.not_checked))
    if not result.kernels:
      raise NoKernelError("no kernel")
    return result
