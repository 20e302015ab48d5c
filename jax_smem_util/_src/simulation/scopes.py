"""Follows what becomes of a placeholder's values once test code has read them.

The values are then loose: the code holds zeros, where a GPU would have given it
results. They stay loose until the end of their scope. That is the statement
which read them, if it lets no value out, and otherwise the whole test.
"""

import ast
from collections.abc import Iterator
import dataclasses
import functools
import itertools
import types

from jax_smem_util._src.simulation import callees
from jax_smem_util._src.simulation import places
from jax_smem_util._src.simulation import syntax

_clock = itertools.count()
_last_runs: dict[str, int] = {}  # When each call last started, by its site.


def mark(site: str) -> None:
  """Hears that a call of the test code is starting."""
  _last_runs[site] = next(_clock)


@dataclasses.dataclass(frozen=True)
class _AwaitedCall:
  """A call that loose values may keep from running."""

  node: ast.Call
  since: int  # A run before this time does not count.
  read_at: str
  only_if_known: bool  # It counts only if its function has launched before.


@dataclasses.dataclass(eq=False)
class Scope:
  """A stretch of a test that values cannot get out of.

  Attributes:
    start: When it began.
    read_at: The line that last read a placeholder in it, or "" if none has.
    reads: How many times one was read in it.
    frames: The functions that were running at a read.
  """

  start: int = dataclasses.field(default_factory=lambda: next(_clock))
  read_at: str = ""
  reads: int = 0
  frames: set[types.FrameType] = dataclasses.field(default_factory=set)
  _awaited: dict[tuple[types.FrameType, str], _AwaitedCall] = dataclasses.field(
      default_factory=dict)

  def await_later_calls(
      self, frame: types.FrameType, within: ast.stmt | None = None,
      only_if_known: bool = False,
  ) -> None:
    """Notes the calls that `frame` still has to make, or those `within` one."""
    self.frames.add(frame)
    now, file = next(_clock), frame.f_code.co_filename
    for later in [within] if within else syntax.later_statements(frame):
      for node, statement in syntax.parts(later):
        if isinstance(node, ast.Call):
          since = now if statement.lineno > frame.f_lineno else self.start
          call = _AwaitedCall(node, since, self.read_at, only_if_known)
          key = frame, syntax.site_of(file, node)
          if key not in self._awaited or self._awaited[key].only_if_known:
            self._awaited[key] = call

  def take_over(self, inner: "Scope") -> None:
    """Awaits the calls of a scope that an exception has ended."""
    self._awaited |= inner._awaited

  def pop_unrun_calls(
      self, running: set[types.FrameType], launchers: set[types.CodeType]
  ) -> Iterator[tuple[str, str]]:
    """Yields the line of a read, and of a later call that it may have stopped.

    Args:
      running: The frames that have yet to end, whose calls are still awaited.
      launchers: The functions that have launched a kernel in this test.
    """
    names_in = functools.cache(callees.names_in)  # It reads a whole function.
    for frame, site in [key for key in self._awaited if key[0] not in running]:
      call = self._awaited.pop((frame, site))
      if _last_runs.get(site, -1) > call.since:
        continue
      names = names_in(frame)
      is_known = callees.code_of(call.node, names) in launchers
      if call.only_if_known and not is_known:
        continue
      if is_known or callees.may_launch(call.node, names):
        yield call.read_at, places.of_frame(frame, call.node.lineno)
