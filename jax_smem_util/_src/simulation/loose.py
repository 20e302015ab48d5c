"""Finds where the zeros that one test has read could have chosen a kernel.

While values are loose, it is a gap if a kernel is launched, or if a later call
never runs. It is always a gap if the code under test reads a placeholder, or if
anything does on import.
"""

import ast
from collections.abc import Callable, Iterable
import dataclasses
import functools
import threading
import types

from jax_smem_util._src.common import frames
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import callees
from jax_smem_util._src.simulation import places
from jax_smem_util._src.simulation import scopes
from jax_smem_util._src.simulation import syntax

_MOST_READS = 3000
NOT_SIZED = "any kernels behind that read were not sized"


class EndlessLoop(BaseException):
  """Ends a loop on a placeholder, which no `except Exception` may prolong."""


@dataclasses.dataclass(eq=False)
class Statement:
  """A statement of the test code that is now running.

  Attributes:
    site: Which statement it is.
    frame: The frame that runs it.
    thread: The thread that runs it.
    scope: What has been read in it, if it confines values.
    read_until: The end of its last part that read a placeholder.
    has_passed_over: Whether an assertion inside it was passed over.
  """

  site: str
  frame: types.FrameType
  thread: int = dataclasses.field(default_factory=threading.get_ident)
  scope: scopes.Scope = dataclasses.field(default_factory=scopes.Scope)
  read_until: syntax.Point = (0, 0)
  has_passed_over: bool = False

  @functools.cached_property
  def node(self) -> ast.stmt:
    return syntax.statement_at(self.frame, self.site)

  @property
  def confines_values(self) -> bool:
    """Whether a value that is read inside it ends with it."""
    call = syntax.dropped_call(self.node)
    if call and callees.is_code_under_test(call, self.frame):
      return False  # That code may keep what it is given.
    return syntax.confines_values(self.node)

  @property
  def is_past_its_reads(self) -> bool:
    """Whether it has gone on to a later operand, which is given no value.

    The second kernel of `close(float(first()), float(second()))` is one.
    """
    start, _ = syntax.span_of(self.frame)
    return start >= self.read_until and not syntax.is_an_example(self.node)


@dataclasses.dataclass(frozen=True)
class _LaunchSite:
  """Where a function of the test code was while a kernel was launched."""

  code: types.CodeType
  instruction: int
  line: int
  is_a_fetch: bool  # Whether a `for` loop was getting its next item.


class Values:
  """The reads of one test.

  Attributes:
    whole: The scope that lasts until the test ends.
    statements: Those that are running, in any thread, the innermost last.
    has_read: Whether the test has read a placeholder at all.
  """

  def __init__(self, note_gap: Callable[[results.Gap], None]):
    self.whole = scopes.Scope()
    self.statements: list[Statement] = []
    self.has_read = False
    self._note_gap = note_gap
    self._launch_sites: set[_LaunchSite] = set()
    self._launchers: set[types.CodeType] = set()
    self._reading_frames: set[types.FrameType] = set()

  def inherit(self, given: "Values") -> None:
    """Takes on the loose values that a shared fixture may have handed on."""
    if given.whole.reads and not self.whole.reads:
      self.whole.reads, self.whole.read_at = 1, given.whole.read_at
    self._launchers |= given._launchers

  def enter(self, statement: Statement) -> None:
    self.statements.append(statement)

  def leave(self, statement: Statement, is_raising: bool) -> None:
    """Ends a statement. An exception carries its values out of it."""
    self.statements.remove(statement)
    if statement.scope.reads and is_raising:
      self._loosen(statement.scope.read_at).take_over(statement.scope)
    elif statement.scope.reads:
      self._report_unrun_calls(statement.scope, set())

  def abandon(self, statement: Statement) -> None:
    """Ends a statement whose kernel cannot launch, whatever its values."""
    self.statements.remove(statement)

  def loose_statements(self) -> list[Statement]:
    """Lists those with loose values that this thread could have been handed."""
    threads = (threading.get_ident(), threading.main_thread().ident)
    return [statement for statement in list(self.statements)
            if statement.scope.reads and statement.thread in threads]

  def _scopes(self, statements: Iterable[Statement]) -> list[scopes.Scope]:
    """Lists theirs, and the whole test's if that has loose values too."""
    found = [statement.scope for statement in statements]
    return [*found, self.whole] if self.whole.reads else found

  @property
  def are_loose(self) -> bool:
    return bool(self.whole.reads or self.loose_statements())

  def was_read_by(self, frame: types.FrameType) -> bool:
    """Whether a function of the code under test was running at a read."""
    return frame in self._reading_frames

  def note_read(self, is_on_import: bool) -> None:
    """Hears that Python is getting a placeholder's values."""
    __tracebackhide__ = True
    stack, where = frames.users_stack(), places.here()
    if any(statement.frame in stack
           and syntax.is_in_a_message(statement.node, statement.frame)
           for statement in list(self.statements)):
      return
    self.has_read = True
    is_under_test = bool(stack) and not frames.is_test_code(stack[0])
    if is_under_test:
      self._reading_frames.update(stack[:1])
      self._gap(results.GapKind.READ_UNDER_TEST, where, NOT_SIZED)
    elif is_on_import or any(map(_is_an_import, stack)):
      self._gap(results.GapKind.READ_ON_IMPORT, where, NOT_SIZED)
    if self._loosen(where, is_under_test).reads % _MOST_READS == 0:
      raise EndlessLoop(
          f"placeholders were read {_MOST_READS} times. They stay zero, so a"
          " loop that waits for one to change would never end.")

  def _loosen(self, where: str, is_under_test: bool = False) -> scopes.Scope:
    """Adds a read to the narrowest scope that holds its values."""
    running = list(filter(frames.is_test_code, frames.users_stack()))
    statement = None if is_under_test else self._confining_statement(running)
    scope = statement.scope if statement else self.whole
    scope.read_at, scope.reads = where, scope.reads + 1
    if statement and syntax.is_an_example(statement.node):
      running = running[:running.index(statement.frame) + 1]
    elif statement:
      running = running[:running.index(statement.frame)]
      scope.await_later_calls(statement.frame, statement.node)
      self._check_loops(statement.frame, where, is_confined=True)
      _, end = syntax.span_of(statement.frame)
      statement.read_until = max(statement.read_until, end)
    for frame in () if is_under_test else running:
      scope.await_later_calls(frame)
      self._check_loops(frame, where)
    return scope

  def note_entry(self, frame: types.FrameType) -> None:
    """Hears that a function of the test code, which may get values, starts.

    A test is watched as if it had made its fixtures' reads itself. A helper has
    branches for many reasons, so only its calls of known launchers count.
    """
    for scope in self._scopes(self.loose_statements()):
      is_a_helper = any(map(frames.is_test_code, frames.users_stack()[1:]))
      if len(scope.frames) < _MOST_READS:
        scope.await_later_calls(frame, only_if_known=is_a_helper)

  def _confining_statement(
      self, running: list[types.FrameType]
  ) -> Statement | None:
    for frame in running:
      for statement in self.statements[::-1]:
        if statement.frame is frame and statement.confines_values:
          return statement
      if syntax.stores_outside(frame):
        break
    return None

  def _check_loops(
      self, frame: types.FrameType, where: str, is_confined: bool = False
  ) -> None:
    """Notes a gap if loose values could end a loop that launches kernels.

    Values that are confined to the running statement can end only a loop inside
    it, which is a call of `all` or `any`.
    """
    for site in list(self._launch_sites):
      if site.code is not frame.f_code:
        continue
      may_end = (site.instruction == frame.f_lasti
                 and syntax.is_in_all_or_any(frame))
      if not is_confined:
        may_end |= syntax.is_in_a_loop_with(frame, site.line, site.is_a_fetch)
      if may_end:
        self._choice(where, (
            f"the loop that launches at {places.of_frame(frame, site.line)} may"
            " then have ended early"))

  def note_launch(self) -> None:
    """Hears that a kernel is being launched."""
    stack = frames.users_stack()
    running = list(filter(frames.is_test_code, stack))
    self._launchers.update(frame.f_code for frame in stack)
    self._launch_sites.update(
        _LaunchSite(frame.f_code, frame.f_lasti, frame.f_lineno,
                    syntax.is_fetching_an_item(frame)) for frame in running)
    for scope in self._scopes(statement for statement in self.loose_statements()
                              if not statement.is_past_its_reads):
      nearest = [frame for frame in running if frame in scope.frames]
      line = next(map(places.of_frame, nearest or running[-1:]), places.here())
      self._choice(scope.read_at, f"a kernel was then launched at {line}")

  def note_early_end(self, error: BaseException) -> None:
    """Hears that the test was skipped or stopped, which zeros may have done."""
    if self.whole.reads:
      words = str(error).strip().partition("\n")[0][:200]
      line = places.of_error(error)  # A decorator's skip has none.
      self._choice(self.whole.read_at, (
          f"the test then ended{f' at {line},' if line else ''} with"
          f" {type(error).__name__}: {words}"))

  def settle(self, has_failed: bool = False) -> None:
    """Hears that a part of the test is over. A failure excuses unrun calls."""
    running = set(frames.stack())
    if has_failed:
      list(self.whole.pop_unrun_calls(running, set()))
    self._report_unrun_calls(self.whole, running)

  def _report_unrun_calls(
      self, scope: scopes.Scope, running: set[types.FrameType]
  ) -> None:
    for read_at, line in scope.pop_unrun_calls(running, self._launchers):
      self._choice(read_at, f"the call at {line} then never ran")

  def _choice(self, where: str, detail: str) -> None:
    self._gap(results.GapKind.CHOICE, where, detail)

  def _gap(self, kind: results.GapKind, where: str, detail: str) -> None:
    self._note_gap(results.Gap(kind, where, detail))


def _is_an_import(frame: types.FrameType) -> bool:
  is_a_module = frame.f_code.co_name == "<module>"
  return is_a_module and frames.module_of(frame) != "__main__"
