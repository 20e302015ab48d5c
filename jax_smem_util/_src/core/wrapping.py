"""Wraps a test of any shape: plain, async, parameterized or a whole class."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
import functools
import inspect
import sys
from typing import Any, TypeVar, cast

T = TypeVar("T")
Test = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]

# A context to run a test in, and the arguments to give it.
Attempt = tuple[AbstractContextManager[Any], Args, Kwargs]


_MARKS_OF_A_FIXTURE = ("_fixture_function_marker", "_pytestfixturefunction")


def signature(function: Test) -> inspect.Signature:
  """Returns a signature, even if an annotation is only for type checkers."""
  if sys.version_info >= (3, 14):
    import annotationlib

    return inspect.signature(
        function, annotation_format=annotationlib.Format.FORWARDREF)
  return inspect.signature(function)


def needs_parentheses(factory: T) -> T:
  """Rejects `@factory` where `@factory(...)` was meant."""
  function = cast(Test, factory)

  @functools.wraps(function)
  def checked(*args: Any, **kwargs: Any) -> Any:
    if args and hasattr(args[0], "__name__"):  # A test, or a class of them.
      name = function.__name__
      raise TypeError(
          f"{name} was given {args[0]!r} as its first argument. Add"
          f" parentheses: @{name}(...), not @{name}.")
    return function(*args, **kwargs)

  return cast(T, checked)


def wrap_tests(
    target: Any, wrap_one: Callable[[Test], Test], *, reads_args: bool = False
) -> Any:
  """Replaces each test function in `target` with `wrap_one(test)`."""
  wrap = functools.partial(wrap_tests, wrap_one=wrap_one, reads_args=reads_args)
  if isinstance(target, type):
    if reads_args:
      raise TypeError(
          "This decorator reads a test's arguments. Put it on the test methods"
          f" of {target.__name__}, not on the class.")
    return _wrap_class(target, wrap)
  if isinstance(target, (staticmethod, classmethod)):
    return type(target)(wrap(target.__func__))
  if hasattr(target, "testcases"):  # Above absl's @parameterized.
    target._test_method = wrap(target._test_method)
    return target
  if hasattr(target, "hypothesis"):  # Above @given.
    target.hypothesis.inner_test = wrap(target.hypothesis.inner_test)
    return target
  # pytest finds a fixture by an object or a mark that a wrapper would hide.
  if any(hasattr(target, mark) for mark in _MARKS_OF_A_FIXTURE):
    raise TypeError(
        "This decorator cannot go above @pytest.fixture. Put it underneath.")
  if not callable(target):
    raise TypeError(f"Expected a test function or class, got {target!r}.")
  return wrap_one(target)


def _wrap_class(cls: type, wrap: Callable[[Any], Any]) -> type:
  for name in dir(cls):
    if name.startswith("test") and inspect.isroutine(getattr(cls, name)):
      test = inspect.getattr_static(cls, name)
      if hasattr(test, "hypothesis") and name not in vars(cls):
        raise TypeError(
            f"{cls.__name__} shares the hypothesis test {name} with its base"
            " class. Put the decorator on that test instead.")
      setattr(cls, name, wrap(test))
  return cls


def attempt(
    test: Test, plan: Callable[[Args, Kwargs], Iterable[Attempt]]
) -> Test:
  """Returns `test`, wrapped so that it runs inside the contexts of a plan.

  Args:
    test: A function, a coroutine function or a generator function.
    plan: Is given the arguments of each call, and yields attempts. The test
      runs in the first, and goes on to the next if a context swallows its
      error.
  """
  @functools.wraps(test)
  def wrapper(*args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    for context, new_args, new_kwargs in plan(args, kwargs):
      with context:
        return test(*new_args, **new_kwargs)

  @functools.wraps(test)
  async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    for context, new_args, new_kwargs in plan(args, kwargs):
      with context:
        return await test(*new_args, **new_kwargs)

  @functools.wraps(test)
  def generator_wrapper(*args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    for context, new_args, new_kwargs in plan(args, kwargs):
      with context:
        return (yield from test(*new_args, **new_kwargs))

  if inspect.isasyncgenfunction(test):
    raise TypeError(
        f"{test.__name__} is an async generator, which this cannot decorate."
        " Use a `with` statement in its body.")
  if inspect.isgeneratorfunction(test):
    return generator_wrapper
  return async_wrapper if inspect.iscoroutinefunction(test) else wrapper
