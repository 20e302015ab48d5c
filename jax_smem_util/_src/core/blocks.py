"""Halves a kernel's blocks until they fit in shared memory."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
import contextlib
import functools
import itertools
import math
from typing import Any, TypeVar
import unittest

from jax_smem_util._src.core import arguments
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.core import overflows
from jax_smem_util._src.core import wrapping

T = TypeVar("T")
Blocks = dict[str, int]
_DEFAULT_FLOOR = 16  # The smallest dimension of a Triton dot.


class NoFitError(ValueError):
  """No candidate fits.

  Attributes:
    need: The smallest need of any candidate, and the limit.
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
  """Which blocks may be halved, how far, and what they then need."""

  def __init__(
      self,
      names: Sequence[str],
      estimate: arguments.Estimates | None,
      floor: int | Mapping[str, int],
      scale: Mapping[str, str] | None,
      valid: Callable[..., bool] | None,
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

  def candidates(self, start: Blocks) -> list[Blocks]:
    """Lists every way to halve `start`: largest product, then squarest."""
    ladders = {name: [size] for name, size in start.items()}
    for name, ladder in ladders.items():
      while ladder[-1] % 2 == 0 and ladder[-1] // 2 >= self.floors[name]:
        ladder.append(ladder[-1] // 2)
    leaders = [name for name in start if name not in self.leader_of]

    def halve(counts: Sequence[int]) -> Blocks:
      times = dict(zip(leaders, counts))
      return {
          name: ladder[min(times[self.leader_of.get(name, name)],
                           len(ladder) - 1)]
          for name, ladder in ladders.items()}

    def rank(blocks: Blocks) -> tuple[float, ...]:
      sizes = [blocks[name] for name in leaders]
      return (-math.prod(sizes), max(sizes) / min(sizes), sum(sizes),
              -math.prod(blocks.values()))

    counts = itertools.product(*(range(len(ladders[n])) for n in leaders))
    return sorted(map(halve, counts), key=rank)


class _Search:
  """One walk through the candidates, which remembers those that failed."""

  def __init__(
      self, rules: _Rules, values: Mapping[str, Any], device: devices.Device
  ):
    self._rules, self._values, self._device = rules, values, device
    self.start = rules.read(values)
    self.failures: list[tuple[outcomes.Need, Blocks]] = []

  def __iter__(self) -> Iterator[Blocks]:
    """Yields those that may fit, best first, then raises NoFitError."""
    rules = self._rules
    # Need is not monotonic in block size, so no candidate can be passed over.
    for blocks in rules.candidates(self.start):
      values = arguments.flatten(self._values, blocks)
      values["device"] = self._device
      # The blocks as given are the test's own business, valid or not.
      if rules.valid and blocks != self.start and not rules.valid(values):
        continue
      if rules.estimator and self._device.smem_limit:
        need = rules.estimator(values)
        if not need.fits:
          self.failures.append((need, blocks))
          continue
      yield blocks
    need, blocks = min(
        reversed(self.failures), key=lambda f: f[0].requested or math.inf)
    detail = f" (smallest need, with {format_blocks(blocks)})"
    raise NoFitError(need.explain(self._device, detail), need)


def fit_blocks(
    blocks: Mapping[str, int],
    estimate: arguments.Estimates,
    *,
    device: devices.DeviceLike = None,
    floor: int | Mapping[str, int] = _DEFAULT_FLOOR,
    scale: Mapping[str, str] | None = None,
    valid: Callable[..., bool] | None = None,
    **fixed: Any,
) -> dict[str, int]:
  """Returns the largest halvings of `blocks` that fit on `device`.

  `fixed` holds further arguments for `estimate` and `valid`. The other options
  are those of `adjust_blocks_for_smem`.

  Raises:
    NoFitError: If nothing fits.
  """
  if not isinstance(blocks, Mapping):
    raise TypeError(f"blocks must map names to sizes, got {blocks!r}.")
  if estimate is None:
    raise TypeError("fit_blocks runs nothing, so it needs an estimate.")
  if twice := blocks.keys() & fixed.keys():
    raise TypeError(f"{sorted(twice)} cannot be both a block and fixed.")
  rules = _Rules(list(blocks), estimate, floor, scale, valid)
  rules.check([*blocks, *fixed, "device"])
  target = devices.get_device(device)
  search = _Search(rules, {**fixed, **blocks}, target)
  if not target.is_gpu:
    return dict(blocks)
  target.known_limit()
  return {**blocks, **next(iter(search))}


@wrapping.needs_parentheses
def adjust_blocks_for_smem(
    blocks: str | Sequence[str],
    *,
    estimate: arguments.Estimates | None = None,
    floor: int | Mapping[str, int] = _DEFAULT_FLOOR,
    scale: Mapping[str, str] | None = None,
    valid: Callable[..., bool] | None = None,
) -> Callable[[T], T]:
  """Runs a test with the largest blocks that fit, or skips it if none do.

  Blocks that fit stay as they are, and so does everything off GPUs. A real
  overflow reruns the body with the next candidate; no other failure does.

  Args:
    blocks: The test's arguments that may be halved. A dotted name reaches into
      a dict, a dataclass or a tuple of pairs.
    estimate: A function, or several of which the largest counts, that returns
      bytes. It gets the blocks, test arguments and `device` that it names.
    floor: The smallest size, for all blocks or by name.
    scale: Maps a follower to its leader; it is halved as often as the leader.
    valid: Called like `estimate`; false rules a candidate out.
  """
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
        is_bare = "." not in name and name not in taken
        followers.append(arguments.sibling(home, name) if is_bare else name)
    return _Rules([*names, *followers], estimate, floor, scale, valid)

  def wrap(test: wrapping.Test) -> wrapping.Test:
    parameters = arguments.Parameters(test)
    rules = rules_for(parameters.names or ())
    if parameters.names is not None:
      for name in rules.names:
        arguments.get(dict.fromkeys(parameters.names), arguments.root(name))
      if not any("." in name for name in rules.names):
        rules.check([*parameters.names, "device"])
    return wrapping.attempt(
        test, functools.partial(_attempts, test, parameters, rules))

  rules_for(())  # Bad options fail here, before there is a test.
  return lambda test: wrapping.wrap_tests(test, wrap, reads_args=True)


def _attempts(
    test: wrapping.Test,
    parameters: arguments.Parameters,
    rules: _Rules,
    args: wrapping.Args,
    kwargs: wrapping.Kwargs,
) -> Iterator[wrapping.Attempt]:
  device = devices.get_device()
  values = parameters.read(args, kwargs)
  search = _Search(rules, values, device)
  if not device.is_gpu:
    yield contextlib.nullcontext(), args, kwargs
    return

  def announce_shrink(blocks: Blocks) -> str:
    need, _ = search.failures[0]
    reason = (f"shrunk {format_blocks(search.start)} to"
              f" {format_blocks(blocks)}: {need.explain(device)}")
    outcomes.announce(outcomes.Outcome(
        device, reason, need, test, search.start, blocks,
        values | arguments.replace(values, blocks)))
    return reason

  @contextlib.contextmanager
  def attempt(blocks: Blocks) -> Iterator[None]:
    try:
      yield
    except unittest.SkipTest:
      raise
    except Exception as error:
      if overflow := overflows.parse_smem_error(error):
        search.failures.append((outcomes.Need.of(overflow, device), blocks))
        return
      if search.failures:
        error.add_note(announce_shrink(blocks))
      raise
    if search.failures:
      announce_shrink(blocks)

  try:
    for blocks in search:
      changes = arguments.replace(values, blocks) if search.failures else {}
      yield attempt(blocks), *parameters.replace(args, kwargs, changes)
  except NoFitError as error:
    outcomes.skip(outcomes.Outcome(device, str(error), error.need, test))
