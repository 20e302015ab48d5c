"""What rewritten test code calls as it runs. This file imports no JAX."""

import sys
from typing import Any

from jax_smem_util._src.simulation import loose
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import scopes

mark = scopes.mark


def enter_function() -> None:
  runs.current().usage.values.note_entry(sys._getframe(1))


class Statement:
  """The context of one statement, which passes over a failure due to zeros."""

  def __init__(self, site: str):
    self._usage = runs.current().usage
    self._statement = loose.Statement(site, sys._getframe(1))

  def __enter__(self) -> None:
    self._usage.values.enter(self._statement)

  def __exit__(self, _: Any, error: BaseException | None, trace: Any) -> bool:
    return self._usage.end_statement(self._statement, error)
