"""One call's launches: from the cache, or else from a compiler."""

from collections.abc import Callable
import dataclasses

import jax
import jaxlib.version

from jax_smem_util._src import errors
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import refusals
from jax_smem_util._src.jax_bridge import jaxprs
from jax_smem_util._src.jax_bridge import lowering
from jax_smem_util._src.jax_bridge import names
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.kernels import backends
from jax_smem_util._src.kernels import custom_calls
from jax_smem_util._src.kernels import fingerprint
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.kinds import base
from jax_smem_util._src.records import results
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import cache
from jax_smem_util._src.toolchain import plugins
from jax_smem_util._src.toolchain import xla

_CACHE_FORMAT = 5  # Raise it when a change here could change a stored launch.
# Settings that change how a traced kernel is lowered.
_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision",
             "jax_pallas_use_mosaic_gpu", "jax_pallas_enable_debug_checks")


@dataclasses.dataclass(frozen=True)
class Compiled:
  """A kernel as its back end sees it.

  Attributes:
    target: The key of its back end. It is "" if the kernel is never launched.
    choices: Its launch, or those that its autotuner chooses among.
  """

  target: str
  choices: list[launches.Launch]

  def verdict(
      self, device: devices.Device, *, capped: bool = False
  ) -> launches.Verdict:
    """With `capped`, a lower limit that the back end was given counts too."""
    spec = launches.spec_of(device)
    verdict = launches.decide(self.choices, spec)
    cap = backends.BACKENDS[self.target].cap() if self.target else None
    if not capped or cap is None or cap >= spec.smem:
      return verdict
    if verdict.launch.bytes <= cap:
      return dataclasses.replace(verdict, limit=cap)
    return launches.decide(self.choices, dataclasses.replace(spec, smem=cap))

  def overflow_error(self, verdict: launches.Verdict) -> Exception:
    return backends.BACKENDS[self.target].overflow_error(verdict)


def caps() -> tuple[int | None, ...]:
  return tuple(backend.cap() for backend in backends.BACKENDS.values())


def refusal_error(
    call: base.Call, verdict: launches.Verdict, device: devices.Device
) -> refusals.KernelError:
  assert verdict.refusal
  reason = verdict.refusal.reason
  if verdict.launch.configuration:
    reason = f"in the configuration {verdict.launch.configuration}, {reason}"
  kernel = _label(call, name_of(call, verdict))
  return refusals.KernelError(f"{device.kind} cannot run {kernel}: {reason}")


def notes_of(
    call: base.Call, verdict: launches.Verdict, device: devices.Device
) -> list[str]:
  """Returns what keeps it from being sure that a kernel launches."""
  doubts = launches.doubts(verdict.launch, launches.spec_of(device))
  name = name_of(call, verdict)
  return [*verdict.launch.notes,
          *(f"On {device.kind}, {name} {doubt}." for doubt in doubts)]


def name_of(call: base.Call, verdict: launches.Verdict) -> str:
  # Kernels that differ only in name share an entry in the cache.
  return call.name if call.is_kernel else verdict.launch.name


def compile_call(call: base.Call, device: devices.Device) -> list[Compiled]:
  """Returns each kernel that `call` launches on `device`.

  Raises:
    MissingCompilerError: If there is no compiler for `device` or the kernel.
    KernelError: If a kernel cannot be compiled at all. Where JAX refuses to
      lower it, the cause is JAX's own error.
  """
  names.check()
  plugins.check_known(device)
  try:
    settled = call.settled()
    identity = settled.identity()
    if identity is not None:
      identity = (call.primitive.name, call.avals, call.mesh, identity)
    key = _key(device, identity)
    return _cached(key, lambda: _compile(settled, device, key is not None))
  except errors.UnsizableError as error:
    raise errors.UnsizableError(
        f"jax_smem_util cannot measure {_label(call, call.name)}. {error}"
    ) from error.__cause__
  except refusals.NoVerdictError as error:
    raise refusals.NoVerdictError(
        f"{device.kind} has no figure for {_label(call, call.name)}: {error}"
    ) from None
  except lowering.FaultInJaxError as error:
    raise refusals.KernelError(
        f"JAX itself fails as it lowers {_label(call, call.name)}: {error}"
    ) from error.__cause__
  except (refusals.KernelError, lowering.LoweringError) as error:
    raise refusals.KernelError(
        f"{device.kind} cannot run {_label(call, call.name)}: {error}"
    ) from error.__cause__


def _label(call: base.Call, name: str) -> str:
  return f"the kernel {results.label(name, call.source)}"


def _key(device: devices.Device, identity: object | None) -> str | None:
  if identity is None:
    return None
  ptxas = assembler.find() if device.platform == "cuda" else None
  plugin = plugins.why_missing(device) or plugins.get(device).identity
  toolchain = (jax.__version__, jaxlib.version.__version__, plugin,
               ptxas.identity if ptxas else None, xla.variables())
  gpu = (device.arch, poses.kind_to_lower_for(device), device.smem_limit)
  settings = [getattr(jax.config, name, None) for name in _SETTINGS]
  return fingerprint.fingerprint(
      (_CACHE_FORMAT, toolchain, gpu, caps(), settings, identity))


def _cached(
    key: str | None, compile_now: Callable[[], list[Compiled]]
) -> list[Compiled]:
  stored = cache.load(key) if key else None
  if stored is not None:
    return [Compiled(entry["target"],
                     [launches.Launch.from_json(c) for c in entry["choices"]])
            for entry in stored]
  found = compile_now()
  # The key does not cover what else of a toolkit may be missing.
  excuses = [launch.unassembled for each in found for launch in each.choices]
  if key and not any(map(assembler.is_about_the_toolchain, excuses)):
    cache.store(key, [dataclasses.asdict(each) for each in found])
  return found


def _compile(
    call: base.Call, device: devices.Device, is_cached: bool
) -> list[Compiled]:
  try:
    module = call.lower(device)
  except lowering.LoweringError as error:
    return [_from_error(error, call, device)]
  lowered = custom_calls.within(module) if module else []
  found = []
  for custom_call in lowered:
    if custom_call.target in backends.BACKENDS:
      found += _read(custom_call, device, is_cached)
    elif custom_call.is_kernel:
      raise errors.UnsizableError(
          f"It is launched through {custom_call.target}.")
  if call.is_kernel and not found:
    if lowered:
      raise errors.unsupported_jax(f"it launches {call.name} in an unknown way")
    # A kernel with no output and no effect is never launched.
    return [Compiled("", [launches.Launch(call.name, 0)])]
  return found


def _read(
    custom_call: custom_calls.CustomCall, device: devices.Device,
    is_cached: bool,
) -> list[Compiled]:
  """A call that has no key of its own is known by its lowered code."""
  backend = backends.BACKENDS[custom_call.target]
  key = None if is_cached else _key(device, custom_call.alone())

  def compile_now() -> list[Compiled]:
    choices = backend.read(custom_call, device)
    if custom_call.is_dropped:  # As for an empty batch, whose grid is no fault.
      choices = [dataclasses.replace(each, grid=(1, 1, 1)) for each in choices]
    return [Compiled(custom_call.target, choices)]

  return _cached(key, compile_now)


def _from_error(
    error: lowering.LoweringError, call: base.Call, device: devices.Device
) -> Compiled:
  """Returns the kernel that a back end gave up on for its size, or raises."""
  if "No PTX compilation provider" in str(error):
    raise errors.MissingCompilerError(
        f"This JAX's Mosaic GPU needs ptxas to lower {call.name}. Install the"
        " [cuda] extra of jax_smem_util.") from None
  if "newer CUDA (ptxas)" in str(error):
    plugins.get(device)  # Without it, Mosaic GPU takes ptxas to be too old.
  used = {eqn.primitive.name for eqn in jaxprs.equations(call.params)}
  for target, backend in backends.BACKENDS.items():
    if launch := backend.read_error(error, used, device):
      return Compiled(target, [launch])
  raise error
