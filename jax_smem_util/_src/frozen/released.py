"""Keeps the module paths of release 0.1.0, such as jax_smem_util.skips."""

import importlib
import sys
import types

# Each old module, and the modules under _src that now hold its names.
_MOVED = {
    "blocks": ["core.blocks"],
    "compilers": ["errors", "core.refusals"],
    "devices": ["core.devices"],
    "errors": ["core.overflows"],
    "measurement": ["kernels.measurement"],
    "simulation": ["simulation.activation", "core.devices"],
    "skips": ["core.skips"],
}


def add_old_modules() -> None:
  for name, homes in _MOVED.items():
    old = types.ModuleType(f"jax_smem_util.{name}")
    for home in homes:
      new = importlib.import_module(f"jax_smem_util._src.{home}")
      vars(old).update(
          item for item in vars(new).items() if not item[0].startswith("_"))
    sys.modules[old.__name__] = old
    setattr(sys.modules["jax_smem_util"], name, old)
