"""Works out the rows of `fit`: each GPU's need, and what to change."""

from collections.abc import Iterator
import dataclasses
import re
from typing import Any

from jax_smem_util._src import errors
from jax_smem_util._src.cli import fit_subject
from jax_smem_util._src.core import blocks
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import refusals

NO_KERNEL = "no kernel"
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


@dataclasses.dataclass(frozen=True)
class Step:
  """The kernel with some arguments changed. `need` is None where it errs."""

  changes: dict[str, int]
  need: int | None
  fits: bool
  error: str | None = None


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
  steps: list[Step] = dataclasses.field(default_factory=list)
  passed_over: list[Step] = dataclasses.field(default_factory=list)
  notes: list[str] = dataclasses.field(default_factory=list)


class Search:
  """Varies a subject's blocks, or else the arguments that the user named."""

  def __init__(self, subject: fit_subject.Subject, vary: list[str]):
    self._subject, self._is_chosen = subject, bool(vary)
    self._passed_over: dict[devices.Device, list[Step]] = {}
    self.has_crashed = False
    for name in vary:
      if name not in subject.numbers:
        raise ValueError(
            f"--vary {name} needs a value to search down from, as in"
            f" {name}=4096. The integer arguments are:"
            f" {', '.join(subject.numbers) or 'none'}.")
    # A bare m, n or k of a user's is more likely the problem's size.
    named_as_blocks = [name for name in subject.numbers if _BLOCK.search(name)
                       and (len(name) > 1 or subject.is_known)]
    self.varied = {name: subject.numbers[name]
                   for name in vary or named_as_blocks}

  def row(self, gpu: devices.Device) -> Row:
    row = Row(gpu.kind, gpu.arch, gpu.known_limit())
    try:
      self._fill(row, gpu)
    except fit_subject.NoKernelError:
      row.error = NO_KERNEL
    except (refusals.NoVerdictError, errors.MissingCompilerError) as error:
      self.has_crashed |= isinstance(error, refusals.NoVerdictError)
      return Row(gpu.kind, gpu.arch, gpu.known_limit(), error=str(error))
    return row

  def _fill(self, row: Row, gpu: devices.Device) -> None:
    try:
      size = self._subject.size(gpu, {})
    except refusals.NoVerdictError:
      raise
    except refusals.KernelError as error:
      row.error = str(error)
    else:
      row.need, row.exact, row.notes = size.bytes, size.exact, list(size.notes)
      row.fits = size.bytes <= row.limit
    row.largest_blocks = self.largest([gpu])
    row.passed_over = self._passed_over.pop(gpu, [])
    if row.largest_blocks:
      notes = self._subject.size(gpu, row.largest_blocks).notes
      row.notes += [note for note in notes if note not in row.notes]
    if row.need is not None and not row.fits:
      row.steps = [self._try(gpu, changes) for changes in self._steps_down(gpu)]

  def largest(self, gpus: list[devices.Device]) -> dict[str, int] | None:
    """Returns the largest values that every one of `gpus` launches."""
    def need(device: devices.Device, **values: Any) -> int:
      step = self._try(device, {name: values[name] for name in self.varied})
      if step.need is None:
        if step.changes != self.varied:
          self._passed_over.setdefault(device, []).append(step)
        raise refusals.KernelError(step.error)
      return step.need

    if not self.varied:
      return None
    options: dict[str, Any]
    if self._is_chosen:
      options = {"choices": {name: _ladder(value)
                             for name, value in self.varied.items()}}
    else:
      options = dict(_RULES.get(self._subject.name, {}))
      if "valid" in options:
        options["page_size"] = self._subject.numbers["page_size"]
    try:
      found = blocks.fit_blocks(self.varied, need, device=gpus, **options)
    except blocks.NoFitError:
      return None
    if self._is_chosen and len(found) == 1:
      [(name, value)] = found.items()
      return {name: self._bisect(name, value, gpus)}
    return found

  def _bisect(self, name: str, fitting: int, gpus: list[devices.Device]) -> int:
    """Looks between a rung that fits and the one above it."""
    too_large = min((value for value in _ladder(self.varied[name])
                     if value > fitting), default=fitting)
    while too_large - fitting > 1:
      middle = (fitting + too_large) // 2
      if all(self._try(gpu, {name: middle}).fits for gpu in gpus):
        fitting = middle
      else:
        too_large = middle
    return fitting

  def _steps_down(self, gpu: devices.Device) -> Iterator[dict[str, int]]:
    kernel, numbers = self._subject.name, dict(self._subject.numbers)
    if kernel == "matmul":
      numbers.setdefault("num_stages", 1 if gpu.platform == "rocm" else 3)
    elif kernel == "attention_forward":
      numbers.setdefault("num_stages", 2)
    leaders = _RULES.get(kernel, {}).get("scale", {})
    for name, value in numbers.items():
      if value == 1 or name in leaders:
        continue
      if _STAGES.search(name):
        yield {name: value - 1}
      elif name in self.varied or _WARPS.search(name):
        yield {other: numbers[other] // 2 for other in numbers
               if name in (other, leaders.get(other))}

  def _try(self, gpu: devices.Device, changes: dict[str, int]) -> Step:
    try:
      need = self._subject.size(gpu, changes).bytes
    except refusals.NoVerdictError:
      raise
    except (refusals.KernelError, ValueError) as error:
      return Step(changes, None, False, str(error))
    return Step(changes, need, need <= gpu.known_limit())


def _ladder(value: int) -> list[int]:
  """Lists `value`, and the powers of two below it."""
  below = [2**power for power in reversed(range((value - 1).bit_length()))]
  return [value, *below]
