"""Pallas tests that pass, shrink or skip on GPUs with less shared memory.

Start with the decorators `adjust_blocks_for_smem`, `skip_if_errors` and
`skip_if_device_kind_matches`. `measure` gives a kernel's need on any GPU, and
the command `jax-smem check` checks a whole suite.
"""

from jax_smem_util import estimate
from jax_smem_util._src.cli import variables as _variables
from jax_smem_util._src.common.errors import MissingCompilerError
from jax_smem_util._src.core.blocks import NoFitError
from jax_smem_util._src.core.blocks import adjust_blocks_for_smem
from jax_smem_util._src.core.blocks import fit_blocks
from jax_smem_util._src.core.devices import Device
from jax_smem_util._src.core.devices import get_device
from jax_smem_util._src.core.devices import simulate_device
from jax_smem_util._src.core.overflows import SmemOverflow
from jax_smem_util._src.core.overflows import parse_smem_error
from jax_smem_util._src.core.refusals import KernelError
from jax_smem_util._src.core.skips import device_kind_matches
from jax_smem_util._src.core.skips import pattern_search
from jax_smem_util._src.core.skips import skip_if_device_kind_matches
from jax_smem_util._src.core.skips import skip_if_errors
from jax_smem_util._src.core.skips import (
    skip_if_mosaic_gpu_exceeds_shared_memory,
)
from jax_smem_util._src.core.skips import skip_if_smem_exceeded
from jax_smem_util._src.core.skips import skip_if_triton_exceeds_shared_memory
from jax_smem_util._src.core.skips import skip_unless_device_kind_matches
from jax_smem_util._src.kernels.measurement import Kernel
from jax_smem_util._src.kernels.measurement import Measurement
from jax_smem_util._src.kernels.measurement import measure

__version__ = "0.7.0"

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
    "skip_unless_device_kind_matches",
]

_variables.apply()
