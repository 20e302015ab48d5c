"""Tests of the arguments that `fit` builds from dotted names."""

import dataclasses
import enum
import typing

from absl.testing import absltest
from absl.testing import parameterized
import jax.numpy as jnp
import numpy as np

from jax_smem_util._src.fitting import configs


@dataclasses.dataclass(frozen=True)
class Config:
  block: int
  stages: int = 2


class Pair(typing.NamedTuple):
  block: int
  inner: Config = Config(8)


class Sizes(typing.NamedTuple):
  block: int = 8


class Model:
  """As pydantic makes it."""
  model_dump = None

  def __iter__(self):
    yield "block", 8


@dataclasses.dataclass
class Tuned:
  tile: tuple[int, int] = (8, 16)
  mode: object = enum.Enum("Mode", "DEEP").DEEP
  axis: object = enum.IntEnum("Axis", "M").M
  dtype: object = jnp.float16
  derived: int = dataclasses.field(default=4, init=False)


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
      (bare, {"config": dict, "config.n": (1, 2), "config.n.1": 3},
       {"n": (1, 3)}),
      (bare, {"config": Tuned}, Tuned()), (bare, {"config": Sizes}, Sizes()))
  def test_built(self, fn, kwargs, config):
    self.assertEqual(configs.whole(fn, kwargs), {"config": config})

  @parameterized.parameters(
      (annotated, {"config.stages": 1}, "missing .* 'block'"),
      (annotated, {"confg.block": 1}, "no argument confg, only: config"),
      (with_a_default, {"config.blok": 1}, "'blok' is not one of"),
      (bare, {"config": Config}, "from its defaults"),
      (bare, {"config.block": 1}, "config=module:Config"))
  def test_bad_input(self, fn, kwargs, said):
    self.assertRaisesRegex(ValueError, said, configs.whole, fn, kwargs)

  def test_numbers(self):
    values = {"n": 4, "flag": True, "none": 0, "a": Tuned(), "b": NESTED}
    self.assertEqual(dict(configs.numbers(values)), {
        "n": 4, "a.tile.0": 8, "a.tile.1": 16, "b.block": 1, "b.inner.block": 8,
        "b.inner.stages": 2})

  def test_json(self):
    values = {"config": Tuned(), "pair": NESTED, "mode": Tuned.mode, "f": bare}
    self.assertEqual(configs.as_json(values), ({
        "config": {"tile": [8, 16], "axis": 1, "dtype": "float16"},
        "pair": {"block": 1, "inner": {"block": 8, "stages": 2}},
        "mode": "DEEP", "f": "bare"}, ["config.mode", "mode", "f"]))

  @parameterized.parameters(
      (Model(), {"block": 8}, []), (Tuned, "Tuned", ["it"]), (1j, "1j", ["it"]),
      (np.int8, "int8", []), (np.dtype("int8"), "int8", []),
      ({"a": (1, print), "b": 2}, {"b": 2}, ["it.a.1"]))
  def test_json_of_one_value(self, value, held, unheld):
    self.assertEqual(configs.as_json({"it": value}), ({"it": held}, unheld))


if __name__ == "__main__":
  absltest.main()
