"""Tests of a buffer's name and size."""

import types

from absl.testing import absltest
from absl.testing import parameterized
import jax.numpy as jnp

from jax_smem_util._src.kernels import buffers
from jax_smem_util._src.results import results


class Var:

  def __init__(self, dtype="int8", memory_space="smem"):
    self.aval = types.SimpleNamespace(
        shape=(3, 8), dtype=jnp.dtype(dtype), memory_space=memory_space)


class RefUnion:
  memory_space = "smem"
  refs = ([Var().aval, Var().aval], Var("float32").aval)


def listed(names, *variables):
  return buffers.of_kernel(types.SimpleNamespace(
      eqns=[], invars=variables,
      debug_info=types.SimpleNamespace(arg_names=names)))


class BuffersTest(parameterized.TestCase):

  @parameterized.parameters(
      ("float32", 96), ("float4_e2m1fn", 12), ("int4", 12), ("bool", 24))
  def test_bytes(self, dtype, size):
    self.assertEqual(listed(["a"], Var(dtype)),
                     [results.Buffer("a", f"{dtype}[3,8]", size)])

  @parameterized.parameters(
      (["x", "kwargs['tile']"], "tile", None), (None, "buffer 1", None),
      (["x", "out_smem_refs[2]"], "pipeline output 2", 3))
  def test_name(self, names, name, stages):
    [it] = listed(names, Var(memory_space="gmem"), Var())
    self.assertEqual((it.name, it.stages), (name, stages))

  def test_union_is_as_large_as_its_largest_member(self):
    union = Var()
    union.aval = RefUnion()
    self.assertEqual(listed(["a"], union), [
        results.Buffer("a", "int8[3,8] + int8[3,8] or float32[3,8]", 96)])


if __name__ == "__main__":
  absltest.main()
