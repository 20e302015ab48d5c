"""Tests that each of JAX's primitives is classed, so that a new one shows."""

import json

from absl.testing import absltest
from absl.testing import parameterized
import jax
import support

from jax_smem_util._src.jax_bridge import primitives

# In a process of its own, since it imports all of JAX. Kernel languages have
# hundreds of primitives, which matter only if JAX can lower them on their own.
LIST_THEM = """
import contextlib, importlib, json, pkgutil, re, sys, warnings
import jax
from jax.extend import core
from jax_smem_util._src.jax_bridge import lowering, primitives

warnings.simplefilter("ignore")
names = set()
for module in pkgutil.walk_packages(jax.__path__, "jax.", lambda name: None):
  if re.search(r"\\.(ops|tools|examples|jax2tf)\\b|test|profile", module.name):
    continue
  with contextlib.suppress(Exception):  # It needs another package.
    for value in list(vars(importlib.import_module(module.name)).values()):
      if not issubclass(type(value), core.Primitive):
        continue
      if "pallas" in module.name and not lowering.has_rule(value, "cuda"):
        continue
      if not primitives.is_plain(value, {}):
        names.add(value.name.partition(".")[0])
print(json.dumps(sorted(names)))
"""
SIZED = """call_exported core_map custom_partitioning mosaic_gpu_p mpmd_map
    pallas_call"""
# These carry code. What they lower to is sized if it can be, or else named.
READ_OR_NAMED = """box_get box_set buffer_callback call_hi_primitive
    call_hi_primitive_linearized custom_fusion ffi_call fusible io_callback
    log_extend log_read new_box new_log pure_callback thunky
    tpu_custom_call"""
# These are meant for kernels, and outside one they lower to plain operations.
READ = """bitcast einshape_lo max_contiguous multiple_of reciprocal
    remove_memory_space repeat roll run_scoped with_memory_space_constraint"""


class PrimitivesTest(support.TestCase):

  def test_every_primitive_is_classed(self):
    others = json.loads(self.script(LIST_THEM).stdout)
    self.assertContainsSubset(["ffi_call", "custom_partitioning"], others)
    self.assertContainsSubset(others, f"{SIZED} {READ_OR_NAMED} {READ}".split())

  @parameterized.parameters(
      ({}, True), ({"dtype": float}, True), ({"body": print}, False),
      ({"rule": print, "body": jax.make_jaxpr(abs)(1)}, True))
  def test_new_parameter_that_holds_a_function(self, params, is_plain):
    self.assertEqual(primitives.is_plain(jax.lax.sin_p, params), is_plain)

  @parameterized.parameters(
      ("Sharding", True), ("cusolver_geqrf_ffi", True), ("mhlo.topk", True),
      ("cutile_launch", False), ("cublas_wrapper", False))
  def test_target(self, target, is_jaxs):
    self.assertEqual(primitives.is_jaxs_target(target), is_jaxs)


if __name__ == "__main__":
  absltest.main()
