"""Pallas tests that pass, shrink or skip on GPUs with less shared memory."""

from jax_smem_util import estimate
from jax_smem_util import record as _record
from jax_smem_util import simulation as _simulation
from jax_smem_util.blocks import NoFitError
from jax_smem_util.blocks import adjust_blocks_for_smem
from jax_smem_util.blocks import fit_blocks
from jax_smem_util.compilers import KernelError
from jax_smem_util.compilers import MissingCompilerError
from jax_smem_util.devices import Device
from jax_smem_util.devices import get_device
from jax_smem_util.errors import SmemOverflow
from jax_smem_util.errors import parse_smem_error
from jax_smem_util.measurement import Kernel
from jax_smem_util.measurement import Measurement
from jax_smem_util.measurement import measure
from jax_smem_util.simulation import simulate_device
from jax_smem_util.skips import device_kind_matches
from jax_smem_util.skips import pattern_search
from jax_smem_util.skips import skip_if_device_kind_matches
from jax_smem_util.skips import skip_if_errors
from jax_smem_util.skips import skip_if_mosaic_gpu_exceeds_shared_memory
from jax_smem_util.skips import skip_if_smem_exceeded
from jax_smem_util.skips import skip_if_triton_exceeds_shared_memory

__all__ = [
    "Device",
    "Kernel",
    "KernelError",
    "Measurement",
    "MissingCompilerError",
    "NoFitError",
    "SmemOverflow",
    "adjust_blocks_for_smem",
    "device_kind_matches",
    "estimate",
    "fit_blocks",
    "get_device",
    "measure",
    "parse_smem_error",
    "pattern_search",
    "simulate_device",
    "skip_if_device_kind_matches",
    "skip_if_errors",
    "skip_if_mosaic_gpu_exceeds_shared_memory",
    "skip_if_smem_exceeded",
    "skip_if_triton_exceeds_shared_memory",
]

# Both do nothing unless their variable, JAX_SMEM_REPORT or _DEVICE, is set.
_record.start()
_simulation.start()
