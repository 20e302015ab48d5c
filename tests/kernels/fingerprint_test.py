"""Tests that the cache's key tells kernels apart, and only that."""

import dataclasses
import types

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.interpreters import mlir
from jaxlib.mlir import ir
import numpy as np

from jax_smem_util._src.kernels import fingerprint


@dataclasses.dataclass
class Holder:
  value: object = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Frozen:
  value: object = dataclasses.field(repr=False)


def mesh(name):
  return jax.sharding.Mesh(np.array(jax.devices()[:1]), [name])


def traced(fn):
  return jax.make_jaxpr(fn)(1.0, 1.0)


def long_array(middle):  # It prints only its ends.
  return np.insert(np.zeros(9999), 5000, middle)


def union(n):  # It prints only its size, which is its larger member's.
  members = [plgpu.SMEM((size,), "float32") for size in (n, 1024)]
  home = pl if hasattr(pl, "RefUnion") else plgpu
  return home.RefUnion(*members).get_ref_aval()


def module(n):
  with mlir.make_ir_context():
    return ir.Module.parse(f"module @{'a' * n} {{}}")


MAKERS = (
    lambda n: n, lambda n: b"a" * n, lambda n: [[n]], lambda n: {"a": n},
    lambda n: {0, Frozen(n)}, Holder, long_array, lambda n: np.dtype(f"i{n}"),
    lambda n: Holder([Holder(n)]), lambda n: {"a": Holder(n)},
    lambda n: jax.core.ShapedArray((n,), "float32"),
    lambda n: jax.core.ShapedArray((), "float32", weak_type=n == 1),
    lambda n: mesh("x" * n), lambda n: mesh("x" * n).abstract_mesh,
    lambda n: jax.tree.structure({Frozen(n): 0}), union, module,
    lambda n: traced(lambda x, y: jax.checkpoint(jax.nn.relu)(x) * n),
    lambda n: types.SimpleNamespace(cache_key="a" * n, run=print),
    lambda n: traced(lambda *xs: xs[n - 1] - xs[2 - n]),
    lambda n: traced(lambda x, y: x * (1 + n * 2**-22)),
    lambda n: traced(lambda x, y: x * long_array(n)),
    lambda n: traced(lambda x, y: jax.nn.relu(x) ** n))


class FingerprintTest(parameterized.TestCase):

  @parameterized.parameters(*MAKERS)
  def test_same_only_for_the_same(self, make):
    one, again, two = (fingerprint.fingerprint(make(n)) for n in (1, 1, 2))
    self.assertIsNotNone(one)
    self.assertEqual(one, again)
    self.assertNotEqual(one, two)

  @parameterized.parameters(print, object(), Holder(lambda: 0))
  def test_what_cannot_be_read_has_none(self, value):
    self.assertIsNone(fingerprint.fingerprint(value))

  def test_names_make_no_difference(self):
    def other(a, b):
      return a + b

    self.assertEqual(fingerprint.fingerprint(traced(other).jaxpr.debug_info),
                     fingerprint.fingerprint(traced(jax.lax.max).jaxpr.debug_info))

  def test_tracer_is_known_by_its_type(self):
    found = []
    for size in (1, 1, 2):
      jax.make_jaxpr(lambda x: found.append(fingerprint.fingerprint(x)))(
          np.ones(size))
    self.assertEqual(list(map(found.index, found)), [0, 0, 2])


if __name__ == "__main__":
  absltest.main()
