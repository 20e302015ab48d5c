"""Tests of what each kind of kernel says of itself, with no compiler."""

import dataclasses
import os
import types
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
import numpy as np
import programs

import jax_smem_util as jsu
from jax_smem_util._src.kernels import discovery
from jax_smem_util._src.kernels import measurement
from jax_smem_util._src.kernels.kinds import jax_triton

X = np.ones(128, np.float32)
TPUS = type("Params", (), {"__module__": "jax._src.pallas.mosaic.core"})()


def call_in(fn, args):
  with measurement.posing(jsu.get_device("H100")) as gpu:
    [call] = discovery.in_function(fn, args, {}, gpu)
  return call


def pallas(**params):
  call = call_in(*programs.staged(2))
  return dataclasses.replace(call, params=call.params | params)


class KindsTest(parameterized.TestCase):

  @parameterized.parameters(
      (programs.staged(2), "PallasCall", "staged_kernel", True),
      (programs.mosaic_low_level(2), "MosaicGpuCall", "low_level_kernel", True),
      ((jax.ffi.ffi_call("mine", X), [X]), "ForeignCall", "in ffi_call", False))
  def test_kind(self, program, kind, name, is_kernel):
    call = call_in(*program)
    self.assertEqual((type(call).__name__, call.name, call.is_kernel),
                     (kind, name, is_kernel))
    self.assertIsNone(call.what_needs_a_gpu())
    with mock.patch.dict(os.environ, MOSAIC_GPU_DUMP_SASS="1"):
      self.assertEqual(call.what_needs_a_gpu() is not None, is_kernel)

  @parameterized.parameters(
      ({}, ""), ({"debug": True}, "prints"),
      ({"interpret": True}, "asks_to_be_interpreted"),
      ({"interpret": "options"}, "asks_to_be_interpreted must_be_interpreted"),
      ({"compiler_params": TPUS}, "is_for_tpu"))
  def test_pallas(self, params, facts):
    call = pallas(**params)
    names = "prints asks_to_be_interpreted must_be_interpreted is_for_tpu"
    self.assertEqual([name for name in names.split() if getattr(call, name)],
                     facts.split())

  def test_mosaic_gpu_is_only_for_nvidia(self):
    self.assertEqual(pallas().unlowered().built_for, ("cuda",))
    self.assertEqual(pallas().details(), [])

  def test_profiler_needs_a_gpu(self):
    call = pallas(compiler_params=types.SimpleNamespace(profile_space=8))
    self.assertIn("profiler", call.what_needs_a_gpu())

  @parameterized.parameters(
      ((0, 11, 1), ((0, 0),), True), ((0, 11, 2), ((0, 0),), False),
      ((0, 11, 1), (), False))
  def test_writes_that_the_interpreter_loses(self, version, aliases, is_lost):
    call = pallas(input_output_aliases=aliases, meshes=["a mesh"])
    with mock.patch.object(jax, "__version_info__", version):
      self.assertEqual(bool(call.what_the_interpreter_lacks()), is_lost)

  def test_interpreter_lacks_mosaic_gpus_types(self):
    call = call_in(*programs.mosaic_wgmma(64))
    self.assertIn("Accumulator", call.what_the_interpreter_lacks())

  def test_jax_triton_is_named_after_its_function(self):
    tuned = types.SimpleNamespace(fn=types.SimpleNamespace(fn=call_in))
    params = {"fn": tuned, "metaparams": {"BLOCK": 8, "MODE": "a"},
              "backend_options": {"num_stages": 2}}
    call = jax_triton.JaxTritonCall(None, [], params, None)
    self.assertEqual((call.name, call.details()),
                     ("call_in", ["BLOCK=8", "num_stages=2"]))
    copy = jax_triton._untouched(tuned)
    self.assertEqual(copy.fn._jT_kernel_cache, {})
    self.assertNotIn("_jT_kernel_cache", vars(tuned.fn))


if __name__ == "__main__":
  absltest.main()
