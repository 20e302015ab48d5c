"""The kinds of kernel: one file for each, and its entry here."""

from jax_smem_util._src.kernels.kinds import base
from jax_smem_util._src.kernels.kinds import cute_dsl
from jax_smem_util._src.kernels.kinds import exported
from jax_smem_util._src.kernels.kinds import foreign
from jax_smem_util._src.kernels.kinds import jax_triton
from jax_smem_util._src.kernels.kinds import mosaic_gpu
from jax_smem_util._src.kernels.kinds import pallas
from jax_smem_util._src.kernels.kinds import partitioned

# The first that claims a primitive has it.
KINDS: tuple[type[base.Call], ...] = (
    pallas.PallasCall,
    mosaic_gpu.MosaicGpuCall,
    jax_triton.JaxTritonCall,
    cute_dsl.CuteDslCall,
    exported.ExportedCall,
    partitioned.PartitionedCall,
    foreign.ForeignCall,
)
