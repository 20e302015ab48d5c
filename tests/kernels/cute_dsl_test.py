"""Tests of sizing the real CuTe DSL, and of reading its host code."""

import importlib
import os
import pathlib
import sys
import unittest
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax.numpy as jnp
import support

import jax_smem_util as jsu
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.backends import cute_dsl

CONFIG = "!llvm.struct<(array<3 x i32>, array<3 x i32>, i64, ptr, ptr, i32)>"


def host_code(symbol="k", **fields):
  """Each field, such as f_0_1 for the grid's y, is a constant or a name."""
  lines = ["llvm.func @host() {"]
  for i, (field, value) in enumerate(fields.items()):
    if isinstance(value, int):
      lines.append(f"%c{i} = llvm.mlir.constant({value} : i64) : i64")
    lines += [
        f"%f{i} = llvm.getelementptr %0[0, {', '.join(field.split('_')[1:])}] :"
        f" (!llvm.ptr) -> !llvm.ptr, {CONFIG}",
        f"llvm.store %c{i}, %f{i} : i64, !llvm.ptr"]
  return "\n".join([
      *lines, f"%k = llvm.mlir.addressof @kernels_{symbol} : !llvm.ptr",
      "%r = llvm.call @_cudaLaunchKernelEx(%0, %1, %2) : () -> i32\n"])


class HostCodeTest(parameterized.TestCase):

  def read(self, code):
    return cute_dsl.completed({"k": launches.Launch("mine", None)}, code)

  def test_constants(self):
    [launch] = self.read(
        host_code(f_0_0="unknown", f_0_1=0, f_1_0=64, f_1_2=2, f_2=512))
    self.assertEqual(
        (launch.name, launch.bytes, launch.grid, launch.block, launch.unsized),
        ("mine", 512, (1, 0, 1), (64, 1, 2), ""))

  @parameterized.parameters(
      (host_code(f_2="unknown"), ["only when it runs"]),
      (host_code(f_1_0=64), ["cannot be read"]), ("", ["cannot be read"]),
      (host_code("other", f_2=8), ["cannot be read", "cannot be read"]),
      (host_code(f_2=8) + host_code(f_2="unknown"), ["^$", "when it runs"]))
  def test_nothing_is_guessed(self, code, reasons):
    for launch, reason in zip(self.read(code), reasons, strict=True):
      self.assertRegex(launch.unsized, reason)

  def test_overflow_is_in_the_words_of_the_dsl(self):
    finding = mock.Mock(bytes=9, limit=8)
    found = jsu.parse_smem_error(cute_dsl.CuteDsl().overflow_error(finding))
    self.assertEqual((found, found.cute_dsl), (jsu.SmemOverflow(9, 8), True))


class CuteDslTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.require_module("cutlass", "cute")
    self.programs = importlib.import_module("cute_programs")

  def measure(self, launcher="once", device="RTX 5090", **options):
    call = self.programs.call(getattr(self.programs, launcher), **options)
    return jsu.measure(call, self.programs.ROW, device=device)

  @parameterized.parameters({"words": 32768}, {"smem": 131072})
  def test_several_gpus_in_one_process(self, **options):
    for device, fits in (("RTX 5090", False), ("H100", True), ("L4", False)):
      size = self.measure(device=device, **options)
      self.assertEqual((size.kernels, size.fits, size.exact),
                       ((jsu.Kernel("reverse", 131072),), fits, True))
    self.assertNotIn("CUTE_DSL_ARCH", os.environ)

  def test_each_launch_has_its_line(self):
    kernels = self.measure("twice").kernels
    self.assertEqual([kernel.bytes for kernel in kernels], [1024, 2048])
    for kernel, words in zip(kernels, (256, 512)):
      file, line = kernel.source.split(":")
      self.assertIn(f"reverse(x, out, {words}).launch",
                    pathlib.Path(file).read_text().split("\n")[int(line) - 1])

  @parameterized.parameters(
      ({"device": "MI300X"}, r"cute_dsl_test.py:\d+\): CuTe DSL is only for"),
      ({"threads": 2048}, "2048"),
      ({"device": "GB10", "cluster": (16, 1, 1)}, "cluster of 16 blocks"),
      ({"compile_options": "--gpu-arch sm_90a"}, "only for sm_90"))
  def test_refusals(self, options, words):
    with self.assertRaisesRegex(jsu.KernelError, words):
      self.measure(**options)

  @parameterized.parameters(
      ("sized_at_run_time", "only when it runs"), ("static", "alloc_smem"))
  def test_gaps(self, launcher, words):
    size = self.measure(launcher)
    self.assertEqual((size.fits, size.kernels), (False, ()))
    self.assertIn(words, size.not_checked[0])

  def test_another_release_is_a_gap(self):
    dialect = sys.modules["cutlass._mlir.dialects.cute_nvgpu"]
    self.addCleanup(
        setattr, dialect, "arch_alloc_smem", dialect.arch_alloc_smem)
    del dialect.arch_alloc_smem
    self.assertIn("cannot be read", self.measure().not_checked[0])

  @parameterized.parameters(
      (jsu.skip_if_smem_exceeded, unittest.SkipTest),
      (jsu.skip_if_triton_exceeds_shared_memory, RuntimeError))
  def test_decorators(self, decorator, error):
    with jsu.simulate_device("L4"), self.assertRaisesRegex(error, "131072"):
      with decorator():
        self.programs.call(words=32768)(jnp.ones(128))

  def test_check(self):
    self.write("a_test.py", """
        import cute_programs, jax.numpy as jnp, jax_smem_util as jsu, pytest
        @pytest.mark.parametrize("words", [128, 32768])
        def test_plain(words):
          assert cute_programs.call(words=words)(jnp.ones(128)).sum() == 128
        @jsu.adjust_blocks_for_smem("words")
        def test_shrunk(words=32768):
          cute_programs.call(words=words)(jnp.ones(128))
        """)
    out = self.pytest(
        "--smem-device=RTX 5090", "--smem-check-only", status=1).stdout
    for words in ("1 failed, 2 skipped", "512 of 101376 B", "words=16384",
                  "131072 of 101376 B (129%): reverse"):
      self.assertIn(words, out)


if __name__ == "__main__":
  absltest.main()
