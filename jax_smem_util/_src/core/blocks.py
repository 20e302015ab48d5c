"""Shrinks a kernel's blocks until they fit in shared memory."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
import contextlib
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
  """`fit_blocks` has found no blocks that fit.

  Attributes:
    need: The smallest need that was found, in its `requested`, with the limit
      in its `available`. It is None if no candidate could be sized.
  """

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
    """Returns the blocks in `values`, but for any follower that is None."""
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
    """Lists the sizes that a block may take, from `size` downwards."""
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


class _Search:
  """One walk through the candidates, which remembers those that failed."""

  def __init__(
      self, rules: _Rules, values: Mapping[str, Any], *gpus: devices.Device,
      is_run: bool = False,
  ):
    """Prepares a search for blocks that fit all of `gpus`.

    Args:
      rules: Which candidates there are.
      values: The test's arguments, with the blocks to start from.
      *gpus: The GPUs to fit.
      is_run: Whether a test will run with each candidate, and so judge it.
    """
    self._rules, self._values, self._gpus = rules, values, gpus
    self._is_run, self._rejections = is_run, () if is_run else _REJECTIONS
    self.start = self.latest = rules.read(values)
    self._rejection: Exception | None = None  # The estimate's first error.
    self.first_need: outcomes.Need | None = None
    self.refusal: BaseException | None = None  # The GPU's first refusal.
    self._spills: list[int | None] = []  # Of the latest candidate, by GPU.
    self._refused = ""  # Which blocks were refused first, and why.
    self._least: outcomes.Need | None = None  # The smallest overflow so far.
    self._least_blocks: Blocks = {}
    self._runs_without_gain = 0
    self._is_hopeless = False

  def fail(self, need: outcomes.Need, blocks: Blocks) -> None:
    """Notes that `blocks` overflow."""
    self.first_need = self.first_need or need
    size = need.requested or math.inf
    least = (self._least and self._least.requested) or math.inf
    if size < least:
      self._runs_without_gain = 0
    if size <= least:
      self._least, self._least_blocks = need, blocks

  def pass_over(self, refusal: BaseException, blocks: Blocks) -> None:
    """Notes that `blocks` were refused, for a cause other than their size."""
    words = f"passed over {format_blocks(blocks)}: {refusal}"
    outcomes.logger.warning("%s", words)
    if self.refusal is None:
      self.refusal, self._refused = refusal, words
    self._is_hopeless = refusals.is_for_a_missing_feature(refusal)

  def why_shrunk(self) -> str:
    causes = [self.first_need.explain()] if self.first_need else []
    return "; ".join(filter(None, [*causes, self._refused]))

  def _may_fit(self, blocks: Blocks, gpu: devices.Device) -> bool:
    try:
      return self._fits(blocks, gpu)
    except (refusals.NoVerdictError, arguments.BadEstimateError, NoFitError):
      raise
    except refusals.KernelError as refusal:
      self.pass_over(refusal, blocks)
    except self._rejections as rejection:
      self._rejection = self._rejection or rejection
      self.pass_over(rejection, blocks)
    self._runs_without_gain += 1
    return False

  def _fits(self, blocks: Blocks, gpu: devices.Device) -> bool:
    rules = self._rules
    values = arguments.flatten(self._values, blocks) | {"device": gpu}
    # The blocks as given are the test's own business, valid or not.
    if rules.valid and blocks != self.start and not rules.valid(values):
      return False
    if not (rules.estimator and gpu.smem_limit):
      return True
    need = rules.estimator(values)
    if not need.fits:
      self.fail(need, blocks)
    elif need.not_checked and not self._is_run:
      raise NoFitError(
          f"Nothing is known to fit {gpu.kind}: {' '.join(need.not_checked)}")
    self._spills.append(need.spilled_bytes)
    return need.fits

  @property
  def spilled_bytes(self) -> int:
    """The most that the latest candidate is known to spill on any GPU."""
    return max(filter(None, self._spills), default=0)

  def first_with_no_heavy_spill(self) -> tuple[Blocks, int]:
    """Returns the first blocks that fit with no heavy spill, and their spill.

    If all spill heavily, it returns those that spill least.
    """
    best = None
    try:
      for blocks in self:
        if best is None or self.spilled_bytes < best[1]:
          best, self._runs_without_gain = (blocks, self.spilled_bytes), 0
        if not outcomes.is_heavy(best[1]):
          break
    except Exception as error:
      is_the_end = isinstance(error, NoFitError) or error is self._rejection
      if best is None or not is_the_end:
        raise
    assert best
    return best

  def __iter__(self) -> Iterator[Blocks]:
    """Yields each candidate that may fit, best first. Then it raises."""
    stop = ""
    # Need is not monotonic in block size, so every candidate gets its turn.
    for blocks in self._rules.candidates(self.start):
      if self._is_hopeless:
        break
      if self._runs_without_gain >= _PATIENCE:
        stop = (f"; stopped after {_PATIENCE} runs in which smaller blocks did"
                " not lower it")
        break
      self.latest, self._spills = blocks, []
      if all(self._may_fit(blocks, gpu) for gpu in self._gpus):
        self._runs_without_gain += 1
        yield blocks
    if self._rejection:
      raise self._rejection
    if self._least is None:
      raise NoFitError(f"every candidate tried was refused; {self._refused}")
    detail = f" (smallest need, with {format_blocks(self._least_blocks)}{stop})"
    causes = [self._least.explain(detail), self._refused]
    raise NoFitError("; ".join(filter(None, causes)), self._least)


def usual_floors(blocks: Mapping[str, Any]) -> dict[str, int]:
  """Returns each block's default floor.

  That is 16, the least that a Triton dot takes. A block that starts under 16
  cannot be for such a dot, so it may go down to 1.
  """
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
  """Returns the largest blocks that fit in a GPU's shared memory.

  The search halves the blocks, and tries the largest product first. It passes
  over a candidate that the GPU refuses, or for which `estimate` raises a
  ValueError, an AssertionError or a NotImplementedError.

  >>> fit_blocks({"n": 256}, lambda n: 1024 * n, device=["H100", "MI250"])
  {'n': 64}

  Args:
    blocks: Maps each block's name to the size to start from.
    estimate: A function that returns bytes or a `Measurement`, or several of
      which the largest counts. It is given those of the blocks, of `fixed` and
      of `device` that its signature names.
    device: A GPU, as for `get_device`, or a list of GPUs to fit them all.
    floor: The smallest size, for all blocks or by name. The default is 16. It
      is 1 for a block that starts under 16, and if `estimate` measures the
      blocks and nothing larger fits.
    scale: Maps the name of a follower to that of its leader. A follower takes
      as many steps down as its leader.
    valid: A function that is called like `estimate`. If it returns false, that
      candidate is not tried.
    choices: Maps a block's name to the sizes that it may shrink to, in place of
      halving. The floor does not apply to them.
    avoid_spills: Whether to pass over blocks that spill registers heavily,
      which makes them slow. If all do, those that spill least are taken. Spills
      are known only if `estimate` returns a `Measurement` of machine code.
    **fixed: More arguments for `estimate` and `valid`.

  Returns:
    A dict with the same keys as `blocks`.

  Raises:
    NoFitError: If no candidate fits. If `estimate` has raised for a candidate,
      that error is raised instead.
    TypeError: If an argument has the wrong type.
    ValueError: If a name, a size or the device is not valid.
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

  Blocks that fit stay as they are, and nothing changes on a CPU or a TPU. After
  an overflow, the test's body runs again with the next smaller blocks. It also
  does if the GPU refuses blocks that were shrunk. Any other failure fails.

  >>> @adjust_blocks_for_smem(("block", "stages"), choices={"stages": (2, 1)})
  ... def test_matmul(self, block=128, stages=3): ...

  Args:
    blocks: The names of the test's arguments that may be halved. A dotted name,
      such as "sizes.block_q" or "blocks.0", reaches into a dict, a dataclass, a
      tuple or a list.
    estimate: A function that returns bytes or a `Measurement`, or several of
      which the largest counts. It is given those of the blocks, of the test's
      arguments and of `device` that its signature names. Blocks that it rules
      out are never run.
    floor: The smallest size, for all blocks or by name.
    scale: Maps the name of a follower to that of its leader. A follower takes
      as many steps down as its leader.
    valid: A function that is called like `estimate`. If it returns false, that
      candidate is not tried.
    choices: Maps a block's name to the sizes that it may shrink to, in place of
      halving. The floor does not apply to them.
    device_patterns: Strings or regular expressions that match the kinds or the
      architectures of the devices to shrink on. On any other device, an
      overflow fails the test. None matches any device.

  Returns:
    A decorator for a test function or method.

  Raises:
    TypeError: If an argument has the wrong type, or if the decorator is put on
      a class or on a generator.
    ValueError: If a name is not one of the test's arguments, or if a size or a
      pattern is not valid.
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
  """Yields a context and arguments for each run of a test, until one fits."""
  device = devices.get_device()
  values = parameters.read(args, kwargs)
  search = _Search(rules, values, device, is_run=True)
  if not (device.is_gpu and skips.match_device(patterns, device)):
    yield contextlib.nullcontext(), args, kwargs
    return

  def announce_shrink(blocks: Blocks) -> str:
    reason = (f"shrunk {format_blocks(search.start)} to"
              f" {format_blocks(blocks)}: {search.why_shrunk()}")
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
        return search.fail(need, blocks)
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
