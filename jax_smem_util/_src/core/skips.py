"""Decorators that skip a test on some devices, or on some errors.

Arguments are checked when a decorator is applied. The device is looked up only
when the test runs.
"""

from collections.abc import Callable, Iterable, Sequence
import contextlib
import copy
import functools
import inspect
import re
from typing import Any, TypeVar

from jax_smem_util._src.core import arguments
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.core import overflows
from jax_smem_util._src.core import wrapping

T = TypeVar("T")
Pattern = str | re.Pattern[str]
Patterns = Pattern | Sequence[Pattern]
_CLASS_FIXTURES = (
    "setUpClass", "tearDownClass", "setup_class", "teardown_class")
_SET_UPS = ("setUp", "setup_method")
_LOOKS_LIKE_A_REGEX = r"^\^|\$$|\.[*+]|\\[bdsw.]|\S\|\S|\[\w-\w|\(\?"


def _check_patterns(name: str, patterns: Any) -> tuple[Pattern, ...]:
  """Returns one pattern or several as a tuple, or raises if one is unusable."""
  is_many = isinstance(patterns, Iterable) and not isinstance(patterns, str)
  checked = tuple(patterns) if is_many else (patterns,)
  if not checked:
    raise ValueError(f"{name} is empty. Give at least one pattern.")
  for pattern in checked:
    text = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
    if not isinstance(text, str):
      raise TypeError(
          f"{name} must be strings or compiled regular expressions, got"
          f" {patterns!r}.")
    if not text.strip():
      raise ValueError(
          f"{name} has the empty pattern {pattern!r}, which would match nearly"
          " anything. Give the text to look for.")
  return checked


def _refuse_if_always_found(name: str, pattern: Pattern) -> None:
  """Raises if a regular expression is satisfied by no text at all."""
  text = pattern if isinstance(pattern, str) else pattern.pattern
  is_an_exclusion = "(?!" in text or "(?<!" in text
  if _is_found(pattern, "") and not is_an_exclusion:
    raise ValueError(
        f"{name} has the pattern {text!r}, which matches the empty string and"
        ' so everything. Write the text to look for: "H100" and not "H*",'
        ' "H100|B200" and not "H100|". For every device, give None.')


def _check_literals(name: str, patterns: Any) -> tuple[Pattern, ...]:
  """Checks patterns whose strings are literals, and warns of a likely slip."""
  checked = _check_patterns(name, patterns)
  for pattern in checked:
    if isinstance(pattern, re.Pattern):
      _refuse_if_always_found(name, pattern)
    if isinstance(pattern, str) and re.search(_LOOKS_LIKE_A_REGEX, pattern):
      outcomes.logger.warning(
          "%s has the string %r, which is matched literally. For a regular"
          " expression, use re.compile(%r).", name, pattern, pattern)
  return checked


def _check_reason(reason: Any) -> None:
  if not isinstance(reason, str | None):
    raise TypeError(f"reason must be a string, got {reason!r}.")


def pattern_search(patterns: Patterns, string: str) -> Pattern | None:
  """Returns the first pattern that is found in `string`.

  >>> pattern_search(["H100", "L4"], "NVIDIA L4")
  'L4'

  Args:
    patterns: One or more patterns. A string is looked for as a literal, and a
      compiled regular expression is searched for.
    string: The text to search.

  Returns:
    The pattern as it was given, or None if none is found.

  Raises:
    TypeError: If an argument has the wrong type.
    ValueError: If there is no pattern, or if one matches the empty string.
  """
  return _search(_check_literals("patterns", patterns), string)


def _search(patterns: Iterable[Pattern], string: str) -> Pattern | None:
  for pattern in patterns:
    if (pattern in string if isinstance(pattern, str)
        else pattern.search(string)):
      return pattern
  return None


def match_device(
    patterns: tuple[Pattern, ...] | None, device: devices.Device
) -> Pattern | None:
  """Returns the first pattern that matches, or the kind if there are none."""
  if patterns is None:
    return device.kind
  # A real GPU has only its driver's name, so a simulated one has no other.
  names = list(filter(None, (device.driver_kind or device.kind, device.arch)))
  for pattern in patterns:
    # One that only excludes, such as "^(?!.*H100)", must hold for every name.
    among = all if _is_found(pattern, "") else any
    if among(_is_found(pattern, name) for name in names):
      return pattern
  return None


def _is_found(pattern: Pattern, name: str) -> bool:
  """Looks for a pattern. A string counts as a literal and as an expression."""
  if isinstance(pattern, str) and pattern in name:
    return True
  try:
    return re.search(pattern, name) is not None
  except re.error:
    return False


def check_device_patterns(patterns: Any) -> tuple[Pattern, ...] | None:
  if patterns is None:
    return None
  checked = _check_patterns("device_patterns", patterns)
  for pattern in checked:
    _refuse_if_always_found("device_patterns", pattern)
  return checked


def device_kind_matches(device_patterns: Patterns | None) -> bool:
  """Returns whether the present device matches any of the patterns.

  The present device is the simulated one, or else JAX's default device.

  >>> with simulate_device("L4"):
  ...   device_kind_matches("sm_89")
  True

  Args:
    device_patterns: One or more strings or compiled regular expressions, to
      look for in the device's `device_kind` and in its architecture, such as
      "sm_90" or "gfx90a". A string matches as a literal or as a regular
      expression. None matches any device.

  Returns:
    True if a pattern matches.

  Raises:
    TypeError: If an argument has the wrong type.
    ValueError: If there is no pattern, or if one matches the empty string.
  """
  patterns = check_device_patterns(device_patterns)
  return match_device(patterns, devices.get_device()) is not None


class SkipOnDevice:
  """A decorator and context manager that skips a test on some devices."""

  def __init__(
      self, device_patterns: Patterns | None, reason: str | None, unless: bool
  ):
    self._unless = unless
    self._patterns = check_device_patterns(device_patterns)
    _check_reason(reason)
    self._reason = reason

  def __call__(self, target: T) -> T:
    if isinstance(target, type):
      for name in _CLASS_FIXTURES + _SET_UPS:
        if hasattr(target, name):
          self._leave_out(target, name)
    return wrapping.wrap_tests(target, self._wrap)

  def _leave_out(self, cls: type, name: str) -> None:
    """Keeps a class's set-up or teardown from running on a matching device.

    The class is not skipped as a whole, so that a runner still counts each
    test.
    """
    fixture = inspect.getattr_static(cls, name)
    function = getattr(fixture, "__func__", fixture)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
      device = devices.get_device(
          getattr(cls, devices.CLASS_DEVICE_ATTRIBUTE, None))
      if name in _SET_UPS:
        self._skip_if_matches(device, None)
      return None if self._matches(device) else function(*args, **kwargs)

    is_bare = fixture is function
    setattr(cls, name, wrapper if is_bare else type(fixture)(wrapper))

  def _matches(self, device: devices.Device) -> bool:
    return bool(match_device(self._patterns, device)) != self._unless

  def __enter__(self) -> None:
    self._skip_if_matches(devices.get_device(), None)

  def __exit__(self, *exc_info: Any) -> None:
    pass

  def _wrap(self, test: wrapping.Test) -> wrapping.Test:
    def plan(args: Any, kwargs: Any) -> list[wrapping.Attempt]:
      self._skip_if_matches(devices.get_device(), test)
      return [(contextlib.nullcontext(), args, kwargs)]

    return wrapping.attempt(test, plan)

  def _skip_if_matches(
      self, device: devices.Device, test: wrapping.Test | None
  ) -> None:
    if self._matches(device):
      why = self._reason or f"not supported on {device.kind}"
      outcomes.skip(
          outcomes.Outcome(device, why, test=test), every_example=True)


@wrapping.needs_parentheses
def skip_if_device_kind_matches(
    device_patterns: Patterns | None, *, reason: str | None = None
) -> SkipOnDevice:
  """Skips a test on matching devices, before its body runs.

  The device is not looked up until the test runs.

  >>> @skip_if_device_kind_matches("gfx", reason="Mosaic GPU is for NVIDIA")
  ... def test_mosaic(self): ...

  Args:
    device_patterns: One or more strings or compiled regular expressions, to
      look for in the device's `device_kind` and in its architecture, such as
      "sm_90" or "gfx90a". A string matches as a literal or as a regular
      expression. None matches any device.
    reason: Why the test is skipped. The default names the device.

  Returns:
    A decorator for a test or a class of tests. It is also a context manager.

  Raises:
    TypeError: If an argument has the wrong type.
    ValueError: If there is no pattern, or if one matches the empty string.
  """
  return SkipOnDevice(device_patterns, reason, unless=False)


@wrapping.needs_parentheses
def skip_unless_device_kind_matches(
    device_patterns: Patterns | None, *, reason: str | None = None
) -> SkipOnDevice:
  """Skips a test on every device but those that match, before its body runs.

  The device is not looked up until the test runs.

  >>> @skip_unless_device_kind_matches("sm_90", reason="it uses wgmma")
  ... def test_wgmma(self): ...

  Args:
    device_patterns: One or more strings or compiled regular expressions, to
      look for in the device's `device_kind` and in its architecture, such as
      "sm_90" or "gfx90a". A string matches as a literal or as a regular
      expression. None matches any device.
    reason: Why the test is skipped. The default names the device.

  Returns:
    A decorator for a test or a class of tests. It is also a context manager.

  Raises:
    TypeError: If an argument has the wrong type.
    ValueError: If there is no pattern, or if one matches the empty string.
  """
  return SkipOnDevice(device_patterns, reason, unless=True)


class SkipOnError:
  """A decorator and context manager that turns some errors into skips."""

  def __init__(
      self,
      device_patterns: Patterns | None,
      match: Callable[[str], Any],
      explain: Callable[[Any, Pattern, devices.Device], str] | None,
      estimator: arguments.Estimator | None = None,
  ):
    self._patterns = check_device_patterns(device_patterns)
    self._match = match
    self._explain = explain
    self._estimator = estimator
    self._test: wrapping.Test | None = None
    self._values: dict[str, Any] = {}

  def __call__(self, target: T) -> T:
    return wrapping.wrap_tests(
        target, self._wrap, reads_args=self._estimator is not None)

  def __enter__(self) -> None:
    if not self._estimator:
      return
    device = devices.get_device()
    if device.smem_limit and match_device(self._patterns, device):
      need = self._estimator(self._values | {"device": device})
      if not need.fits:
        outcomes.skip(
            outcomes.Outcome(device, need.explain(), need, self._test))

  def _wrap(self, test: wrapping.Test) -> wrapping.Test:
    parameters = arguments.Parameters(test) if self._estimator else None
    if self._estimator and parameters and parameters.names is not None:
      self._estimator.check([*parameters.names, "device"])

    def plan(args: Any, kwargs: Any) -> list[wrapping.Attempt]:
      context = copy.copy(self)  # Threads may share the decorator.
      context._test = test
      context._values = parameters.read(args, kwargs) if parameters else {}
      return [(context, args, kwargs)]

    return wrapping.attempt(test, plan)

  def __exit__(self, exc_type: Any, error: Any, traceback: Any) -> None:
    found = error is not None and overflows.match_error(error, self._match)
    if not found:
      return
    device = devices.get_device()
    if pattern := match_device(self._patterns, device):
      need = outcomes.Need.of(error, device)
      reason = need.explain() if need else ""
      if self._explain:
        reason = self._explain(found, pattern, device)
        reason += overflows.handled_error(error)
      outcomes.skip(outcomes.Outcome(device, reason, need, self._test))


@wrapping.needs_parentheses
def skip_if_errors(
    *,
    error_patterns: Patterns,
    device_patterns: Patterns | None = None,
    reason: str | Callable[[Any, Any], str] | None = None,
) -> SkipOnError:
  """Skips a test that raises a matching error on a matching device.

  Any other error fails the test, and so does a failed assertion.

  >>> @skip_if_errors(error_patterns="unsupported dtype", device_patterns="MI2")
  ... def test_float8(self): ...

  Args:
    error_patterns: One or more literal strings or compiled regular expressions,
      to look for in the messages of the error and of its causes.
    device_patterns: One or more strings or compiled regular expressions, to
      look for in the device's `device_kind` and in its architecture, such as
      "sm_90" or "gfx90a". A string matches as a literal or as a regular
      expression. None matches any device.
    reason: Why the test is skipped. It may be a function, which is given the
      error's pattern and the device's pattern that matched. With no device
      patterns, it is given the device's kind instead.

  Returns:
    A decorator for a test or a class of tests. It is also a context manager.

  Raises:
    TypeError: If an argument has the wrong type.
    ValueError: If there is no pattern, or if one matches the empty string.
  """
  patterns = _check_literals("error_patterns", error_patterns)
  if not callable(reason):
    _check_reason(reason)

  def explain(found: Pattern, pattern: Pattern, device: devices.Device) -> str:
    if callable(reason):
      return reason(found, pattern)
    text = found if isinstance(found, str) else found.pattern
    return reason or f"raised {text!r} on {device.kind}"

  return SkipOnError(
      device_patterns, functools.partial(_search, patterns), explain)


def _skip_on_overflow(
    device_patterns: Patterns | None,
    accept: Callable[[overflows.SmemOverflow], bool],
    estimator: arguments.Estimator | None = None,
) -> SkipOnError:
  def match(text: str) -> overflows.SmemOverflow | None:
    overflow = overflows.parse_smem_error(text)
    return overflow if overflow and accept(overflow) else None

  return SkipOnError(device_patterns, match, None, estimator)


@wrapping.needs_parentheses
def skip_if_triton_exceeds_shared_memory(
    device_patterns: Patterns | None = None,
) -> SkipOnError:
  """Skips a test whose Triton kernel overflows on a matching device.

  An overflow that another compiler reports fails the test.

  >>> @skip_if_triton_exceeds_shared_memory("RTX PRO 6000")
  ... def test_matmul(self): ...

  Args:
    device_patterns: One or more strings or compiled regular expressions, to
      look for in the device's `device_kind` and in its architecture, such as
      "sm_90" or "gfx90a". A string matches as a literal or as a regular
      expression. None matches any device.

  Returns:
    A decorator for a test or a class of tests. It is also a context manager.

  Raises:
    TypeError: If an argument has the wrong type.
    ValueError: If there is no pattern, or if one matches the empty string.
  """
  return _skip_on_overflow(
      device_patterns, lambda found: not (found.mosaic_gpu or found.cute_dsl))


@wrapping.needs_parentheses
def skip_if_mosaic_gpu_exceeds_shared_memory(
    device_patterns: Patterns | None = None,
) -> SkipOnError:
  """Skips a test whose Mosaic GPU kernel overflows on a matching device.

  An overflow that another compiler reports fails the test.

  >>> @skip_if_mosaic_gpu_exceeds_shared_memory("RTX PRO 6000")
  ... def test_matmul(self): ...

  Args:
    device_patterns: One or more strings or compiled regular expressions, to
      look for in the device's `device_kind` and in its architecture, such as
      "sm_90" or "gfx90a". A string matches as a literal or as a regular
      expression. None matches any device.

  Returns:
    A decorator for a test or a class of tests. It is also a context manager.

  Raises:
    TypeError: If an argument has the wrong type.
    ValueError: If there is no pattern, or if one matches the empty string.
  """
  return _skip_on_overflow(device_patterns, lambda found: found.mosaic_gpu)


@wrapping.needs_parentheses
def skip_if_smem_exceeded(
    device_patterns: Patterns | None = None,
    *,
    estimate: arguments.Estimates | None = None,
) -> SkipOnError:
  """Skips a test that overflows shared memory, whichever compiler says so.

  >>> @skip_if_smem_exceeded(estimate=estimate.dot)
  ... def test_dot(self, m, n, k, dtype): ...

  Args:
    device_patterns: One or more strings or compiled regular expressions, to
      look for in the device's `device_kind` and in its architecture, such as
      "sm_90" or "gfx90a". A string matches as a literal or as a regular
      expression. None matches any device.
    estimate: A function that returns bytes or a `Measurement`, or several of
      which the largest counts. It is given `device` and those of the test's
      arguments that it names. If they do not fit, the body does not run at all.

  Returns:
    A decorator for a test or a class of tests. It is also a context manager.

  Raises:
    TypeError: If an argument has the wrong type.
    ValueError: If there is no pattern, or if one matches the empty string.
  """
  estimator = None if estimate is None else arguments.Estimator(estimate)
  return _skip_on_overflow(device_patterns, lambda _: True, estimator)
