"""Tells the operations that are known to hold none of the user's code."""

from collections.abc import Mapping
import enum
import functools
import re
import sys
from typing import Any

import jax
from jax._src import callback
from jax._src import debugging
from jax._src.export import _export
from jax.extend import core

from jax_smem_util._src.jax_bridge import jaxprs

CALLBACKS = (callback.pure_callback_p, callback.io_callback_p,
             debugging.debug_callback_p, debugging.inspect_sharding_p)

# Where JAX defines its operations on arrays, and its transformations.
_PLAIN_MODULES = re.compile(
    r"jax\.(_src|experimental)\.(ad_checkpoint|ad_util|checkify|compute_on|core"
    r"|cudnn|custom_batching|custom_dce|custom_derivatives|custom_transpose"
    r"|debugging|dispatch|export\.shape_poly|fused|interpreters|key_reuse|lax"
    r"|multihost_utils|nn|pjit|prng|program_order|random|rnn|scheduling_groups"
    r"|shard_alike|shard_map|sparse|state|xla_metadata)\b")
# JAX lists the custom calls of its own that can be exported. These are others.
_OTHER_TARGETS = re.compile(
    r"(cu|hip)(solver|sparse|blas)_\w+_ffi|__cudnn\$\w+|mhlo\.\w+|xla\.sdy\.\w+"
    r"|LayoutConstraint|Pin|Unpin|CreateBuffer")


def is_plain(primitive: core.Primitive, params: Mapping[str, Any]) -> bool:
  """Whether all of the user's code in an equation is in its jaxprs."""
  if not _is_defined_as_plain(primitive):
    return False
  # Beside a jaxpr, a function is a rule for a transformation, as in custom_vjp.
  has_a_function = any(map(_is_function, params.values()))
  return not has_a_function or bool(jaxprs.in_params(params))


def is_jaxs_target(target: str) -> bool:
  """Whether a custom call is one of JAX's own operations, such as QR."""
  return (target in _export._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE
          or _OTHER_TARGETS.fullmatch(target) is not None)


def _is_function(value: object) -> bool:
  # A memory space is an enum's member that can be called.
  holds_no_code = isinstance(value, type | enum.Enum | jax.sharding.Mesh)
  return callable(value) and not holds_no_code


_plain: set[core.Primitive] = set()


@functools.cache
def _is_defined_as_plain(primitive: core.Primitive) -> bool:
  if primitive not in _plain:  # Its module may have been imported since.
    for name, module in list(sys.modules.items()):
      if _PLAIN_MODULES.match(name):
        _plain.update(value for value in list(vars(module).values())
                      if issubclass(type(value), core.Primitive))
  return primitive in _plain
