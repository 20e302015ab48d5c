"""Tests of which of the user's caches a pose empties."""

import functools
import types

from absl.testing import absltest
from absl.testing import parameterized
import jax
import programs

import jax_smem_util as jsu
from jax_smem_util._src.jax_bridge import users_caches

X = programs.Array((512, 128), "float32")


@functools.cache
def is_large():
  return getattr(jax.devices()[0], "compute_capability", "") == "9.0"


@functools.cache
def stages():
  return 4 if is_large() else 2


class Library:

  def kind(self):
    return jax.devices()[0].device_kind

  @staticmethod
  @functools.lru_cache
  def stages():  # Nothing that it names asks.
    return 4 if "H100" in Library().kind() else 2


@functools.cache
def unrelated():
  return []


@functools.cache
def need_on(kind):
  return jsu.measure(programs.pipelined, X, device=jsu.get_device(kind)).bytes


class UsersCachesTest(parameterized.TestCase):

  @parameterized.parameters(lambda: stages, lambda: Library.stages)
  def test_each_gpu_gets_its_own_answer(self, get):
    cache, kept = get(), unrelated()
    stages()

    def fn(x):
      return programs.pipelined(x, cache() + len(unrelated()))

    needs = [jsu.measure(fn, X, device=gpu).bytes
             for gpu in ("H100", "RTX 5090")]
    self.assertEqual(needs, [131104, 65552])
    with jsu.simulate_device("H100"):
      self.assertEqual(cache(), 4)
    self.assertEqual(cache.cache_info().currsize, 0)
    self.assertIs(unrelated(), kept)

  def test_cache_of_measurements_is_kept(self):
    self.assertEqual(need_on("H100"), need_on("RTX 5090"))
    self.assertEqual(need_on.cache_info().currsize, 2)

  @parameterized.parameters(
      ("mine", "jax.devices()", True), ("mine", "other.asks()", True),
      ("mine", "fn()", False), ("jax._src.a", "jax.devices()", False),
      ("json", "jax.devices()", False))
  def test_which_are_emptied(self, module, call, is_emptied):
    other = types.ModuleType("other")
    other.asks = is_large
    scope = {"__name__": module, "other": other}
    exec(f"def fn(): return fn is None and {call}", scope)
    cache = functools.cache(scope["fn"])
    cache()
    with users_caches.kept_apart():
      self.assertEqual(cache.cache_info().currsize, int(not is_emptied))


if __name__ == "__main__":
  absltest.main()
