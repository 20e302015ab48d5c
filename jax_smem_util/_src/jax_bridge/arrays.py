"""Arrays of zeros that take no memory, and a watch on who reads them."""

from collections.abc import Callable, Iterator, Sequence
import contextlib
import ctypes
import functools
import math
import mmap
import sys
import threading
from typing import Any
import weakref

import jax
from jax._src import array
from jax._src import core
from jax._src import dispatch
from jax._src.interpreters import pxla
import numpy as np

from jax_smem_util._src.common import patching

_TP_AS_BUFFER = 20 * ctypes.sizeof(ctypes.c_void_p)  # In Python 3.11's types.
_marked: weakref.WeakValueDictionary[int, object] = (
    weakref.WeakValueDictionary())


def _is_key(value: object) -> bool:
  dtype = getattr(value, "dtype", None)
  return dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def _storage(value: object) -> object:
  """Returns the array in which a key or a reference keeps its bits."""
  if isinstance(value, jax.Ref):
    value = getattr(getattr(value, "_refs", None), "_buf", value)
  if isinstance(value, jax.Array):
    return getattr(value, "_base_array", value)
  return value


def mark(value: object) -> None:
  """Has an array, a key or a reference count as a placeholder."""
  storage = _storage(value)
  _marked[id(storage)] = storage


def is_placeholder(value: object) -> bool:
  return bool(_marked) and id(_storage(value)) in _marked


def can_make(aval: jax.core.AbstractValue) -> bool:
  return isinstance(aval, jax.core.ShapedArray) and (
      isinstance(aval.dtype, np.dtype) or _is_key(aval))


def on_one_device(device: jax.Device) -> jax.sharding.Sharding:
  if hasattr(jax.sharding, "make_single_device_sharding"):
    return jax.sharding.make_single_device_sharding(device)
  return jax.sharding.SingleDeviceSharding(device)


def placeholder(
    aval: jax.core.ShapedArray, sharding: jax.sharding.Sharding
) -> jax.Array | np.ndarray:
  if aval.dtype == jax.dtypes.float0:  # It has no values to make up.
    return np.zeros(aval.shape, aval.dtype)
  if _is_key(aval):
    bits = placeholder(core.physical_aval(aval), sharding)
    return jax.random.wrap_key_data(bits, impl=aval.dtype._impl)
  zeros = _zeros(sharding.shard_shape(aval.shape), aval.dtype)
  holders = list(sharding.addressable_devices_indices_map(aval.shape))
  is_on_a_mesh = isinstance(sharding, jax.sharding.NamedSharding)
  with jax.transfer_guard("allow"):
    result = pxla.batched_device_put(
        aval, sharding, [zeros] * len(holders), holders, committed=is_on_a_mesh)
  mark(result)
  return result


def _zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
  # Pages that cannot be written cost nothing, and on a CPU JAX shares them.
  size = math.prod(shape) * dtype.itemsize
  pages = mmap.mmap(-1, size + 1, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
  return np.ndarray(shape, dtype, pages)


def donate(
    args: Sequence[object], is_donated: Sequence[bool],
    outputs: Sequence[jax.Array],
) -> None:
  """Deletes the arguments whose buffers the outputs would have taken over."""
  sizes = [output.nbytes for output in outputs]
  for arg, donated in zip(args, is_donated):
    if isinstance(arg, array.ArrayImpl):
      arg._check_if_deleted()
      if donated and arg.nbytes in sizes:
        sizes.remove(arg.nbytes)
        arg.delete()


class _Thread(threading.local):
  is_watched = True


_thread = _Thread()
_unwatched = functools.partial(patching.setting, _thread, "is_watched", False)


def _put(real: Any, *values: Any, **params: Any) -> list[Any]:
  """Runs `device_put`, and marks each copy of a placeholder as one too."""
  if not any(map(is_placeholder, values)):
    return real(*values, **params)
  results = []
  for i, value in enumerate(values):
    its_params = {name: values[i:i + 1] for name, values in params.items()}
    results.append(_put_one(real, value, its_params))
  return results


def _put_one(real: Any, value: Any, params: dict[str, Any]) -> Any:
  [target] = params["devices"]
  if not is_placeholder(value):
    return real(value, **params)[0]
  if isinstance(target, jax.sharding.NamedSharding) and not _is_key(value):
    zeros = _zeros(target.shard_shape(value.shape), value.dtype)
    with jax.transfer_guard("allow"):
      result = jax.make_array_from_callback(
          value.shape, target, lambda _: zeros)
  else:
    with _unwatched():  # JAX reads values in order to move them.
      [result] = real(value, **params)
  mark(result)
  return result


def _describe(real: Callable[[jax.Array], str], self: jax.Array) -> str:
  """Keeps a failed assertion's message from counting as a read."""
  if is_placeholder(self):
    return f"Placeholder({self.aval.str_short()})"
  return real(self)


def _shards(real: Any, self: jax.Array) -> list[jax.Shard]:
  shards = real.__get__(self, array.ArrayImpl)
  if is_placeholder(self):
    for shard in shards:
      mark(shard.data)
  return shards


def _part(real: Any, self: jax.Array, index: int) -> jax.Array:
  part = real(self, index)
  if is_placeholder(self):
    mark(part)
  return part


def _join(
    self: jax.Array, real: Any, aval: Any, sharding: Any, parts: Sequence[Any],
    *args: Any, **kwargs: Any,
) -> None:
  """Marks an array that is built from a placeholder's shards."""
  real(self, aval, sharding, parts, *args, **kwargs)
  if any(map(is_placeholder, parts)):
    mark(self)


def _spread(
    real: Any, aval: Any, sharding: Any, parts: Sequence[Any], *args: Any,
    **kwargs: Any,
) -> jax.Array:
  """Marks an array that is put on its devices from a placeholder's shards."""
  result = real(aval, sharding, parts, *args, **kwargs)
  if any(map(is_placeholder, parts)):
    mark(result)
  return result


def patches(
    on_read: Callable[[], None], on_print: Callable[[], None],
    undo: contextlib.ExitStack,
) -> Iterator[patching.Patch]:
  """Calls back when Python gets a placeholder's values or its text."""
  cls = array.ArrayImpl

  def read(real: Any, self: jax.Array, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if is_placeholder(self) and _thread.is_watched:
      on_read()
    return real(self, *args, **kwargs)

  def text(real: Any, self: jax.Array, *spec: str) -> str:
    if not is_placeholder(self):
      return real(self, *spec)
    on_print()
    return repr(self)

  value = functools.partial(read, vars(cls)["_value"].__get__)
  yield patching.Patch(cls, "_value", property(value))
  yield patching.wrap(cls, "__dlpack__", read)
  address = functools.partial(read, cls.unsafe_buffer_pointer)
  yield patching.Patch(cls, "unsafe_buffer_pointer", lambda self: address(self))
  if sys.version_info >= (3, 12):  # NumPy reads through the buffer protocol.
    yield patching.wrap(cls, "__buffer__", read)
  else:  # That cannot be watched yet, so it is turned off, as it is on a GPU.
    slot = ctypes.c_void_p.from_address(id(cls) + _TP_AS_BUFFER)
    undo.callback(setattr, slot, "value", slot.value)
    slot.value = None
  shards = functools.partial(_shards, vars(cls)["addressable_shards"])
  yield patching.Patch(cls, "addressable_shards", property(shards))
  yield patching.wrap(cls, "addressable_data", _part)
  join = functools.partialmethod(_join, cls.__init__)
  yield patching.Patch(cls, "__init__", join)
  yield patching.wrap(pxla, "batched_device_put", _spread)
  yield patching.wrap(cls, "__str__", text)
  yield patching.wrap(cls, "__format__", text)
  yield patching.wrap(cls, "__repr__", _describe)
  yield patching.wrap(dispatch, "_batched_device_put_impl", _put)
