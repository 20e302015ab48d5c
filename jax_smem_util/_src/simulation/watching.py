"""What rewritten test code calls as it runs. This file imports no JAX."""

import sys
from typing import Any

from jax_smem_util._src.simulation import loose
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import scopes

mark = scopes.mark


def enter_function() -> None:
  runs.current().tracker.values.note_entry(sys._getframe(1))


class Statement:
  """The context of one statement, which passes over a failure due to zeros."""

  def __init__(self, site: str):
    self._tracker = runs.current().tracker
    self._statement = loose.Statement(site, sys._getframe(1))

  def __enter__(self) -> None:
    self._tracker.values.enter(self._statement)

  def __exit__(self, _: Any, error: BaseException | None, trace: Any) -> bool:
    return self._tracker.end_statement(self._statement, error)
