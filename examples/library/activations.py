"""A kernel library that ships a config for each GPU. See docs/library.md."""

import dataclasses
import json
import pathlib

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

TABLE = pathlib.Path(__file__).with_name("configs.json")


@dataclasses.dataclass(frozen=True)
class Config:
  block_rows: int = 128
  stages: int = 3


def config_for(device):
  arch = "sm_" + device.compute_capability.replace(".", "")
  for row in json.loads(TABLE.read_text()):
    if row["arch"] == arch and row["arguments"]:
      return Config(**row["arguments"]["config"])
  raise NotImplementedError(f"There is no config for {device.device_kind}.")


def silu(x, config: Config | None = None):
  config = config or config_for(jax.devices()[0])

  def silu_kernel(x_ref, out_ref):
    def step(_, x_smem, out_smem):
      out_smem[...] = jax.nn.silu(x_smem[...])

    spec = pl.BlockSpec((config.block_rows, x.shape[1]), lambda i: (i, 0))
    plgpu.emit_pipeline(
        step, grid=(len(x) // config.block_rows,), in_specs=[spec],
        out_specs=[spec], max_concurrent_steps=config.stages)(x_ref, out_ref)

  out = jax.ShapeDtypeStruct(x.shape, x.dtype)
  return plgpu.kernel(silu_kernel, out_type=out)(x)
