"""Decides when a run gives placeholders, in place of results.

A placeholder is all zeros, and takes no memory. Whatever is computed from one
is a placeholder too, and the test's tracker hears of each read of its values.
"""

from collections.abc import Sequence
import dataclasses
import math
import weakref

import jax
from jax.extend import backend
from jax.extend import core

from jax_smem_util._src.common import frames
from jax_smem_util._src.jax_bridge import arrays
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import primitives
from jax_smem_util._src.kernels.kinds import base
from jax_smem_util._src.results import paths
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import comparisons
from jax_smem_util._src.simulation import runs

LARGE = 2**20  # A computation with an array of more elements is not run.


@dataclasses.dataclass(frozen=True)
class _Contents:
  has_large_array: bool
  callbacks: list[str]  # Where each is called from.


_contents: weakref.WeakKeyDictionary[core.ClosedJaxpr, _Contents] = (
    weakref.WeakKeyDictionary())


def note_read() -> None:
  """Hears that Python is getting a placeholder's values."""
  __tracebackhide__ = True
  run = runs.current()
  run.tracker.met_placeholder = True
  if not (comparisons.takes_the_read() or frames.is_making_a_message()):
    run.tracker.values.note_read(run.is_importing)


def note_print() -> None:
  """Hears of a placeholder's text, which only test code may look at."""
  __tracebackhide__ = True
  run = runs.current()
  run.tracker.met_placeholder = True
  is_test_code = any(map(frames.is_test_code, frames.users_stack()[:1]))
  if is_test_code and not frames.is_making_a_message():
    run.tracker.values.note_read(is_on_import=False)


def stand_in_for(
    jaxpr: core.ClosedJaxpr, args: Sequence[object], calls: Sequence[base.Call],
    is_check_only: bool = True,
) -> bool:
  """Whether a computation is left out. If so, notes what follows from that."""
  kernels = [call for call in calls if not call.must_be_interpreted]
  inputs = (*args, *jaxpr.consts)
  contents = _contents_of(jaxpr)
  is_spared = is_check_only and (kernels or contents.has_large_array)
  if not (is_spared or any(map(arrays.is_placeholder, inputs))):
    return False
  tracker = runs.current().tracker
  tracker.met_placeholder = True
  if not all(map(arrays.can_make, jaxpr.out_avals)):
    note_read()  # JAX runs it, and its zeros cannot be followed.
    return False
  if jaxprs.shows_values(jaxpr) or any(kernel.prints for kernel in kernels):
    tracker.has_lost_output = True
  if jaxprs.touches_refs(jaxpr):
    for value in inputs:
      if isinstance(value, jax.Ref):
        arrays.mark(value)
  for source in contents.callbacks:
    tracker.note_gap(results.GapKind.CALLBACK, where=source)
  return True


def make(
    jaxpr: core.ClosedJaxpr, shardings: Sequence[jax.sharding.Sharding]
) -> list[jax.Array]:
  return [arrays.placeholder(aval, sharding)
          for aval, sharding in zip(jaxpr.out_avals, shardings)]


def plain_shardings(
    jaxpr: core.ClosedJaxpr, given: Sequence[object]
) -> list[jax.sharding.Sharding]:
  """Returns where results go by their types alone: enough on one device."""
  meshes = [getattr(thing, "mesh", thing) for thing in given]
  mesh = next((mesh for mesh in meshes
               if isinstance(mesh, jax.sharding.Mesh) and not mesh.empty), None)
  device = backend.get_default_device()
  shardings: list[jax.sharding.Sharding] = []
  for aval in jaxpr.out_avals:
    if mesh is None:
      shardings.append(arrays.on_one_device(device))
    else:
      shardings.append(jax.sharding.NamedSharding(mesh, aval.sharding.spec))
  return shardings


def _contents_of(jaxpr: core.ClosedJaxpr) -> _Contents:
  if jaxpr not in _contents:
    largest, callbacks = 0, []
    for eqn in jaxprs.equations({"jaxpr": jaxpr}):
      for var in (*eqn.invars, *eqn.outvars):
        largest = max(largest, math.prod(getattr(var.aval, "shape", ())))
      if eqn.primitive in primitives.CALLBACKS:
        source = jaxprs.users_line([eqn.source_info.traceback])
        callbacks.append(paths.portable(source))
    _contents[jaxpr] = _Contents(largest > LARGE, callbacks)
  return _contents[jaxpr]
