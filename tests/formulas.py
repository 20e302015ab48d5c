"""Runs `fit` on needs that are given as formulas."""

import dataclasses

import jax_smem_util as jsu
from jax_smem_util._src.display import fit as tables
from jax_smem_util._src.fitting import searches

SMALL = jsu.Device("Small", "cuda", "sm_89", 1000)
TWIN = dataclasses.replace(SMALL, kind="Twin")
LARGE = jsu.Device("Large", "cuda", "sm_90", 4000)


class Formula:
  """Stands in for a Sizer. `need` returns bytes, or bytes and a spill."""

  def __init__(self, need, name="mine:f", **numbers):
    self.name, self.is_known = name, ":" not in name
    self._need, self._numbers = need, numbers

  def numbers(self, gpu):
    return self._numbers

  def arguments(self, gpu, changes):
    return self._numbers | changes, ["mode"]

  def size(self, gpu, changes):
    need = self._need(gpu=gpu, **self._numbers | changes)
    if isinstance(need, jsu.Measurement):
      return need
    need, spill = need if isinstance(need, tuple) else (need, 0)
    kernel = jsu.Kernel("k", need, spilled_bytes=spill)
    return jsu.Measurement((jsu.Kernel("tiny", 1, spilled_bytes=0), kernel),
                           gpu, exact=True)


def fit(need, gpus=(SMALL,), vary=(), is_for_json=False, **numbers):
  search = searches.Search(Formula(need, **numbers), list(vary), is_for_json)
  rows = search.rows(list(gpus), is_quiet=True)
  common = search.common_row(list(gpus), rows)
  return rows, tables.describe(rows, common, bool(vary))


def staged(gpu, block=1, stages=1, **others):
  return 10 * block * stages


def raising(error):
  raise error
