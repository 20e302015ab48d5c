"""Estimates, in bytes, of the shared memory that known Triton kernels need."""

from jax_smem_util._src.core.estimates import attention_backward
from jax_smem_util._src.core.estimates import attention_forward
from jax_smem_util._src.core.estimates import dot
from jax_smem_util._src.core.estimates import matmul
from jax_smem_util._src.core.estimates import paged_attention

__all__ = [
    "attention_backward",
    "attention_forward",
    "dot",
    "matmul",
    "paged_attention",
]
