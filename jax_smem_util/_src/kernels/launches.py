"""What a kernel asks of a GPU, and whether the GPU can give it.

Back ends report facts. All judging is done here, with no compiler and no JAX.
"""

from collections.abc import Sequence
import dataclasses
import math
import re
from typing import Any

from jax_smem_util._src.core import devices
from jax_smem_util._src.core import gpus
from jax_smem_util._src.core import refusals
from jax_smem_util._src.results import results

_VENDORS = {"cuda": "NVIDIA's GPUs", "rocm": "AMD's GPUs"}
# For a kernel that reaches no assembler: the compute capabilities that have
# some common instructions, as in NVIDIA's PTX manual. Add no rows.
_CAPABILITIES = {
    r"wgmma": range(90, 100),
    r"tcgen05": range(100, 120),
    r"cp\.async\.bulk|elect\.sync|fence\.mbarrier|fence\.proxy|stmatrix"
    r"|mbarrier\.try_wait|setmaxn?reg": range(90, 1000),
    r"cp\.async|mbarrier|redux\.sync": range(80, 1000),
}


@dataclasses.dataclass(frozen=True)
class Launch:
  """One way in which a kernel is launched. An autotuner has several."""

  name: str  # In its compiled code.
  bytes: int | None  # None if another fault kept it from being compiled.
  target: str = ""  # The key of its back end, or "" if it is never launched.
  source: str = ""  # Its "path:line", if that is not its call's.
  built_for: tuple[str, ...] = ()  # Any platforms or architectures.
  built_by: str = ""  # What ties it to those.
  instructions: tuple[str, ...] = ()  # Those of _CAPABILITIES, if unassembled.
  static_bytes: int = 0  # What its back end adds to `bytes`.
  block: gpus.Dim3 = (1, 1, 1)  # Threads along each axis.
  grid: gpus.Dim3 = (1, 1, 1)  # Blocks along each axis.
  cluster: int = 1  # Blocks.
  opts_in_to_large_clusters: bool = False
  options: dict[str, int] = dataclasses.field(default_factory=dict)
  block_option: str = "num_warps"  # The one of `options` that sets `block`.
  cluster_option: str = "num_ctas"
  spilled_bytes: int | None = None  # By each thread, if it was assembled.
  registers: int | None = None  # Of each thread, if we ran the assembler.
  requests: tuple[int, ...] = ()  # The registers that each warpgroup asks for.
  requests_are_sure: bool = False
  uses_multicast: bool = False
  required_threads: int | None = None  # In a block, if its code insists.
  notes: tuple[str, ...] = ()
  complaint: str = ""  # What the compiler or the assembler has against it.
  unassembled: str = ""  # Why no assembler has judged it, if none has.
  unsized: str = ""  # Why nothing at all is known of it, if nothing is.
  configuration: str = ""  # An autotuner's name for it.
  overflow_words: str = ""  # The compiler's, if it has its own.

  @classmethod
  def from_json(cls, fields: dict[str, Any]) -> "Launch":
    fields = {name: tuple(value) if isinstance(value, list) else value
              for name, value in fields.items()}
    return cls(**fields)

  @property
  def threads(self) -> int:
    return math.prod(self.block)


@dataclasses.dataclass(frozen=True)
class Refusal:
  """Why a GPU would not launch a kernel.

  Attributes:
    cause: A word or two, such as "threads".
    reason: The cause as a clause, with the numbers.
    is_for_a_missing_feature: Whether the kernel would fail with any blocks.
  """

  cause: str
  reason: str
  is_for_a_missing_feature: bool = False

  @property
  def is_overflow(self) -> bool:
    return self.cause == results.SHARED_MEMORY


def spec_of(device: devices.Device) -> gpus.Spec:
  """Returns a device's limits. One that is not in the table gets the newest."""
  newest = "sm_100" if device.platform == "cuda" else "gfx1250"
  spec = gpus.SPECS.get(str(device.arch), gpus.SPECS[newest])
  if gpus.KNOWN_LARGE_CLUSTERS.search(device.kind):
    spec = dataclasses.replace(spec, known_cluster=spec.large_cluster)
  return dataclasses.replace(
      spec, smem=device.known_limit(), arch=str(device.arch),
      has_multicast=gpus.has_multicast(device.kind, device.arch),
      is_multicast_known="GH200" not in device.kind)


def registers_at_start(warpgroups: int) -> int:
  """Returns what ptxas gives each thread of a kernel that has requests."""
  return min(256, 512 // warpgroups // 8 * 8)


def instructions_of_some_gpus(code: str) -> tuple[str, ...]:
  """Picks out of `code` the instructions that only some GPUs have."""
  matches = [re.search(pattern, code) for pattern in _CAPABILITIES]
  return tuple(match[0] for match in matches if match)


def judge(launch: Launch, spec: gpus.Spec) -> Refusal | None:
  """Returns why a GPU with `spec` would not launch `launch`, or None.

  An overflow comes last, so that skipping one never hides another fault.
  """
  reasons = {
      "architecture": _wrong_architecture(launch, spec),
      "warps": _odd_warps(launch),
      "threads": _too_many_threads(launch, spec) or _wrong_threads(launch),
      "registers": _too_many_registers(launch, spec) or _would_hang(launch),
      "multicast": _lacked_multicast(launch, spec),
      "cluster": _too_large_a_cluster(launch, spec),
      "grid": _bad_grid(launch, spec),
      "compiler": launch.complaint or _lacked_instruction(launch, spec),
      "static shared memory": _no_room_for_static_bytes(launch, spec),
  }
  is_missing = {
      "architecture": True, "multicast": True, "cluster": spec.cluster == 1,
      "compiler": not launch.complaint or refusals.tells_of_a_missing_feature(
          launch.complaint)}
  for cause, reason in reasons.items():
    if reason:
      return Refusal(cause, reason, is_missing.get(cause, False))
  if overflows(launch, spec):
    return Refusal(results.SHARED_MEMORY, (
        f"it needs {launch.bytes} B of shared memory, and the limit is"
        f" {spec.smem} B"))
  return None


def overflows(launch: Launch, spec: gpus.Spec) -> bool:
  return (launch.bytes or 0) > spec.smem


def deciding(choices: Sequence[Launch], spec: gpus.Spec) -> Launch:
  """Returns the launch that a kernel is judged by: its only one, as a rule.

  An autotuner drops those that overflow, and launches each of the others.
  """
  kept = [launch for launch in choices if not overflows(launch, spec)]
  if refused := [launch for launch in kept if judge(launch, spec)]:
    return refused[0]
  if kept:
    return max(kept, key=lambda launch: launch.bytes or 0)
  return min(choices, key=lambda launch: launch.bytes or 0)


def doubts(launch: Launch, spec: gpus.Spec) -> list[str]:
  """Lists the limits that `launch` is within only if we suppose rightly."""
  found = []
  if launch.cluster > spec.known_cluster:
    found.append(
        f"has a cluster of {launch.cluster} blocks. We only suppose that this"
        f" GPU allows more than {spec.known_cluster}")
  if max(launch.grid[1:]) > spec.known_grid_side:
    found.append(
        f"has {max(launch.grid[1:])} blocks along the grid's y or z axis. We"
        f" only suppose that this GPU allows more than {spec.known_grid_side}")
  if launch.uses_multicast and not spec.is_multicast_known:
    found.append("uses multimem. We only suppose that NVSwitch joins this GPU")
  if shortfall := _shortfall(launch):
    found.append(f"may hang the GPU: it does if {shortfall}")
  return found


def _setting(launch: Launch, option: str) -> str:
  if option in launch.options:
    return f"{option}={launch.options[option]}"
  return option


def _wrong_architecture(launch: Launch, spec: gpus.Spec) -> str:
  has = gpus.capability(spec.arch)
  for target in launch.built_for:
    needs = gpus.capability(target)
    if target in (spec.arch, "cuda" if has else "rocm"):
      return ""
    # From sm_90 on, jaxlib assembles code for that very architecture.
    if 0 < needs <= has < 90 and needs // 10 == has // 10:
      return ""
  if not launch.built_for:
    return ""
  targets = " and ".join(_VENDORS.get(target, target)
                         for target in launch.built_for)
  return f"{launch.built_by} is only for {targets}"


def _lacked_instruction(launch: Launch, spec: gpus.Spec) -> str:
  for instruction in launch.instructions:
    for pattern, capabilities in _CAPABILITIES.items():
      is_lacked = gpus.capability(spec.arch) not in capabilities
      if is_lacked and re.fullmatch(pattern, instruction):
        return f"it uses the instruction {instruction}, which {spec.arch} lacks"
  return ""


def _odd_warps(launch: Launch) -> str:
  warps = launch.options.get("num_warps", 1)
  if warps > 0 and warps.bit_count() == 1:
    return ""
  return f"num_warps must be a power of two, not {warps}"


def _too_many_threads(launch: Launch, spec: gpus.Spec) -> str:
  option = _setting(launch, launch.block_option)
  threads = launch.threads
  if threads > spec.threads:
    return (f"{option} makes {threads} threads in a block, and the limit is"
            f" {spec.threads}")
  for axis, size, limit in zip("xyz", launch.block, spec.block):
    if size > limit:
      return (f"{option} makes {size} threads along a block's {axis} axis, and"
              f" the limit is {limit}")
  return ""


def _wrong_threads(launch: Launch) -> str:
  threads = launch.threads
  if launch.required_threads in (None, threads):
    return ""
  return (f"its code needs {launch.required_threads} threads in a block, and"
          f" {_setting(launch, launch.block_option)} launches {threads}")


def _too_many_registers(launch: Launch, spec: gpus.Spec) -> str:
  threads = launch.threads
  each = 8 * math.ceil((launch.registers or 0) / 8)  # They come in eights.
  if each * threads <= spec.registers:
    return ""
  return (f"{_setting(launch, launch.block_option)} makes {threads} threads of"
          f" {each} registers each, and a block has {spec.registers} in all")


def _shortfall(launch: Launch) -> str:
  """Describes the registers that the warpgroups ask for and cannot get.

  They share what their block started with, and would wait forever for more.
  """
  if not launch.requests:
    return ""
  groups, total = len(launch.requests), sum(launch.requests)
  pool = groups * registers_at_start(groups)
  if total <= pool:
    return ""
  return (f"its warpgroups ask for {' + '.join(map(str, launch.requests))} ="
          f" {total} registers a thread, and have {pool} among them")


def _would_hang(launch: Launch) -> str:
  if launch.requests_are_sure and (shortfall := _shortfall(launch)):
    return f"{shortfall}, so it would hang. Ask set_max_registers for fewer"
  return ""


def _lacked_multicast(launch: Launch, spec: gpus.Spec) -> str:
  if launch.uses_multicast and not spec.has_multicast:
    return "it uses multimem, which is only for GPUs that NVSwitch joins"
  return ""


def _too_large_a_cluster(launch: Launch, spec: gpus.Spec) -> str:
  limit = spec.cluster
  if launch.opts_in_to_large_clusters:
    limit = spec.large_cluster
  if launch.cluster <= limit:
    return ""
  said = (f"{_setting(launch, launch.cluster_option)} makes a cluster of"
          f" {launch.cluster} blocks")
  if limit == 1:
    return f"{said}, and this GPU has no clusters"
  return f"{said}, and the limit is {limit}"


def _bad_grid(launch: Launch, spec: gpus.Spec) -> str:
  for axis, blocks, threads, limit in zip(
      "xyz", launch.grid, launch.block, spec.grid):
    if blocks < 1:
      return f"grid makes no blocks along the GPU's {axis} axis"
    if blocks > limit:
      return (f"grid makes {blocks} blocks along the GPU's {axis} axis, and the"
              f" limit is {limit}")
    if spec.grid_threads and blocks * threads > spec.grid_threads:
      return (f"grid makes {blocks * threads} threads along the GPU's {axis}"
              f" axis, and the limit is {spec.grid_threads}")
  return ""


def _no_room_for_static_bytes(launch: Launch, spec: gpus.Spec) -> str:
  # The back end's own check passes this, so no overflow is ever reported.
  need = launch.bytes or 0
  if need <= spec.smem < need + launch.static_bytes:
    return (f"its {launch.bytes} B of shared memory leave no room for the one"
            " static byte that its back end adds")
  return ""
