"""A process that compiles with an XLA plugin, for a GPU that is not there.

It is a process of its own so that a compiler's crash, logs and libraries never
reach the user's. It imports jaxlib alone, which starts faster than jax.

Usage: python -P worker.py PLATFORM PLUGIN SOCKET_FD
"""

import functools
from multiprocessing import connection
import sys
from typing import Any


def serve(platform: str, plugin: str, socket: str) -> None:
  from jaxlib import xla_client
  from jaxlib.mlir import ir
  from jaxlib.mlir._mlir_libs import _jax_mlir_ext
  from jaxlib.mlir._mlir_libs import _stablehlo

  dialects = ir.DialectRegistry()
  _jax_mlir_ext.register_dialects(dialects)
  api = xla_client.load_pjrt_plugin_dynamically(platform, plugin)
  # Old releases look for ptxas up front, even if they will not get that far.
  options = xla_client.CompileOptions()
  options.env_option_overrides = [
      ("xla_gpu_unsafe_fallback_to_driver_on_ptxas_not_found", True)]

  @functools.cache  # A topology is never freed.
  def devices_of(target_config: str) -> Any:
    topology = xla_client.make_c_api_device_topology(
        api, target_config=target_config, topology="1x1x1")
    return xla_client.DeviceList(tuple(topology._make_compile_only_devices()))

  def compile_module(target_config: str, module: str) -> str:
    """Returns the compiler's error, or "" if there is none."""
    devices = devices_of(target_config)
    with ir.Context() as context:
      context.append_dialect_registry(dialects)
      _stablehlo.register_dialect(context)
      try:
        devices[0].client.compile(ir.Module.parse(module), devices, options)
      except RuntimeError as error:
        return str(error)
    return ""

  client = connection.Connection(int(socket))
  client.send("ready")
  while True:
    client.send(compile_module(**client.recv()))


if __name__ == "__main__":
  serve(*sys.argv[1:])
