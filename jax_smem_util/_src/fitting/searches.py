"""Works out the rows of `fit`: each GPU's need, and what to change."""

import collections
from collections.abc import Iterator, Sequence
import dataclasses
import re
import sys
from typing import Any

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import text
from jax_smem_util._src.core import arguments
from jax_smem_util._src.core import blocks
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.core import refusals
from jax_smem_util._src.fitting import processes
from jax_smem_util._src.fitting import subjects
from jax_smem_util._src.results import results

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
_COUNT = re.compile("(?i)(blocks|tiles)(?![.a-z])|(^|_)(num|count)")
_SHORTLIST = 5
_FEWER_STAGES = 3  # How many smaller counts of stages a shortlist tries.
_WARPS = re.compile("(?i)warps")


@dataclasses.dataclass(frozen=True)
class Step:
  """One candidate: the kernel with some of its arguments changed.

  Its `need` is None if it has an `error`.
  """

  changes: dict[str, int]
  need: int | None
  fits: bool
  error: str | None = None
  spilled_bytes: int | None = None
  count: int = 1  # The candidates that it stands for, if it was passed over.

  @property
  def spills_heavily(self) -> bool:
    return outcomes.is_heavy(self.spilled_bytes)


@dataclasses.dataclass
class Row:
  """One GPU's result. `need` is None where `error` says why."""

  device: str
  arch: str | None
  limit: int
  kernel: str = ""  # The one with the largest need.
  need: int | None = None
  exact: bool = False
  fits: bool = False
  spilled_bytes: int | None = None
  searched: list[str] = dataclasses.field(default_factory=list)
  largest_blocks: dict[str, int] | None = None
  recommended_blocks: dict[str, int] | None = None
  arguments: dict[str, Any] | None = None  # Only --json shows them.
  shortlist: list[dict[str, Any]] = dataclasses.field(default_factory=list)
  are_spills_known: bool = False  # Of the recommended blocks.
  error: str | None = None
  cause: str | None = None  # The error, without the GPU's and kernel's names.
  steps: list[Step] = dataclasses.field(default_factory=list)
  passed_over: list[Step] = dataclasses.field(default_factory=list)
  notes: list[str] = dataclasses.field(default_factory=list)
  not_checked: list[str] = dataclasses.field(default_factory=list)
  buffers: list[results.Buffer] = dataclasses.field(default_factory=list)

  @property
  def has_erred(self) -> bool:
    return self.error not in (None, NO_KERNEL)


class Search:
  """Varies a subject's blocks, or else the arguments that the user named."""

  def __init__(
      self, subject: processes.Sizer, vary: list[str], is_for_json: bool
  ):
    self._is_for_json = is_for_json
    self._subject, self._vary, self._is_chosen = subject, vary, bool(vary)
    self._tried: list[Step] = []
    self._goes_under = False  # Whether the present search goes under 16.
    self.has_crashed = False
    self._refusals: dict[str, refusals.KernelError] = {}  # By the GPU's kind.

  def _varied(self, gpus: list[devices.Device]) -> dict[str, int]:
    """Returns where the search starts. A default may depend on the GPU."""
    of_each_gpu = [self._subject.numbers(gpu) for gpu in gpus]
    numbers = {name: min(given.get(name, value) for given in of_each_gpu)
               for name, value in of_each_gpu[0].items()}
    for name in self._vary:
      if name not in numbers:
        raise errors.InputError(
            f"--vary {name} needs a value to search down from, as in"
            f" {name}=4096. The integer arguments are:"
            f" {', '.join(numbers) or 'none'}.")
    names = self._vary or filter(self._is_a_block, numbers)
    return {name: numbers[name] for name in names}

  def _is_a_block(self, path: str) -> bool:
    name = arguments.leaf(path)
    if len(name) == 1:  # A user's m, n or k is more likely the problem's size.
      return self._subject.is_known
    return bool(subjects.BLOCK.search(name)) and not _COUNT.search(name)

  def _numbers(self, gpu: devices.Device) -> dict[str, int]:
    stages = {"matmul": 1 if gpu.platform == "rocm" else 3,
              "attention_forward": 2}.get(self._subject.name)
    numbers = dict(self._subject.numbers(gpu))
    if stages:
      numbers.setdefault("num_stages", stages)
    return numbers

  def rows(self, gpus: list[devices.Device], is_quiet: bool) -> list[Row]:
    rows = []
    for i, gpu in enumerate(gpus, 1):
      if not is_quiet:
        print(f"[{i}/{len(gpus)}] {gpu.kind}", file=sys.stderr, flush=True)
      rows.append(self._row(gpu))
    # A function that raises on every GPU was most likely given bad arguments.
    if all(isinstance(self._refusals.get(gpu.kind), subjects.FunctionError)
           for gpu in gpus):
      raise errors.InputError(rows[0].error)
    return rows

  def common_row(
      self, gpus: list[devices.Device], rows: list[Row]
  ) -> Row | None:
    """Returns the blocks that suit every GPU that can run the kernel."""
    able = [(gpu, row) for gpu, row in zip(gpus, rows)
            if row.largest_blocks or row.device not in self._refusals]
    if len(able) < 2 or not self._varied([gpu for gpu, _ in able]):
      return None
    title = "all of these"
    if len(able) < len(rows):
      title = f"the {len(able)} that can run it"
    gpus, rows = [gpu for gpu, _ in able], [row for _, row in able]
    common = Row(title, None, 0)
    common.fits = all(row.fits for row in rows)
    common.not_checked = [note for row in rows for note in row.not_checked]
    common.exact = all(row.exact or row.error for row in rows)
    if any(row.error and not row.largest_blocks for row in rows):
      common.error = "unknown, as a GPU above has no figure"
    elif all(row.largest_blocks for row in rows):
      try:
        common.largest_blocks = self._best(gpus, avoid_spills=False)
        common.recommended_blocks = self._best(gpus, avoid_spills=True)
      except refusals.NoVerdictError as error:
        raise errors.InputError(str(error)) from None
    if common.recommended_blocks:
      self._add_remarks(common, gpus, common.recommended_blocks)
      common.notes = [note for note in common.notes
                      if not any(note in row.notes for row in rows)]
    return common

  def _row(self, gpu: devices.Device) -> Row:
    row = Row(gpu.kind, gpu.arch, gpu.known_limit())
    try:
      self._fill(row, gpu)
    except subjects.NoKernelError:
      row.error = NO_KERNEL
    except (refusals.NoVerdictError, errors.MissingCompilerError) as error:
      self.has_crashed |= isinstance(error, refusals.NoVerdictError)
      return Row(gpu.kind, gpu.arch, gpu.known_limit(), error=str(error))
    return row

  def _fill(self, row: Row, gpu: devices.Device) -> None:
    row.searched = list(self._varied([gpu]))
    try:
      size = self._subject.size(gpu, {})
    except refusals.NoVerdictError:
      raise
    except refusals.KernelError as error:
      row.error, row.cause = str(error), error.why
      self._refusals[gpu.kind] = error
    else:
      row.not_checked = list(size.not_checked)
      kernel = max(size.kernels, key=lambda kernel: kernel.bytes)
      row.kernel = results.label(kernel.name, kernel.source)
      row.buffers = list(kernel.buffers)
      row.need, row.exact, row.notes = size.bytes, size.exact, list(size.notes)
      row.fits, row.spilled_bytes = size.fits, size.spilled_bytes
    if row.not_checked:  # No blocks can be said to fit.
      return
    row.largest_blocks = self._best([gpu], avoid_spills=False)
    row.recommended_blocks = self._best([gpu], avoid_spills=True)
    row.passed_over = _one_for_each_reason([
        step for step in self._tried
        if step.changes != row.recommended_blocks and (
            step.spills_heavily or step.error not in (None, row.error))])
    if found := row.recommended_blocks:
      row.notes += self._subject.size(gpu, found).notes
      self._add_remarks(row, [gpu], found)
    if self._is_for_json and (found or row.fits):
      row.arguments, unheld = self._subject.arguments(gpu, found or {})
      row.shortlist = [self._subject.arguments(gpu, candidate)[0]
                       for candidate in self._shortlist(gpu, found or {})]
      if unheld:
        row.notes.append(f"JSON cannot hold {', '.join(unheld)}. Pass the same"
                         " values again, as the answer may depend on them.")
    row.notes = list(dict.fromkeys(row.notes))
    if row.need is not None and not row.fits:
      row.steps = [self._try(gpu, changes) for changes in self._steps_down(gpu)]

  def _add_remarks(
      self, row: Row, gpus: list[devices.Device], recommended: dict[str, int]
  ) -> None:
    """Says so if the recommended values spill, or may."""
    steps = [self._try(gpu, recommended) for gpu in gpus]
    row.are_spills_known = all(step.spilled_bytes is not None for step in steps)
    where = gpus[0].kind if len(gpus) == 1 else "all of these GPUs"
    if any(step.spills_heavily for step in steps):
      row.notes.append(f"All that was found to fit {where} spills heavily."
                       f" {blocks.format_blocks(recommended)} spills least.")
    elif not row.are_spills_known:
      row.notes.append(
          "Spills are unknown where no machine code was made, so the blocks"
          " there are only the largest that fit, and may be slow.")

  def _best(
      self, gpus: list[devices.Device], avoid_spills: bool
  ) -> dict[str, int] | None:
    """Lowers the blocks, then the stages, and only then goes under 16."""
    self._tried = []
    may_go_under = not (self._is_chosen or self._subject.is_known)
    for goes_under in (False, True) if may_go_under else (False,):
      self._goes_under = goes_under
      found = self._largest(gpus, avoid_spills, {})
      stages = self._stages(gpus)
      while not found and max(stages.values(), default=1) > 1:
        if not self._has_overflowed:
          break
        stages = {name: max(1, count - 1) for name, count in stages.items()}
        found = self._largest(gpus, avoid_spills, stages)
      if found or not self._has_overflowed:
        break
    return found

  @property
  def _has_overflowed(self) -> bool:
    """Whether any candidate was too large. If not, shrinking cannot help."""
    return any(step.need and not step.fits for step in self._tried)

  def _shortlist(
      self, gpu: devices.Device, recommended: dict[str, int]
  ) -> list[dict[str, int]]:
    """Returns `recommended`, and the candidates that most often beat it.

    Those are the blocks that fewer stages make room for, and then the next
    blocks of the search that has just found `recommended`.
    """
    listed, varied = [recommended], self._varied([gpu])
    must_spill = self._try(gpu, recommended).spills_heavily

    def add(found: dict[str, int] | None) -> bool:
      if not found or self._try(gpu, found).spills_heavily and not must_spill:
        return False
      listed.append(found)
      return True

    fixed = {name: value for name, value in recommended.items()
             if name not in varied}
    stages = self._stages([gpu]) | fixed
    for _ in range(min(_FEWER_STAGES, max(stages.values(), default=0) - 1)):
      stages = {name: max(1, count - 1) for name, count in stages.items()}
      add(self._largest([gpu], True, stages))
    while varied and len(listed) < _SHORTLIST:
      if not add(self._largest([gpu], True, fixed, listed)):
        break
    return listed

  def _stages(self, gpus: list[devices.Device]) -> dict[str, int]:
    stages: dict[str, int] = {}
    for gpu in () if self._is_chosen else gpus:
      for name, count in self._numbers(gpu).items():
        if subjects.STAGES.search(arguments.leaf(name)):
          stages[name] = max(count, stages.get(name, 1))
    return stages

  def _largest(
      self, gpus: list[devices.Device], avoid_spills: bool,
      fixed: dict[str, int], but_for: Sequence[dict[str, int]] = (),
  ) -> dict[str, int] | None:
    def need(device: devices.Device, **values: Any) -> object:
      step = self._try(
          device, {name: values[_flat(name)] for name in varied} | fixed)
      self._tried.append(step)
      if step.changes in but_for:
        return device.known_limit() + 1
      try:
        return self._subject.size(device, step.changes)
      except errors.InputError as error:  # A config's class has rejected it.
        raise refusals.KernelError(str(error)) from None

    varied = self._varied(gpus)
    if not varied:
      steps = [self._try(gpu, fixed) for gpu in gpus]
      self._tried += steps
      return fixed if fixed and all(step.fits for step in steps) else None
    start = {_flat(name): value for name, value in varied.items()}
    options: dict[str, Any] = {
        "floor": 1 if self._goes_under else blocks.usual_floors(start)}
    if self._is_chosen:
      options["choices"] = {name: _ladder(start[name]) for name in start}
    elif self._subject.is_known:
      options = {"floor": 16} | _RULES.get(self._subject.name, {})
      if "valid" in options:
        options["page_size"] = self._subject.numbers(gpus[0])["page_size"]
    try:
      found = blocks.fit_blocks(
          start, need, device=gpus, avoid_spills=avoid_spills, **options)
    except blocks.NoFitError:
      return None
    found = {name: found[_flat(name)] for name in varied}
    if self._is_chosen and len(found) == 1 and not but_for:
      [(name, value)] = found.items()
      return {name: self._bisect(name, value, gpus, avoid_spills)}
    return found | fixed

  def _bisect(
      self, name: str, good: int, gpus: list[devices.Device], avoid_spills: bool
  ) -> int:
    """Returns the largest value between `good` and the next power of two."""
    def will_do(step: Step) -> bool:
      return step.fits and not (avoid_spills and step.spills_heavily)

    too_large = min((value for value in _ladder(self._varied(gpus)[name])
                     if value > good), default=good)
    while too_large - good > 1:
      middle = (good + too_large) // 2
      if all(will_do(self._try(gpu, {name: middle})) for gpu in gpus):
        good = middle
      else:
        too_large = middle
    return good

  def _steps_down(self, gpu: devices.Device) -> Iterator[dict[str, int]]:
    kernel, numbers = self._subject.name, self._numbers(gpu)
    leaders = _RULES.get(kernel, {}).get("scale", {})
    for name, value in numbers.items():
      if value == 1 or name in leaders:
        continue
      if subjects.STAGES.search(name):
        yield {name: value - 1}
      elif name in self._varied([gpu]) or _WARPS.search(name):
        yield {other: numbers[other] // 2 for other in numbers
               if name in (other, leaders.get(other))}

  def _try(self, gpu: devices.Device, changes: dict[str, int]) -> Step:
    try:
      size = self._subject.size(gpu, changes)
    except refusals.NoVerdictError:
      raise
    except (refusals.KernelError, errors.InputError) as error:
      return Step(changes, None, False, str(error))
    return Step(changes, size.bytes, size.fits, None, size.spilled_bytes)


def _one_for_each_reason(steps: list[Step]) -> list[Step]:
  """Keeps the first that was passed over for each reason, with a count."""
  alike: dict[str, dict[str, Step]] = collections.defaultdict(dict)
  for step in steps:  # The search may come to a candidate twice.
    alike[text.gist(step.error or "")].setdefault(str(step.changes), step)
  return [dataclasses.replace(next(iter(same.values())), count=len(same))
          for same in alike.values()]


def _flat(name: str) -> str:
  """Replaces a name's dots, which `fit_blocks` would follow into a config."""
  return name.replace(".", "/")


def _ladder(value: int) -> list[int]:
  """Lists `value`, and the powers of two below it."""
  below = [2**power for power in reversed(range((value - 1).bit_length()))]
  return [value, *below]
