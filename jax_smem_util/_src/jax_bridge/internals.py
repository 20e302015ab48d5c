"""What we need of JAX's private modules. This file imports no JAX.

Whoever is about to use this folder calls `check` first. A JAX that has changed
is then named as the cause, and is never mistaken for a fault in a kernel.
"""

import importlib
import operator
import sys

from jax_smem_util._src.common import errors

REQUIRED: dict[str, tuple[str, ...]] = {
    "jax._src.array": (
        "ArrayImpl", "ArrayImpl._value", "ArrayImpl._check_if_deleted"),
    "jax._src.callback": ("io_callback_p", "pure_callback_p"),
    "jax._src.compiler": ("_cache_read", "_cache_write", "get_compile_options"),
    "jax._src.config": (
        "enable_compilation_cache", "traceback_in_locations_limit",
        "persistent_cache_enable_xla_caches",
        "pallas_tpu_interpret_mode_context_manager"),
    "jax._src.core": ("jaxprs_in_params", "physical_aval"),
    "jax._src.debugging": ("debug_callback_p", "inspect_sharding_p"),
    "jax._src.dispatch": ("_batched_device_put_impl",),
    "jax._src.effects": ("JaxprInputEffect",),
    "jax._src.export._export": (
        "_CUSTOM_CALL_TARGETS_GUARANTEED_STABLE", "default_export_platform"),
    "jax._src.hardware_utils": ("has_visible_nvidia_gpu",),
    "jax._src.interpreters.mlir": (
        "_lowerings", "_platform_specific_lowerings", "_uncached_lowering",
        "full_like_aval", "lower_per_platform"),
    "jax._src.interpreters.pxla": ("batched_device_put",),
    "jax._src.lax.control_flow.conditionals": ("platform_index_p",),
    "jax._src.lib": (
        "cuda_path", "cuda_versions", "gpu_triton", "mosaic_gpu_dialect"),
    "jax._src.pjit": ("_pjit_call_impl_python",),
    "jax._src.source_info_util": ("user_frames",),
    "jax._src.traceback_util": ("register_exclusion",),
    "jax._src.xla_bridge": (
        "_PLATFORM_NAME", "_default_backend", "backends", "get_backend",
        "local_devices", "logger"),
    # These are public, but are patched or have parts that are not.
    "jax": ("Device.device_kind", "Device.platform", "make_user_context"),
    "jax.sharding": ("AbstractDevice",),
    "jax.stages": ("Compiled.call", "Traced.lower"),
    "jaxlib.xla_client": ("Client.platform", "Client.platform_version"),
}

MOSAIC_CORE = "jax.experimental.mosaic.gpu.core"
MOSAIC_ARRAYS = "jax.experimental.mosaic.gpu.fragmented_array"
PLGPU = ("jax.experimental.pallas.mosaic_gpu", "jax.pallas.mosaic_gpu")
PLGPU_CORE = "jax._src.pallas.mosaic_gpu.core"
TRITON_CORE = "jax._src.pallas.triton.core"
PRINT_PTX_VERSION = ("from jax._src.lib import mosaic_gpu; print("
                     "mosaic_gpu._mosaic_gpu_ext._get_ptxas_isa_version())")
# Functions that read arrays only to hand them to NumPy's assertions.
COMPARISONS = {
    "jax._src.public_test_util": ("check_close", "check_jvp", "check_vjp"),
    "jax._src.test_util": (
        "JaxTestCase.assertAllClose", "JaxTestCase.assertArraysAllClose",
        "JaxTestCase.assertArraysEqual", "JaxTestCase._CompileAndCheck"),
}
# Needed only once the user has imported their module.
IF_IMPORTED = {MOSAIC_CORE: ("_kernel_to_module",),
               PLGPU_CORE: ("kernel",), **COMPARISONS}


def check() -> None:
  """Raises MissingCompilerError unless JAX has all that we rely on."""
  import jax  # noqa: F401  First, as a simulation may be waiting for it.

  for module_name in REQUIRED:
    check_module(module_name)
  for module_name in IF_IMPORTED.keys() & sys.modules.keys():
    check_module(module_name)


def check_module(module_name: str) -> None:
  names = REQUIRED.get(module_name) or IF_IMPORTED.get(module_name, ())
  try:
    operator.attrgetter("__name__", *names)(
        importlib.import_module(module_name))
  except (ImportError, AttributeError) as error:
    raise errors.unsupported_jax(error) from error
