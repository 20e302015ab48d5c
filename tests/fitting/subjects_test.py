"""Tests of the kernel that `fit` is about."""

import dataclasses
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax

import jax_smem_util as jsu
from jax_smem_util._src.common import errors
from jax_smem_util._src.fitting import known_kernels
from jax_smem_util._src.fitting import processes
from jax_smem_util._src.fitting import subjects

H100 = jsu.get_device("H100")


@dataclasses.dataclass(frozen=True)
class Config:
  block_m: int = 8
  block_n: int = 16
  stages: int = 2


DEFAULT = Config()


def tuned(x=1, size=4, config=DEFAULT, error=None):
  if error:
    raise error("why")
  assert jax.config.jax_enable_x64 == (x.dtype.itemsize == 8)


def shown(x, y):
  raise ValueError(x.dtype)


def foreign(x):
  return jax.ffi.ffi_call("mine", x)(x)


def subject(words):
  return subjects.Subject(f"{__name__}:tuned", words.split(), False)


class SubjectsTest(parameterized.TestCase):

  @parameterized.parameters(
      ("f32[8]", "size config.block_m config.block_n config.stages"),
      ("f32[n] n=1 size=0 config.block_m=8", "config.block_m config.stages n"),
      ("config.stages=1", "x size config.block_m config.block_n config.stages"))
  def test_numbers(self, words, names):
    self.assertEqual(list(subject(words).numbers), names.split())

  def test_arguments(self):
    found, _ = subject("x=f32[n] n=8 size=3").arguments({"config.block_m": 4})
    self.assertEqual(
        found,
        {"size": 3, "config": {"block_m": 4, "block_n": 16, "stages": 2}})

  @parameterized.parameters(
      ("f32[n] n=8", subjects.NoKernelError),
      ("f64[8]", subjects.NoKernelError),
      ("error=builtins:KeyError", subjects.FunctionError),
      ("error=builtins:NotImplementedError", jsu.KernelError))
  def test_error(self, words, expected):
    with self.assertRaises(Exception) as caught:
      subject(words).size(H100, {})
    self.assertIs(type(caught.exception), expected)

  @parameterized.parameters(
      ("os:getcwd f16[seq]", "A shape names seq"), ("conv", "Unknown kernel"),
      ("dot m=1", "dot needs n, k, dtype"), ("dot m=1 z=2", "does not take z"))
  def test_bad_input(self, command, said):
    name, *words = command.split()
    with self.assertRaisesRegex(errors.InputError, said):
      subjects.Subject(name, words, False)

  def test_estimate_is_not_exact_and_only_for_known_kernels(self):
    words = "m=64 n=64 k=64 dtype=f16".split()
    with processes.Sizer("dot", words, estimate_only=True) as sizer:
      self.assertFalse(sizer.size(H100, {}).exact)
      self.assertIs(sizer.size(H100, {"m": 64}), sizer.size(H100, {}))
      self.assertLess(sizer.size(H100, {"m": 16}).bytes, 16384)
      self.assertEqual(sizer.arguments(H100, {"m": 16})[0]["m"], 16)
    with self.assertRaisesRegex(errors.InputError, "have an estimate"):
      processes.Sizer("os:getcwd", [], estimate_only=True)

  @parameterized.parameters(("f64[8]", "f32[8]"), ("f32[8]", "f32[8]"))
  def test_any_wide_array_turns_on_x64(self, first, second):
    it = subjects.Subject(f"{__name__}:shown", [first, second], False)
    self.assertRaisesRegex(
        subjects.FunctionError, f"float{first[1:3]}$", it.size, H100, {})

  def test_code_that_cannot_be_sized_is_not_no_kernel(self):
    it = subjects.Subject(f"{__name__}:foreign", ["f32[8]"], False)
    self.assertRaisesRegex(jsu.MissingCompilerError, "mine", it.size, H100, {})

  def test_estimate_stands_in_for_a_missing_compiler(self):
    it = subjects.Subject("dot", "m=64 n=64 k=64 dtype=f16".split(), False)
    error = jsu.MissingCompilerError("none")
    with mock.patch.object(known_kernels, "measure", side_effect=error) as ask:
      sizes = [it.size(H100, {}).exact for _ in range(2)]
    self.assertEqual((sizes, ask.call_count), ([False, False], 1))


if __name__ == "__main__":
  absltest.main()
