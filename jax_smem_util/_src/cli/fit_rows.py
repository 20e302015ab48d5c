"""Works out the rows of `fit`: each GPU's need, and what to change."""

from collections.abc import Callable, Iterator
import dataclasses
import inspect
import re
import sys
import time
from typing import Any

from jax_smem_util._src.cli import fit_arguments
from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import measurement
from jax_smem_util._src.core import blocks
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import estimates

NO_KERNEL = "no kernel"
_SLOW = 3  # Seconds after which each compile is announced.
# The rules by which known kernels' blocks may shrink.
_RULES: dict[str, dict[str, Any]] = {
    "attention_backward": {  # Its two loops share a grid.
        "scale": {"block_q_dq": "block_kv_dkv"}},
    "paged_attention": {
        "floor": {"pages_per_compute_block": 1},
        "valid": lambda pages_per_compute_block, page_size: (
            pages_per_compute_block * page_size >= 16)},
}
_BLOCK = re.compile("(?i)block|tile|^b?[mnk]$")
_STAGES = re.compile("(?i)stages|concurrent_steps")
_WARPS = re.compile("(?i)warps")


@dataclasses.dataclass
class Row:
  """One GPU's result. `need` is None where `error` says why."""

  device: str
  arch: str | None
  limit: int
  need: int | None = None
  exact: bool = False
  fits: bool = False
  largest_blocks: dict[str, int] | None = None
  error: str | None = None


class Subject:
  """A kernel with its arguments, which can be sized with some changed."""

  def __init__(self, kernel: str, words: list[str], estimate_only: bool):
    self._kernel, self._start = kernel, time.monotonic()
    self._args, self._kwargs = fit_arguments.parse(words)
    self._is_known = kernel in fit_arguments.KNOWN
    self._estimate_only = estimate_only
    self._estimated: set[devices.Device] = set()
    self._results: dict[Any, Any] = {}
    self.has_crashed = False
    self._fn: Callable[..., Any]
    if self._is_known:
      fit_arguments.check_known(kernel, self._args, self._kwargs)
      self._fn = getattr(estimates, kernel)
    elif estimate_only:
      raise ValueError(
          f"Only {', '.join(fit_arguments.KNOWN)} have an estimate.")
    else:
      self._fn = fit_arguments.load(kernel)
    params = inspect.signature(self._fn).parameters
    # Numbers given by position are changed by name, like the others.
    while self._args and type(self._args[-1]) is int and (
        (param := list(params.values())[len(self._args) - 1:][:1])
        and param[0].kind is param[0].POSITIONAL_OR_KEYWORD):
      self._kwargs[param[0].name] = self._args.pop()
    values = {name: p.default for name, p in params.items()} | self._kwargs
    self._numbers = {name: value for name, value in values.items()
                     if type(value) is int and value > 0}
    # A bare m, n or k of a user's is more likely the problem's size.
    self.blocks = {name: value for name, value in self._numbers.items()
                   if _BLOCK.search(name) and (name[1:] or self._is_known)}

  def row(self, gpu: devices.Device) -> Row:
    row = Row(gpu.kind, gpu.arch, gpu.known_limit())
    try:
      result = self._size(gpu, {})
      if getattr(result, "kernels", None) == ():
        return dataclasses.replace(row, error=NO_KERNEL)
      size = getattr(result, "bytes", result)
      return dataclasses.replace(
          row, need=size, exact=size is not result, fits=size <= row.limit,
          largest_blocks=self.largest_blocks([gpu]))
    except (errors.KernelError, errors.MissingCompilerError) as error:
      self.has_crashed |= isinstance(error, errors.NoVerdictError)
      return dataclasses.replace(row, error=str(error))

  def largest_kernel(self, gpu: devices.Device) -> measurement.Kernel | None:
    kernels = getattr(self._size(gpu, {}), "kernels", ())
    return max(kernels, key=lambda kernel: kernel.bytes, default=None)

  def largest_blocks(self, gpus: list[devices.Device]) -> dict[str, int] | None:
    def need(device: devices.Device, **values: Any) -> int:
      size = self._need(device, {name: values[name] for name in self.blocks})
      return sys.maxsize if size is None else size

    if not self.blocks:
      return None
    options = {"page_size": self._numbers.get("page_size"),
               **_RULES.get(self._kernel, {})}
    try:
      return blocks.fit_blocks(self.blocks, need, device=gpus, **options)
    except blocks.NoFitError:
      return None

  def steps(self, gpu: devices.Device) -> Iterator[tuple[str, int | None]]:
    """Yields each single step down, and its need if the GPU can run that."""
    numbers = dict(self._numbers)
    if self._kernel in ("matmul", "attention_forward"):
      default = 1 if gpu.platform == "rocm" else 3
      default = default if self._kernel == "matmul" else 2
      numbers.setdefault("num_stages", default)
    leaders = _RULES.get(self._kernel, {}).get("scale", {})
    for name, size in numbers.items():
      if size == 1 or name in leaders:
        continue
      if _STAGES.search(name):
        changes = {name: size - 1}
      elif name in self.blocks or _WARPS.search(name):
        changes = {other: numbers[other] // 2 for other in numbers
                   if name in (other, leaders.get(other))}
      else:
        continue
      yield blocks.format_blocks(changes), self._need(gpu, changes)

  def _need(self, gpu: devices.Device, changes: dict[str, int]) -> int | None:
    try:
      result = self._size(gpu, changes)
    except errors.NoVerdictError:
      raise
    except (errors.KernelError, ValueError):
      return None  # Out of tensor memory, say, or refused by the function.
    is_empty = getattr(result, "kernels", None) == ()
    return None if is_empty else getattr(result, "bytes", result)

  def _size(self, gpu: devices.Device, changes: dict[str, int]) -> Any:
    """Returns a Measurement, or the bytes of an estimate."""
    changes = {name: size for name, size in changes.items()
               if size != self._numbers.get(name)}
    if (key := (gpu, *changes.items())) not in self._results:
      if changes and not self._estimate_only and (
          time.monotonic() - self._start > _SLOW):
        print(f"  trying {blocks.format_blocks(changes)} on {gpu.kind}",
              file=sys.stderr, flush=True)
      size = self._size_known if self._is_known else self._size_users
      self._results[key] = size(gpu, self._kwargs | changes)
    return self._results[key]

  def _size_known(self, gpu: devices.Device, kwargs: dict[str, Any]) -> Any:
    estimate = self._fn(device=gpu, **kwargs)  # Also checks the sizes.
    if not self._estimate_only and gpu not in self._estimated:
      from jax_smem_util._src.compilers import known_kernels

      try:
        return known_kernels.measure(self._kernel, gpu, **kwargs)
      except errors.MissingCompilerError as error:
        print(f"  Estimating instead. {error}", file=sys.stderr)
        self._estimated.add(gpu)
    return estimate

  def _size_users(self, gpu: devices.Device, kwargs: dict[str, Any]) -> Any:
    import jax

    def call(args: Any, kwargs: Any) -> None:  # A keyword may be `device`.
      self._fn(*args, **kwargs)

    call.__name__ = self._kernel
    is_wide = fit_arguments.has_64_bits([*self._args, *kwargs.values()])
    try:
      with jax.enable_x64(jax.config.jax_enable_x64 or is_wide):
        return measurement.measure(call, self._args, kwargs, device=gpu)
    except (errors.KernelError, errors.MissingCompilerError):
      raise
    except NotImplementedError as error:  # A library's word for "not this GPU".
      raise errors.KernelError(
          f"{gpu.kind} cannot run {self._kernel}: {error}") from None
    except Exception as error:
      raise ValueError(
          f"{self._kernel} raised {type(error).__name__}: {error}") from None
