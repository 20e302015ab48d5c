"""What a kernel asks of a GPU, and whether the GPU can give it.

Back ends report facts. All judging is done here, with no compiler and no JAX.
"""

from collections.abc import Sequence
import dataclasses
import math
from typing import Any

from jax_smem_util._src.core import devices
from jax_smem_util._src.core import gpus
from jax_smem_util._src.records import results


@dataclasses.dataclass(frozen=True)
class Launch:
  """One way in which a kernel is launched. An autotuner has several.

  Attributes:
    name: The kernel's name in its compiled code.
    bytes: The shared memory that it asks for.
    static_bytes: What its back end adds to that.
    block: Its threads along each axis.
    grid: Its blocks along each axis.
    cluster: Its blocks in a cluster.
    opts_in_to_large_clusters: Whether it may go past the portable size.
    options: What the user can set, such as num_warps, by name.
    block_option: The option that sets `block`.
    cluster_option: The option that sets `cluster`.
    spilled_bytes: The registers that each thread spills, if it was assembled.
    registers: Those that each thread has, if we ran the assembler ourselves.
    required_threads: The threads in a block that its code insists on, if any.
    notes: What else its user should know, in sentences.
    complaint: What the compiler or the assembler has against it.
    unassembled: Why no assembler has judged its instructions, if none has.
    configuration: An autotuner's name for it.
    overflow_words: The compiler's words for an overflow, if it has its own.
  """

  name: str
  bytes: int
  static_bytes: int = 0
  block: gpus.Dim3 = (1, 1, 1)
  grid: gpus.Dim3 = (1, 1, 1)
  cluster: int = 1
  opts_in_to_large_clusters: bool = False
  options: dict[str, int] = dataclasses.field(default_factory=dict)
  block_option: str = "num_warps"
  cluster_option: str = "num_ctas"
  spilled_bytes: int | None = None
  registers: int | None = None
  required_threads: int | None = None
  notes: tuple[str, ...] = ()
  complaint: str = ""
  unassembled: str = ""
  configuration: str = ""
  overflow_words: str = ""

  @classmethod
  def from_json(cls, fields: dict[str, Any]) -> "Launch":
    return dataclasses.replace(
        cls(**fields), block=tuple(fields["block"]), grid=tuple(fields["grid"]),
        notes=tuple(fields["notes"]))


@dataclasses.dataclass(frozen=True)
class Refusal:
  """Why a GPU would not launch a kernel: in a word or two, and in full."""

  cause: str
  reason: str

  @property
  def is_overflow(self) -> bool:
    return self.cause == results.SHARED_MEMORY


@dataclasses.dataclass(frozen=True)
class Verdict:
  """What becomes of a kernel on a GPU.

  Attributes:
    launch: The launch that decides it.
    limit: The bytes of shared memory that it was held to.
    refusal: None if the GPU launches it.
    configurations: How many its autotuner has, or 0 with no autotuner.
    lost: The configurations that the autotuner drops, as they overflow.
  """

  launch: Launch
  limit: int
  refusal: Refusal | None
  configurations: int = 0
  lost: tuple[str, ...] = ()


def spec_of(device: devices.Device) -> gpus.Spec:
  """A device may have a limit of its own, or be newer than the table."""
  newest = "sm_100" if device.platform == "cuda" else "gfx1250"
  spec = gpus.SPECS.get(str(device.arch), gpus.SPECS[newest])
  if gpus.KNOWN_LARGE_CLUSTERS.search(device.kind):
    spec = dataclasses.replace(spec, known_cluster=spec.large_cluster)
  return dataclasses.replace(spec, smem=device.known_limit())


def judge(launch: Launch, spec: gpus.Spec) -> Refusal | None:
  """Returns why a GPU with `spec` would not launch `launch`, or None.

  An overflow comes last, so that skipping one never hides another fault.
  """
  reasons = {
      "threads": _too_many_threads(launch, spec) or _wrong_threads(launch),
      "registers": _too_many_registers(launch, spec),
      "cluster": _too_large_a_cluster(launch, spec),
      "grid": _bad_grid(launch, spec),
      "compiler": launch.complaint,
      "static shared memory": _no_room_for_static_bytes(launch, spec),
  }
  for cause, reason in reasons.items():
    if reason:
      return Refusal(cause, reason)
  if launch.bytes > spec.smem:
    return Refusal(results.SHARED_MEMORY, (
        f"it needs {launch.bytes} B of shared memory, and the limit is"
        f" {spec.smem} B"))
  return None


def decide(choices: Sequence[Launch], spec: gpus.Spec) -> Verdict:
  """Judges a kernel by its only launch, or by all of its autotuner's.

  The autotuner drops those that overflow, and launches each of the others.
  """
  kept = [launch for launch in choices if launch.bytes <= spec.smem]
  refused = [launch for launch in kept if judge(launch, spec)]
  if refused:
    launch = refused[0]
  elif kept:
    launch = max(kept, key=lambda launch: launch.bytes)
  else:
    launch = min(choices, key=lambda launch: launch.bytes)
  tuned = [each for each in choices if each.configuration]
  lost = tuple(each.configuration for each in tuned if each.bytes > spec.smem)
  return Verdict(launch, spec.smem, judge(launch, spec), len(tuned), lost)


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
  return found


def _setting(launch: Launch, option: str) -> str:
  if option in launch.options:
    return f"{option}={launch.options[option]}"
  return option


def _too_many_threads(launch: Launch, spec: gpus.Spec) -> str:
  option = _setting(launch, launch.block_option)
  threads = math.prod(launch.block)
  if threads > spec.threads:
    return (f"{option} makes {threads} threads in a block, and the limit is"
            f" {spec.threads}")
  for axis, size, limit in zip("xyz", launch.block, spec.block):
    if size > limit:
      return (f"{option} makes {size} threads along a block's {axis} axis, and"
              f" the limit is {limit}")
  return ""


def _wrong_threads(launch: Launch) -> str:
  threads = math.prod(launch.block)
  if launch.required_threads in (None, threads):
    return ""
  return (f"its code needs {launch.required_threads} threads in a block, and"
          f" {_setting(launch, launch.block_option)} launches {threads}")


def _too_many_registers(launch: Launch, spec: gpus.Spec) -> str:
  threads = math.prod(launch.block)
  each = 8 * math.ceil((launch.registers or 0) / 8)  # They come in eights.
  if each * threads <= spec.registers:
    return ""
  return (f"{_setting(launch, launch.block_option)} makes {threads} threads of"
          f" {each} registers each, and a block has {spec.registers} in all")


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
  if launch.bytes <= spec.smem < launch.bytes + launch.static_bytes:
    return (f"its {launch.bytes} B of shared memory leave no room for the one"
            " static byte that its back end adds")
  return ""
