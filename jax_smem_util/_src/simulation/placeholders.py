"""The arrays that a check-only run gives in place of running a computation.

A placeholder is all zeros, and takes no memory. Whatever is computed from one
is a placeholder too, and the ledger hears when Python reads one's values.
"""

from collections.abc import Iterator, Sequence
import contextlib
import ctypes
import math
import mmap
import sys
from typing import Any
import weakref

import jax
from jax._src import array
from jax._src import dispatch
from jax._src import effects
from jax._src.interpreters import pxla
import numpy as np

from jax_smem_util._src.compilers import finding
from jax_smem_util._src.compilers import patching
from jax_smem_util._src.simulation import ledger

LARGE = 2**20  # A computation with an array of more elements is not run.
_TP_AS_BUFFER = 20 * ctypes.sizeof(ctypes.c_void_p)  # In Python 3.11's types.
_is_large: Any = weakref.WeakKeyDictionary()


def is_placeholder(value: Any) -> bool:
  return type(value) is array.ArrayImpl and hasattr(value, "_is_placeholder")


def note_untraceable() -> None:
  """Notes that made-up values have gone where they cannot be followed."""
  usage = ledger.current()
  usage.got_placeholder = usage.saw_values = True


def instead_of(
    jaxpr: Any, args: Sequence[Any], kernels: Sequence[finding.Call],
    shardings: Sequence[Any], mesh: Any = None,
) -> list[Any] | None:
  """Returns a computation's placeholders, or None if it is to be run."""
  # Mosaic GPU's own interpreter is asked for by tests of what it reports.
  kernels = [kernel for kernel in kernels
             if isinstance(kernel.params.get("interpret"), bool | None)]
  usage = ledger.current()
  if not (kernels or any(map(is_placeholder, (*args, *jaxpr.consts)))
          or _has_large_array(jaxpr)):
    return None
  usage.got_placeholder = True
  if any(map(_is_visible, jaxpr.effects)) or any(
      kernel.params.get("debug") for kernel in kernels):
    note_untraceable()  # The test may look for a write or a print.
  if not all(isinstance(getattr(aval, "dtype", None), np.dtype)
             and aval.dtype != jax.dtypes.float0 for aval in jaxpr.out_avals):
    note_untraceable()  # Such as keys: JAX makes them, with zeros for kernels.
    return None
  meshes = [mesh, *(getattr(getattr(arg, "sharding", None), "mesh", None)
                    for arg in args)]
  mesh = next((m for m in meshes
               if isinstance(m, jax.sharding.Mesh) and not m.empty), None)
  return [_make(*pair, mesh) for pair in zip(jaxpr.out_avals, shardings)]


def donate(
    args: Sequence[Any], is_donated: Sequence[bool], outputs: Sequence[Any]
) -> None:
  """Deletes the arguments whose buffers the outputs would have taken over."""
  sizes = [output.nbytes for output in outputs]
  for arg, donated in zip(args, is_donated):
    if type(arg) is array.ArrayImpl:
      arg._check_if_deleted()
      if donated and arg.nbytes in sizes:
        sizes.remove(arg.nbytes)
        arg.delete()


def _is_visible(effect: Any) -> bool:
  return isinstance(effect, effects.JaxprInputEffect) or any(
      word in type(effect).__name__ for word in ("Debug", "IO", "Error"))


def _has_large_array(jaxpr: Any) -> bool:
  if jaxpr not in _is_large:
    _is_large[jaxpr] = any(
        math.prod(getattr(var.aval, "shape", ())) > LARGE
        for eqn in finding.equations({"jaxpr": jaxpr})
        for var in (*eqn.invars, *eqn.outvars))
  return _is_large[jaxpr]


def _make(aval: Any, sharding: Any, mesh: Any) -> Any:
  if not isinstance(sharding, jax.sharding.NamedSharding) or not isinstance(
      sharding.mesh, jax.sharding.Mesh):
    if mesh and not aval.sharding.mesh.empty:
      sharding = jax.sharding.NamedSharding(mesh, aval.sharding.spec)
    else:
      sharding = jax.sharding.SingleDeviceSharding(pxla.get_default_device())
  shape = sharding.shard_shape(aval.shape)
  # Untouched pages cost nothing, and on a CPU JAX does not copy them.
  pages = mmap.mmap(-1, math.prod(shape) * aval.dtype.itemsize + 1,
                    flags=mmap.MAP_PRIVATE)
  zeros = np.ndarray(shape, aval.dtype, pages)
  holders = list(sharding._addressable_device_assignment)
  result = pxla.batched_device_put(
      aval, sharding, [zeros] * len(holders), holders,
      committed=len(holders) > 1)
  result._is_placeholder = True
  return result


def _read(name: str) -> patching.Patch:
  real = vars(array.ArrayImpl)[name]

  def get(self: Any) -> Any:
    if is_placeholder(self):
      note_untraceable()
    return real.__get__(self, array.ArrayImpl)

  return array.ArrayImpl, name, property(get)


def _describe(real: Any, self: Any) -> str:
  """Keeps a failed assertion's message from counting as a read."""
  if is_placeholder(self):
    return f"Placeholder({self.aval.str_short()})"
  return real(self)


def _copy(real: Any, *args: Any, **params: Any) -> Any:
  if any(map(is_placeholder, args)):
    note_untraceable()
  return real(*args, **params)


def patches(undo: contextlib.ExitStack) -> Iterator[patching.Patch]:
  yield from map(_read, ("_value", "addressable_shards", "addressable_data",
                         "__dlpack__"))
  if sys.version_info >= (3, 12):  # NumPy reads through the buffer protocol.
    yield patching.wrap(array.ArrayImpl, "__buffer__", _copy)
  else:  # That cannot be watched yet, so it is turned off, as it is on a GPU.
    slot = ctypes.c_void_p.from_address(id(array.ArrayImpl) + _TP_AS_BUFFER)
    undo.callback(setattr, slot, "value", slot.value)
    slot.value = None
  yield patching.wrap(array.ArrayImpl, "__repr__", _describe)
  yield patching.wrap(dispatch.device_put_p, "impl", _copy)
  yield patching.wrap(dispatch, "_batched_device_put_impl", _copy)
