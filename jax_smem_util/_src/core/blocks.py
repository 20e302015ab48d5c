"""Shrinks a kernel's blocks until they fit in shared memory."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
import contextlib
import dataclasses
import functools
import heapq
import inspect
import math
from typing import Any, TypeVar

from jax_smem_util._src.core import arguments
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.core import refusals
from jax_smem_util._src.core import skips
from jax_smem_util._src.core import wrapping

T = TypeVar("T")
Blocks = dict[str, int]
_DEFAULT_FLOOR = 16  # The smallest dimension of a Triton dot.
_PATIENCE = 64  # Reruns in a row that may fail to lower the need.

# What a config or a kernel raises for blocks that it cannot take.
_REJECTIONS = (ValueError, AssertionError, NotImplementedError)
_HOW_TO_RULE_OUT = ("If the test cannot take such blocks, rule them out with"
                    " `floor`, `choices` or `valid`.")


class NoFitError(ValueError):
  """No candidate fits. `need` has the smallest need, and the limit."""

  def __init__(self, message: str, need: outcomes.Need | None = None):
    super().__init__(message)
    self.need = need


def format_blocks(blocks: Mapping[str, int]) -> str:
  """Lists blocks, by the last parts of their names if those differ."""
  short = {arguments.leaf(name): size for name, size in blocks.items()}
  shown = short if len(short) == len(blocks) else blocks
  return ", ".join(f"{name}={size}" for name, size in shown.items())


def _resolve(option: str, name: str, names: Collection[str]) -> str:
  """Finds the block that `name` spells in full or by its last part."""
  found = [name] if name in names else [
      full for full in names if arguments.leaf(full) == name]
  if len(found) != 1:
    raise ValueError(
        f"{option} names {name!r}, which is not exactly one of the blocks"
        f" {list(names)}.")
  return found[0]


class _Rules:
  """Which blocks may shrink, to which sizes, and what they then need."""

  def __init__(
      self,
      names: Sequence[str],
      estimate: arguments.Estimates | None,
      floor: int | Mapping[str, int],
      scale: Mapping[str, str] | None,
      valid: Callable[..., bool] | None,
      choices: Mapping[str, Sequence[int]] | None,
  ):
    if not names:
      raise ValueError("blocks is empty. Name at least one block to halve.")
    self.names = list(dict.fromkeys(names))
    self.leader_of = {
        _resolve("scale", follower, names): _resolve("scale", leader, names)
        for follower, leader in (scale or {}).items()}
    if both := set(self.leader_of) & set(self.leader_of.values()):
      raise ValueError(
          f"In scale, {sorted(both)} both follow and lead. Make each follower"
          " follow a block that follows none.")
    if not isinstance(floor, Mapping):
      floor = dict.fromkeys(names, floor)
    self.floors = dict.fromkeys(names, _DEFAULT_FLOOR) | {
        _resolve("floor", name, names): arguments.check_size("floor", size)
        for name, size in floor.items()}
    self.choices = {}
    for name, sizes in (choices or {}).items():
      if not isinstance(sizes, Collection) or not len(sizes):
        raise ValueError(f"choices needs sizes for {name!r}, got {sizes!r}.")
      self.choices[_resolve("choices", name, names)] = sorted(
          {arguments.check_size("choices", s) for s in sizes}, reverse=True)
    self.estimator = None if estimate is None else arguments.Estimator(estimate)
    self.valid = None if valid is None else arguments.Callback("valid", valid)

  def read(self, values: Mapping[str, Any]) -> Blocks:
    """Finds the blocks in `values`. A follower may be None: unused."""
    sizes = {name: arguments.get(values, name) for name in self.names}
    return {name: arguments.check_size(name, size)
            for name, size in sizes.items()
            if size is not None or name not in self.leader_of}

  def check(self, names: Collection[str]) -> None:
    if self.estimator:
      self.estimator.check(names)
    if self.valid:
      self.valid.check(names)

  def _ladder(self, name: str, size: int) -> list[int]:
    if name in self.choices:
      return [size, *(other for other in self.choices[name] if other < size)]
    can_halve = size % 2 == 0 and size // 2 >= self.floors[name]
    return [size, *(self._ladder(name, size // 2) if can_halve else ())]

  def candidates(self, start: Blocks) -> Iterator[Blocks]:
    """Yields every way to shrink `start`: largest product, then squarest."""
    ladders = {name: self._ladder(name, size) for name, size in start.items()}
    leaders = [name for name in start if name not in self.leader_of]

    def ranked(*steps: int) -> tuple[Any, ...]:
      down = dict(zip(leaders, steps))
      blocks = {name: ladder[:down[self.leader_of.get(name, name)] + 1][-1]
                for name, ladder in ladders.items()}
      sizes = [blocks[name] for name in leaders]
      return (-math.prod(sizes), max(sizes) / min(sizes), sum(sizes),
              -math.prod(blocks.values()), steps, blocks)

    # A step lowers the product, so a heap of the next steps keeps the order.
    heap = [ranked(*[0] * len(leaders))]
    while heap:
      *_, steps, blocks = heapq.heappop(heap)
      yield blocks
      for i, name in enumerate(leaders):
        if steps[i] + 1 < len(ladders[name]):
          heapq.heappush(heap, ranked(*steps[:i], steps[i] + 1, *steps[i + 1:]))
        if steps[i]:  # Each candidate is thus reached by one path only.
          break


@dataclasses.dataclass(frozen=True)
class _Overflow:
  need: outcomes.Need
  blocks: Blocks
  gpu: devices.Device

  @property
  def size(self) -> float:
    return self.need.requested or math.inf


class _Search:
  """One walk through the candidates, which remembers those that failed."""

  def __init__(
      self, rules: _Rules, values: Mapping[str, Any], *gpus: devices.Device,
      is_run: bool = False,
  ):
    """`is_run` says that a test will run with the blocks, and so judge them."""
    self._rules, self._values, self._gpus = rules, values, gpus
    self._is_run, self._rejections = is_run, () if is_run else _REJECTIONS
    self.start = self.latest = rules.read(values)
    self._rejection: Exception | None = None  # The first.
    self.first_need: outcomes.Need | None = None
    self.refusal: BaseException | None = None  # The first.
    self._spills: list[int | None] = []  # Of the latest candidate, by GPU.
    self._refused = ""  # The same, in words.
    self._least: _Overflow | None = None
    self._vain_runs = 0
    self._is_hopeless = False

  def fail(
      self, need: outcomes.Need, blocks: Blocks, gpu: devices.Device
  ) -> None:
    self.first_need = self.first_need or need
    overflow = _Overflow(need, blocks, gpu)
    least = self._least.size if self._least else math.inf
    if overflow.size < least:
      self._vain_runs = 0
    if overflow.size <= least:
      self._least = overflow

  def pass_over(self, refusal: BaseException, blocks: Blocks) -> None:
    words = f"passed over {format_blocks(blocks)}: {refusal}"
    outcomes.logger.warning("%s", words)
    if self.refusal is None:
      self.refusal, self._refused = refusal, words
    self._is_hopeless = refusals.is_for_a_missing_feature(refusal)

  def why_shrunk(self, gpu: devices.Device) -> str:
    causes = [self.first_need.explain(gpu)] if self.first_need else []
    return "; ".join(filter(None, [*causes, self._refused]))

  def _may_fit(self, blocks: Blocks, gpu: devices.Device) -> bool:
    try:
      return self._is_within(blocks, gpu)
    except (refusals.NoVerdictError, arguments.BadEstimateError, NoFitError):
      raise
    except refusals.KernelError as refusal:
      self.pass_over(refusal, blocks)
    except self._rejections as rejection:
      self._rejection = self._rejection or rejection
      self.pass_over(rejection, blocks)
    self._vain_runs += 1
    return False

  def _is_within(self, blocks: Blocks, gpu: devices.Device) -> bool:
    rules = self._rules
    values = arguments.flatten(self._values, blocks) | {"device": gpu}
    # The blocks as given are the test's own business, valid or not.
    if rules.valid and blocks != self.start and not rules.valid(values):
      return False
    if not (rules.estimator and gpu.smem_limit):
      return True
    need = rules.estimator(values)
    if not need.fits:
      self.fail(need, blocks, gpu)
    elif need.not_checked and not self._is_run:
      raise NoFitError(
          f"Nothing is known to fit {gpu.kind}: {' '.join(need.not_checked)}")
    self._spills.append(need.spilled_bytes)
    return need.fits

  @property
  def spilled_bytes(self) -> int:
    """The most that the latest candidate is known to spill."""
    return max(filter(None, self._spills), default=0)

  def first_with_no_heavy_spill(self) -> tuple[Blocks, int]:
    """Returns those, or else the blocks that spill least, and their spill."""
    best = None
    try:
      for blocks in self:
        if best is None or self.spilled_bytes < best[1]:
          best, self._vain_runs = (blocks, self.spilled_bytes), 0
        if not outcomes.is_heavy(best[1]):
          break
    except Exception as error:
      is_the_end = isinstance(error, NoFitError) or error is self._rejection
      if best is None or not is_the_end:
        raise
    assert best
    return best

  def __iter__(self) -> Iterator[Blocks]:
    """Yields those that may fit, best first, then raises NoFitError."""
    stop = ""
    # Need is not monotonic in block size, so every candidate gets its turn.
    for blocks in self._rules.candidates(self.start):
      if self._is_hopeless:
        break
      if self._vain_runs >= _PATIENCE:
        stop = (f"; stopped after {_PATIENCE} runs in which smaller blocks did"
                " not lower it")
        break
      self.latest, self._spills = blocks, []
      if all(self._may_fit(blocks, gpu) for gpu in self._gpus):
        self._vain_runs += 1
        yield blocks
    if self._rejection:
      raise self._rejection
    least = self._least
    if least is None:
      raise NoFitError(f"every candidate tried was refused; {self._refused}")
    detail = f" (smallest need, with {format_blocks(least.blocks)}{stop})"
    causes = [least.need.explain(least.gpu, detail), self._refused]
    raise NoFitError("; ".join(filter(None, causes)), least.need)


def usual_floors(blocks: Mapping[str, Any]) -> dict[str, int]:
  """A block that is given under the usual floor is for no Triton dot."""
  return {name: 1 if size in range(_DEFAULT_FLOOR) else _DEFAULT_FLOOR
          for name, size in blocks.items()}


def fit_blocks(
    blocks: Mapping[str, int],
    estimate: arguments.Estimates,
    *,
    device: devices.DeviceLike = None,
    floor: int | Mapping[str, int] | None = None,
    scale: Mapping[str, str] | None = None,
    valid: Callable[..., bool] | None = None,
    choices: Mapping[str, Sequence[int]] | None = None,
    avoid_spills: bool = True,
    **fixed: Any,
) -> dict[str, int]:
  """Returns the largest blocks that fit `device`, or raises NoFitError.

  `device` may be a list, and then the blocks fit each one. `fixed` holds more
  arguments for `estimate` and `valid`. See `adjust_blocks_for_smem` for others.
  Blocks for which `estimate` raises a ValueError, an AssertionError or a
  NotImplementedError are passed over. If none then fit, that error is raised.
  With no `floor`, blocks go under 16 if they were given so, or if nothing else
  fits and `estimate` measures them.

  The largest blocks often spill registers, and are then slow. `avoid_spills`
  passes over those that spill heavily, or takes the least spill if all do.
  Spills are known where `estimate` returns a `Measurement` of machine code.

  >>> fit_blocks({"n": 256}, lambda n: 1024 * n, device=["H100", "MI250"])
  {'n': 64}
  """
  if not isinstance(blocks, Mapping):
    raise TypeError(f"blocks must map names to sizes, got {blocks!r}.")
  if estimate is None:
    raise TypeError("fit_blocks runs nothing, so it needs an estimate.")
  if twice := blocks.keys() & fixed.keys():
    raise TypeError(f"{sorted(twice)} cannot be both a block and fixed.")
  floors = usual_floors(blocks) if floor is None else floor
  rules = _Rules(list(blocks), estimate, floors, scale, valid, choices)
  rules.check([*blocks, *fixed, "device"])
  many = device if isinstance(device, list | tuple) else [device]
  if not many:
    raise ValueError("device is empty. Name at least one GPU.")
  gpus = [d for d in map(devices.get_device, many) if d.is_gpu]
  for gpu in gpus:
    gpu.known_limit()
  try:
    found = _best(_Search(rules, {**fixed, **blocks}, *gpus), avoid_spills)
  except NoFitError as error:
    # Only a compiler can say that the kernel takes smaller blocks.
    if floor is not None or not (error.need and error.need.exact):
      raise
    rules.floors = dict.fromkeys(blocks, 1)
    try:
      found = _best(_Search(rules, {**fixed, **blocks}, *gpus), avoid_spills)
    except _REJECTIONS:
      raise error from None
  return {**blocks, **found}


def _best(search: _Search, avoid_spills: bool) -> Blocks:
  if not avoid_spills:
    return next(iter(search))
  found, spilled_bytes = search.first_with_no_heavy_spill()
  if outcomes.is_heavy(spilled_bytes):
    outcomes.logger.warning(
        "%s spills %d B of registers a thread, which is likely to be slow. No"
        " candidate that fits was found to spill less.",
        format_blocks(found), spilled_bytes)
  return found


@wrapping.needs_parentheses
def adjust_blocks_for_smem(
    blocks: str | Sequence[str],
    *,
    estimate: arguments.Estimates | None = None,
    floor: int | Mapping[str, int] = _DEFAULT_FLOOR,
    scale: Mapping[str, str] | None = None,
    valid: Callable[..., bool] | None = None,
    choices: Mapping[str, Sequence[int]] | None = None,
    device_patterns: skips.Patterns | None = None,
) -> Callable[[T], T]:
  """Runs a test with the largest blocks that fit, or skips it if none do.

  Blocks that fit stay as they are, and so does everything off GPUs. A real
  overflow reruns the body with the next candidate, and so does the GPU's
  refusal of a shrunk one. No other failure does.

  >>> @adjust_blocks_for_smem(("block", "stages"), choices={"stages": (2, 1)})
  ... def test_matmul(self, block=128, stages=3): ...

  Args:
    blocks: The test's arguments that may be halved. A dotted name reaches into
      a dict, a dataclass, a tuple or a list, as "blocks.0" does.
    estimate: A function, or several of which the largest counts, that returns
      bytes. It gets the blocks, test arguments and `device` that it names.
    floor: The smallest size, for all blocks or by name.
    scale: Maps a follower to its leader; it is halved as often as the leader.
    valid: Called like `estimate`; false rules a candidate out.
    choices: The sizes that a name may shrink to, in place of halving.
    device_patterns: The devices to shrink on. On any other, an overflow fails
      the test. None is any device.
  """
  patterns = skips.check_device_patterns(device_patterns)
  names = [blocks] if isinstance(blocks, str) else blocks
  if not isinstance(names, Sequence) or not all(
      isinstance(name, str) for name in names):
    raise TypeError(f"blocks must be names of arguments, got {blocks!r}.")

  def rules_for(taken: Collection[str]) -> _Rules:
    # A follower need not be listed. A bare one that is no argument of the test
    # sits in the same container as its leader.
    followers = []
    for name, leader in (scale or {}).items():
      if name not in map(arguments.leaf, names):
        home = _resolve("scale", leader, [*names, *(scale or {})])
        prefix = home.removesuffix(arguments.leaf(home))
        is_bare = "." not in name and name not in taken
        followers.append(prefix + name if is_bare else name)
    return _Rules([*names, *followers], estimate, floor, scale, valid, choices)

  def wrap(test: wrapping.Test) -> wrapping.Test:
    if inspect.isgeneratorfunction(test):
      raise TypeError(
          f"{test.__name__} is a generator, which cannot be run again with"
          " smaller blocks. Decorate the test, or call fit_blocks in the body.")
    parameters = arguments.Parameters(test)
    rules = rules_for(parameters.names or ())
    if parameters.names is not None:
      for name in rules.names:
        arguments.get(dict.fromkeys(parameters.names), name.partition(".")[0])
      if not any("." in name for name in rules.names):
        rules.check([*parameters.names, "device"])
    return wrapping.attempt(
        test, functools.partial(_attempts, test, parameters, rules, patterns))

  rules_for(())  # Bad options fail here, before there is a test.
  return lambda test: wrapping.wrap_tests(test, wrap, reads_args=True)


def _attempts(
    test: wrapping.Test,
    parameters: arguments.Parameters,
    rules: _Rules,
    patterns: tuple[skips.Pattern, ...] | None,
    args: wrapping.Args,
    kwargs: wrapping.Kwargs,
) -> Iterator[wrapping.Attempt]:
  device = devices.get_device()
  values = parameters.read(args, kwargs)
  search = _Search(rules, values, device, is_run=True)
  if not (device.is_gpu and skips.match_device(patterns, device)):
    yield contextlib.nullcontext(), args, kwargs
    return

  def announce_shrink(blocks: Blocks) -> str:
    reason = (f"shrunk {format_blocks(search.start)} to"
              f" {format_blocks(blocks)}: {search.why_shrunk(device)}")
    outcomes.announce(outcomes.Outcome(
        device, reason, search.first_need, test, search.start, blocks,
        values | arguments.replace(values, blocks)))
    return reason

  @contextlib.contextmanager
  def attempt(blocks: Blocks) -> Iterator[None]:
    is_shrunk = blocks != search.start
    try:
      yield
    except BaseException as error:
      if need := outcomes.Need.of(error, device):
        outcomes.note_dealt_with(error)
        return search.fail(need, blocks, device)
      if is_shrunk and refusals.is_refusal(error):
        outcomes.note_dealt_with(error)
        return search.pass_over(error, blocks)
      if is_shrunk:  # Even if the test is then skipped.
        error.add_note(announce_shrink(blocks))
        error.add_note(_HOW_TO_RULE_OUT)
      raise
    if is_shrunk:
      announce_shrink(blocks)

  try:
    for blocks in search:
      is_shrunk = blocks != search.start
      changes = arguments.replace(values, blocks) if is_shrunk else {}
      yield attempt(blocks), *parameters.replace(args, kwargs, changes)
  except NoFitError as error:
    if search.refusal:  # It may be a bug, which a skip would hide.
      raise search.refusal from search.refusal.__cause__
    outcomes.skip(outcomes.Outcome(device, str(error), error.need, test))
  except _REJECTIONS as error:  # From the estimate, or from a config's class.
    if search.latest != search.start:
      error.add_note(
          f"It came with {format_blocks(search.latest)}. {_HOW_TO_RULE_OUT}")
    raise
