"""A process that compiles with an XLA plugin, for a GPU that is not there.

It is a process of its own so that a compiler's crash, logs and libraries never
reach the user's. It imports jaxlib alone, which starts faster than jax.

Usage: python -P worker.py PLATFORM PLUGIN. Requests and replies are pickles on
the standard input and output.
"""

import functools
import os
import pickle
import sys
from typing import Any


def serve(platform: str, plugin: str) -> None:
  replies = os.fdopen(os.dup(1), "wb")
  os.dup2(2, 1)  # Whatever the compiler prints must not end up in a reply.

  from jaxlib import xla_client
  from jaxlib.mlir import ir
  from jaxlib.mlir._mlir_libs import _jax_mlir_ext
  from jaxlib.mlir._mlir_libs import _stablehlo

  dialects = ir.DialectRegistry()
  _jax_mlir_ext.register_dialects(dialects)
  api = xla_client.load_pjrt_plugin_dynamically(platform, plugin)
  # Old releases look for ptxas up front, though nothing here gets that far.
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

  reply = "ready"
  while True:
    pickle.dump(reply, replies)
    replies.flush()
    try:
      request = pickle.load(sys.stdin.buffer)
    except EOFError:
      return
    reply = compile_module(*request)


if __name__ == "__main__":
  serve(*sys.argv[1:])
