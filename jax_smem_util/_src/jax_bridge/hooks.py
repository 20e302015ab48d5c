"""Lets a simulation meet each computation as JAX runs or lowers it."""

from collections.abc import Callable, Sequence
import contextlib
import dataclasses
from typing import Any

import jax
from jax._src import pjit
from jax._src import traceback_util
from jax._src.interpreters import mlir
from jax.extend import backend
from jax.extend import core
from jax.extend.core import primitives
from jax.interpreters import mlir as public_mlir

from jax_smem_util._src.common import frames
from jax_smem_util._src.common import patching
from jax_smem_util._src.jax_bridge import executables
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import lowering

Answer = tuple[Any, ...]  # Outputs, and what JAX keeps for its fast path.
_PLACING = ("shard_map", "sharding_constraint", "device_put")


def hide_from_tracebacks(*files: str) -> None:
  for file in (__file__, patching.__file__, *files):
    traceback_util.register_exclusion(file)


@dataclasses.dataclass(frozen=True)
class Dispatch:
  """A jitted function, or a lone primitive, that JAX is about to run."""

  real: Callable[..., Answer]
  args: tuple[Any, ...]
  params: dict[str, Any]

  @property
  def jaxpr(self) -> core.ClosedJaxpr:
    return self.params["jaxpr"]

  @property
  def donated(self) -> Sequence[bool]:
    return self.params["donated_invars"]

  def run(self, *, optimize: bool = True, watch: bool = False) -> Answer:
    """Runs it. With `watch`, its next call will come this way too."""
    __tracebackhide__ = True
    params = dict(self.params)
    if not optimize:
      params["compiler_options_kvs"] += tuple(lowering.UNOPTIMIZED.items())
    # With our option in its key, JAX gives this executable to no `compile()`.
    with contextlib.nullcontext() if optimize else executables.keeping():
      outputs, executable, *rest = self.real(*self.args, **params)
    return outputs, None if watch else executable, *rest

  def answer(self, outputs: Sequence[jax.Array]) -> Answer:
    """Gives `outputs` in place of running it."""
    return outputs, None, None, []

  def shardings_given(self) -> list[Any]:
    """Lists what its arguments and its jit say of where it runs."""
    given = [getattr(arg, "sharding", None) for arg in self.args]
    return [*given, *self.params["in_shardings"], *self.params["out_shardings"],
            self.params["ctx_mesh"]]

  @property
  def shardings_asked(self) -> list[jax.sharding.Sharding | None]:
    """Its jit's `out_shardings`, where those name devices."""
    return [sharding if _names_devices(sharding) else None
            for sharding in self.params["out_shardings"]]

  def may_leave_the_default_device(self) -> bool:
    default = {backend.get_default_device()}
    if any(sharding.device_set != default
           for sharding in filter(_names_devices, self.shardings_given())):
      return True
    used = {eqn.primitive.name for eqn in jaxprs.equations(self.params)}
    return not self.params["ctx_mesh"].empty or not used.isdisjoint(_PLACING)

  def trace(self) -> jax.stages.Traced:
    """Returns the same computation, to be compiled ahead of time."""
    params = self.params | {"compiler_options_kvs": ()}
    function = jax.jit(
        lambda *args: primitives.jit_p.bind(*args, **params), keep_unused=True,
        out_shardings=self.shardings_asked)
    return function.trace(*self.args)

  def output_shardings(self) -> list[jax.sharding.Sharding]:
    """Has XLA work out where its results go, which takes a compile."""
    __tracebackhide__ = True
    with executables.keeping():
      return self.trace().lower().compile(lowering.UNOPTIMIZED).output_shardings


def _names_devices(thing: Any) -> bool:
  mesh = getattr(thing, "mesh", None)
  is_abstract = isinstance(mesh, jax.sharding.AbstractMesh)
  return isinstance(thing, jax.sharding.Sharding) and not is_abstract


def on_dispatch(handle: Callable[[Dispatch], Answer]) -> patching.Patch:
  def dispatch(real: Any, *args: Any, **params: Any) -> Answer:
    __tracebackhide__ = True
    return handle(Dispatch(real, args, params))

  return patching.wrap(pjit, "_pjit_call_impl_python", dispatch)


@dataclasses.dataclass(frozen=True)
class Equation:
  """An equation that JAX is about to lower, and the rules that it has."""

  ctx: public_mlir.LoweringRuleContext
  params: dict[str, Any]
  rules: dict[str, lowering.Rule]
  default: lowering.Rule | None

  @property
  def platforms(self) -> tuple[str, ...]:
    return tuple(self.ctx.platforms or self.ctx.module_context.platforms)

  def jaxs_rule(self, platform: str) -> lowering.Rule | None:
    return self.rules.get(platform, self.default)


def on_equation(
    substitute: Callable[[Equation], lowering.Rule | None]
) -> patching.Patch:
  """Lowers each equation by the rule that `substitute` gives, if any."""
  def lower(
      real: Any, ctx: public_mlir.LoweringRuleContext, name: str,
      rules: dict[str, lowering.Rule], default: lowering.Rule | None, /,
      *args: Any, **params: Any,
  ) -> Any:
    __tracebackhide__ = True
    # A rule may call this function again, to choose among its own variants.
    caller = next(frames.callers(skipping=__name__))
    if caller.f_code is mlir._uncached_lowering.__code__:
      if rule := substitute(Equation(ctx, params, rules, default)):
        rules, default = {}, rule
    return real(ctx, name, rules, default, *args, **params)

  return patching.wrap(mlir, "lower_per_platform", lower)


def divert_calls(
    compiled: jax.stages.Compiled, handle: Callable[..., Any]
) -> None:
  """Has `handle(run, *args, **kwargs)` take each call of `compiled`."""
  def run(*args: Any, **kwargs: Any) -> Any:
    return jax.stages.Compiled.call(compiled._params, *args, **kwargs)[0]

  compiled._call = lambda *args, **kwargs: handle(run, *args, **kwargs)
