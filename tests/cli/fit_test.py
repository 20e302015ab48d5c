"""Tests of the devices and fit commands."""

import json
import os
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
import support

from jax_smem_util._src.core import refusals
from jax_smem_util._src.toolchain import xla

MATMUL = "fit matmul block_m=128 block_n=128 block_k=128 dtype=float16".split()


class CommandTest(support.TestCase):

  def test_devices(self):
    self.assertRegex(self.cli("devices")[0], r"gfx950 +163840  Instinct MI355X")
    self.assertIn("L4 (58)", self.cli("devices")[0])

  def test_fit_is_exact_with_a_compiler(self):
    self.require_triton()
    out, progress = self.cli(*MATMUL, "--device=L4", "--device=H100", "--json")
    self.assertIn("[2/2] NVIDIA H100", progress)
    l4, h100 = json.loads(out)
    self.assertContainsSubset(
        [(("block_k", 64), 65536, True), (("num_warps", 2), 131072, False)],
        [(*step["changes"].items(), step["need"], step["fits"])
         for step in l4.pop("steps")])
    self.assertStartsWith(l4.pop("kernel"), "matmul_kernel")
    self.assertEqual(l4.pop("shortlist")[0], l4["arguments"])
    self.assertEqual(l4, {
        "arguments": {"block_m": 128, "block_n": 128, "block_k": 64,
                      "dtype": "float16"},
        "are_spills_known": True,
        "searched": ["block_m", "block_n", "block_k"],
        "device": "NVIDIA L4", "arch": "sm_89", "limit": 101376, "need": 131072,
        "exact": True, "fits": False, "error": None, "cause": None,
        "not_checked": [],
        "passed_over": [], "notes": [], "spilled_bytes": None, "buffers": [],
        "largest_blocks": {"block_m": 128, "block_n": 128, "block_k": 64},
        "recommended_blocks": {"block_m": 128, "block_n": 128, "block_k": 64}})
    self.assertEqual((h100["need"], h100["fits"]), (196608, True))

  def test_fit_says_when_it_estimates(self):
    out = self.python("-m", "jax_smem_util", *MATMUL, "--device=A100",
                      PYTHONPATH=self.hide_compilers()).stdout
    self.assertRegex(out, r"131072  166912  \[#{8}\.\.\]  79%  yes +estimated")

  def test_fit_check(self):
    self.cli(*MATMUL, "--estimate", "--check", "--device=H100")
    self.cli(*MATMUL[:-1], "--estimate", "--check", MATMUL[-1], status=1)

  def test_fit_shows_each_step_down_and_ends_with_all_gpus(self):
    self.require_triton()
    out = self.cli(*MATMUL, "--device=L4", "--device=H100")[0]
    self.assertRegex(out, r"matmul_kernel \(.*kernels.py:\d+\) is 29696 B")
    for step in ("block_m=64 +98304  fits", "block_k=64 +65536  fits",
                 "num_stages=2 +65536  fits", "num_warps=2 +131072  does not"):
      self.assertRegex(out, step)
    self.assertRegex(out.splitlines()[-1], "all of these +NO +exact +"
                     "block_m=128, block_n=128, block_k=64$")

  def test_fit_passes_over_heavy_spills_and_says_so(self):
    self.require_triton()
    out = self.cli("fit", "matmul", "block_m=256", "block_n=128", "block_k=16",
                   "dtype=f16", "--device=L4", "--device=H100")[0]
    self.assertRegex(out, "passed over:\n  block_m=256, .* but spills \\d+ B")
    self.assertRegex(out, "fits as given +recommended blocks\n")
    self.assertRegex(out, "all of these .* block_m=256, block_n=128, block_k=16"
                     " +block_m=128, block_n=128, block_k=16\n")

  def test_fit_keeps_float64(self):
    self.require_triton()
    need = lambda *words: json.loads(
        self.cli("fit", *words, "--device=H100", "--json")[0])[0]["need"]
    self.assertEqual(need("programs:transpose", "f64[128,128]"), 131072)
    self.assertEqual(need("programs:transpose", "f32[128,128]"), 65536)
    dot = "dot m=64 n=64 k=64".split()
    if jax.__version_info__ >= (0, 10):  # Triton had no such dot before.
      self.assertGreater(need(*dot, "dtype=float64"), need(*dot, "dtype=f32"))

  def test_fit_with_no_kernel(self):
    command = ("fit", "jax.numpy:sin", "f32[8]", "--device=L4")
    self.assertRegex(self.cli(*command)[0], "L4 +- +101376 +- +no kernel")
    self.cli(*command, "--check", status=1)

  def test_crash_on_a_candidate_is_no_verdict(self):
    self.require_triton()
    compile_module, calls = xla.Compiler.compile, iter(range(99))

    def crash_once(*args):
      if next(calls) == 1:
        raise refusals.NoVerdictError("the compiler crashed")
      return compile_module(*args)

    with (mock.patch.object(xla.Compiler, "compile", crash_once),
          mock.patch.dict(os.environ, JAX_SMEM_CACHE_DIR=str(self.folder))):
      out = self.cli(*MATMUL, "--device=L4", "--device=H100", status=2)[0]
    self.assertIn("L4 has no figure for the kernel matmul_kernel", out)
    self.assertRegex(out, "all of these .* unknown")

  @parameterized.parameters(
      ("fit broken:f", {}, "SyntaxError"),
      ("fit dot", {"JAX_SMEM_DEVICE": "L5"}, "JAX_SMEM_DEVICE: Unknown"),
      ("run broken.py", {"JAX_SMEM_DEVICE": "L5"}, "JAX_SMEM_DEVICE: Unknown"),
      ("run broken.py", {"JAX_SMEM_REPORT": "no/folder"}, "Cannot write"))
  def test_no_traceback(self, command, variables, message):
    self.write("broken.py", "def f(:")
    error = self.python("-m", "jax_smem_util", *command.split(), status=2,
                        **variables).stderr
    self.assertIn(message, error)
    self.assertNotIn("Traceback", error)

  def test_our_own_fault_is_not_taken_for_bad_input(self):
    self.write("mine.py", """
        from programs import pipelined
        from jax_smem_util._src.kernels import launches
        launches.judge = lambda *args: int("ours")
        """)
    error = self.python("-m", "jax_smem_util", "fit", "mine:pipelined",
                        "f32[64,128]", "--device=H100", status=1).stderr
    self.assertRegex(error, "(?s)Traceback.*ValueError.*ours")

  def test_what_cannot_be_sized_is_not_shown_to_fit(self):
    self.write("mine.py", """
        import jax, programs
        def both(x):
          return jax.ffi.ffi_call("cutile_launch", x)(programs.pipelined(x))
        """)
    out = self.python("-m", "jax_smem_util", "fit", "mine:both", "f32[64,128]",
                      "--device=H100", "--check", status=1).stdout
    self.assertRegex(out, r"(?s)cutile_launch.* 65552 .* \? +in part")

  def test_fit_a_users_function(self):
    self.require_triton()
    self.write("mine.py", """
        import programs
        def matmul(x, y, block_k):
          return programs.matmul(block_k)[0](x, y)
        """)
    out = self.python(
        "-m", "jax_smem_util", "fit", "mine:matmul", "f16[128,1024]",
        "y=float16[1024, 128]", "block_k=64", "--device=L4", "--device=T4",
    ).stdout
    self.assertRegex(out, r"NVIDIA L4 +65536 .* yes +exact")
    self.assertIn("Tesla T4 cannot run the kernel matmul_kernel", out)

  def test_each_gpu_gets_a_row_for_a_mosaic_kernel(self):
    gpus = ("H100", support.SMALL, "MI250", "RX 9070")
    out = self.cli("fit", "programs:pipelined", "f32[512,128]", "stages=4",
                   *(f"--device={gpu}" for gpu in gpus))[0]
    self.assertRegex(out, r"H100 +131104 .* yes +exact +block_rows=32")
    self.assertRegex(out, r"MI250 +- +65536 +- +error +.*(NVIDIA|AMD)")
    self.assertRegex(out, r"the \d that can run it +NO +exact +block_rows=16")
    self.assertRegex(out, "65536 B  x_smem: float32.4,32,128., 4 stages")
    self.assertRegex(out, "stages=3 +98328  fits")
    self.assertRegex(out, "MI250 and AMD Radeon RX 9070 cannot run")

  def test_search_ends_at_an_instruction_that_the_gpu_lacks(self):
    self.write("mine.py", """
        import programs
        def product(block_k):
          print("traced with", block_k)
          fn, args = programs.mosaic_wgmma(block_k)
          return fn(*args)
        """)
    result = self.python("-m", "jax_smem_util", "fit", "mine:product",
                         "block_k=512", "--device=L4", status=2)
    self.assertRegex(result.stdout, "L4 +- .* error .*wgmma")
    self.assertEqual(result.stderr.count("traced with"), 1)

  def test_fit_reaches_into_a_config(self):
    self.write("mine.py", """
        from __future__ import annotations
        import dataclasses, programs
        @dataclasses.dataclass(frozen=True)
        class Config:
          block_rows: int
          stages: int = 2
        def add(x, config: Config | None = None):
          return programs.pipelined(x, config.stages, config.block_rows)
        """)
    [row] = json.loads(self.python(
        "-m", "jax_smem_util", "fit", "mine:add", "f32[512,128]", "--json",
        "config.block_rows=128", f"--device={support.SMALL}").stdout)
    self.assertEqual(row["need"], 262160)
    self.assertEqual(row["recommended_blocks"], {"config.block_rows": 32})
    self.assertEqual(
        row["arguments"], {"config": {"block_rows": 32, "stages": 2}})

  @parameterized.parameters(
      ("fit os:getcwd f16[8] --vary=seq", "needs a value to search down from"),
      ("fit no_module:f", "Cannot import no_module:f"),
      ("fit dot m=0 n=1 k=1 dtype=f16", "m must be a positive integer"),
      ("fit dot m=1 n=1 k=1 dtype=f17", "Unknown dtype 'f17'"),
      ("fit dot --device=L5", "Unknown device 'L5'"),
      ("fit dot --device=H100,L4", "Give one GPU"),
      ("fit math:sqrt f16[8] 2 --device=L4", "math:sqrt raised TypeError"),
      ("run no_file.py", "no_file.py is not a file"),
      ("report no_file", "no_file: No such file"))
  def test_bad_input(self, command, message):
    self.assertIn(message, self.cli(*command.split(), status=2)[1])


if __name__ == "__main__":
  absltest.main()
