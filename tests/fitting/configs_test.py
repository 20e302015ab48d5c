"""Tests of the arguments that `fit` builds from dotted names."""

import dataclasses
import typing

from absl.testing import absltest
from absl.testing import parameterized

from jax_smem_util._src.fitting import configs


@dataclasses.dataclass(frozen=True)
class Config:
  block: int
  stages: int = 2


class Pair(typing.NamedTuple):
  block: int
  inner: Config = Config(8)


DEFAULT, NESTED = Config(16, 4), Pair(1)


def annotated(config: "Config | None" = None): ...
def with_a_default(config=DEFAULT): ...
def nested(config=NESTED): ...
def with_a_dict(config: dict[str, int]): ...
def bare(config): ...


class ConfigsTest(parameterized.TestCase):

  @parameterized.parameters(
      (annotated, {"config.block": 64}, Config(64)),
      (with_a_default, {"config.block": 64}, Config(64, 4)),
      (nested, {"config.inner.block": 64}, Pair(1, Config(64))),
      (with_a_dict, {"config.block": 64}, {"block": 64}),
      (bare, {"config": "builtins:dict", "config.n": "math:inf"},
       {"n": float("inf")}))
  def test_built(self, fn, kwargs, config):
    self.assertEqual(configs.whole(fn, kwargs), {"config": config})

  @parameterized.parameters(
      (annotated, {"config.stages": 1}, "missing .* 'block'"),
      (annotated, {"confg.block": 1}, "no argument confg, only: config"),
      (with_a_default, {"config.blok": 1}, "'blok' is not one of"),
      (bare, {"config.block": 1}, "config=module:Config"))
  def test_bad_input(self, fn, kwargs, said):
    self.assertRaisesRegex(ValueError, said, configs.whole, fn, kwargs)


if __name__ == "__main__":
  absltest.main()
