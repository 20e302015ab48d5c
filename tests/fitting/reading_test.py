"""Tests of how `fit` reads each word, as tables."""

from collections.abc import Mapping
import dataclasses
import enum
import functools
import math
from typing import Any, Literal

from absl.testing import absltest
from absl.testing import parameterized
import jax
import jax.numpy as jnp
import numpy as np

from jax_smem_util._src.fitting import reading

Mode = enum.Enum("Mode", "SMALL DEEP")


@dataclasses.dataclass(frozen=True)
class Config:
  mode: "Mode" = Mode.SMALL
  is_lean: bool | None = None


def kernel(
    x=None, block=32, *, mode: "Mode | None" = None, other=Mode.SMALL,
    lean: bool = False, name="", dtype=None, total=jnp.float32,
    kind: jax.typing.DTypeLike | None = None, side: Literal["l", "r", 2] = "l",
    config: Config | None = None, either: bool | int = 0, bare=None,
    out_dtype: str = "float32",
): ...


class ReadingTest(parameterized.TestCase):

  @parameterized.parameters(
      ("mode=DEEP", Mode.DEEP), ("mode=deep", Mode.DEEP), ("mode=None", None),
      ("other=Mode.DEEP", Mode.DEEP), ("other=2", Mode.DEEP),
      ("other='DEEP'", Mode.DEEP), ("lean=no", False), ("lean=TRUE", True),
      ("lean=1", True), ("name=no", "no"), ("name=a=b", "a=b"),
      ("bare='no'", "no"), ("bare=false", False), ("bare=(8,16)", (8, 16)),
      ("bare=math:sqrt", math.sqrt), ("bare=bf16", np.dtype(jnp.bfloat16)),
      ("dtype=i8", np.dtype("int8")), ("kind=jnp.float16", np.dtype("float16")),
      ("total=f16", jnp.float16), ("out_dtype=f16", "float16"),
      ("side=r", "r"), ("side=2", 2), ("either=4", 4), ("block=64", 64),
      ("config.mode=DEEP", Mode.DEEP), ("config.is_lean=off", False),
      ("x=s32[8, n]", reading.Array(np.dtype("int32"), (8, "n"))),
      ("x=pred[2x4]", reading.Array(bool, (2, 4))))
  def test_word(self, word, expected):
    for fn in (kernel, functools.partial(jax.jit(kernel))):
      [value] = reading.read_call(fn, [word])[1].values()
      self.assertEqual((value, type(value)), (expected, type(expected)))

  @parameterized.parameters(
      ("mode=DEPE", "mode must be one of SMALL, DEEP"),
      ("mode=7", "must be one of"), ("side=up", "one of l, r, 2"),
      ("lean=2", "true or false"), ("config.is_lean=nah", "true or false"),
      ("block=big", "block takes int"), ("bare=relu", "has no annotation"),
      ("dtype=f8", "several"), ("x=f16[0]", "positive sizes"),
      ("x=f16(8)", "square brackets"), ("bare=no:such", "Cannot import"),
      ("block=1 block=2", "block is given twice"),
      ("f16[8] 1 block=2", "block is given twice"),
      ("f16[8] 1 word", "an argument has no annotation"))
  def test_refused(self, words, said):
    self.assertRaisesRegex(
        ValueError, said, reading.read_call, kernel, words.split())

  @parameterized.parameters(
      (np.dtype("int8"), "f16", np.dtype("float16")),
      (Mode.SMALL, "DEEP", Mode.DEEP), ("a", "f16", "f16"))
  def test_default_says_how_a_word_is_read(self, default, word, expected):
    holder = {"key": default}
    for fn, name in [(lambda it=default: 0, "it"),
                     (lambda it=holder: 0, "it.key")]:
      value = reading.read_call(fn, [f"{name}={word}"])[1][name]
      self.assertEqual((value, type(value)), (expected, type(expected)))

  @parameterized.parameters(
      (Config | None, Config), (None | Config, Config), (dict[str, int], dict),
      (Mapping[str, int], dict), (Any, None), (Literal[1], None),
      ("Config", Config), ("NotImported", None))
  def test_class_that_a_config_is_built_from(self, annotation, expected):
    def fn(config): ...

    fn.__annotations__["config"] = annotation
    self.assertIs(reading.Slot.of(fn, "config").start, expected)

  def test_named_size_is_filled_in(self):
    self.assertEqual(reading.Array(bool, (8, "n")).given({"n": 4}),
                     jax.ShapeDtypeStruct((8, 4), bool))

  def test_field_of_a_named_config(self):
    words = ["bare.mode=DEEP", f"bare={Config.__module__}:Config"]
    self.assertIs(reading.read_call(kernel, words)[1]["bare.mode"], Mode.DEEP)

  def test_trailing_number_gets_its_name(self):
    self.assertEqual(reading.read_call(kernel, ["None", "8"]),
                     ([None], {"block": 8}))
    self.assertEqual(reading.read_call(lambda a, /: 0, ["8"]), ([8], {}))


if __name__ == "__main__":
  absltest.main()
