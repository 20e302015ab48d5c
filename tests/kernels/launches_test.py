"""Tests of what a GPU refuses for a cause other than shared memory."""

import dataclasses
import json
import os
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
import jax.extend
from jax.interpreters import mlir
import limit_programs
import programs
import support
from support import measure

import jax_smem_util as jsu
from jax_smem_util._src.core import gpus
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import xla

MISSPELT = "tnah.approx.f32 $0, $1;"
ASSEMBLES_MOSAIC = jax.__version_info__ >= (0, 10)


class JudgeTest(parameterized.TestCase):

  @parameterized.parameters(
      ("sm_89", {"bytes": 101376, "block": (16, 1, 64)}, None),
      ("sm_89", {"bytes": 101377, "static_bytes": 1}, "shared memory"),
      ("sm_89", {"bytes": 101375, "static_bytes": 1}, None),
      ("sm_89", {"options": {"num_warps": 0}}, "warps"),
      ("sm_90", {"requests": (256, 240, 8), "requests_are_sure": True}, None),
      ("sm_90", {"requests": (256, 256, 8)}, None),
      ("sm_89", {"bytes": 101377}, "shared memory"),
      ("sm_89", {"bytes": 101377, "block": (1025, 1, 1)}, "threads"),
      ("sm_89", {"block": (1, 1, 65)}, "threads"),
      ("sm_89", {"grid": (2**31 - 1, 65535, 65535)}, None),
      ("sm_89", {"grid": (1, 1, 65536)}, "grid"),
      ("sm_89", {"grid": (1, 0, 1)}, "grid"),
      ("sm_89", {"block": (1024, 1, 1), "registers": 64}, None),
      ("sm_89", {"block": (1024, 1, 1), "registers": 65}, "registers"),
      ("sm_89", {"block": (640, 1, 1), "registers": 100}, "registers"),
      ("sm_89", {"block": (128, 1, 1), "required_threads": 128}, None),
      ("sm_89", {"block": (128, 1, 1), "required_threads": 256}, "threads"),
      ("sm_89", {"spilled_bytes": 10**6}, None),
      ("gfx90a", {"grid": (1, 65536, 1)}, None),
      ("sm_89", {"built_for": ("cuda",)}, None),
      ("sm_89", {"built_for": ("sm_86",)}, None),
      ("sm_86", {"built_for": ("sm_89",)}, "architecture"),
      ("sm_90", {"built_for": ("sm_89", "rocm")}, "architecture"),
      ("sm_100", {"built_for": ("sm_100",)}, None),
      ("sm_103", {"built_for": ("sm_100",)}, "architecture"),
      ("sm_121", {"built_for": ("sm_120",)}, "architecture"),
      ("sm_90", {"uses_multicast": True}, None),
      ("H100 NVL", {"uses_multicast": True}, "multicast"),
      ("sm_120", {"uses_multicast": True}, "multicast"),
      ("gfx90a", {"built_for": ("cpu", "rocm")}, None),
      ("gfx90a", {"built_for": ("cuda",), "bytes": None}, "architecture"),
      ("sm_90", {"instructions": ("wgmma", "mbarrier")}, None),
      ("sm_100", {"instructions": ("wgmma",), "bytes": 2**20}, "compiler"),
      ("sm_80", {"instructions": ("cp.async",)}, None),
      ("sm_80", {"instructions": ("cp.async.bulk",)}, "compiler"),
      ("sm_89", {"options": {"num_warps": 3}}, "warps"),
      ("sm_89", {"bytes": 101376, "static_bytes": 1}, "static shared memory"),
      ("sm_89", {"cluster": 2}, "cluster"),
      ("sm_90", {"cluster": 8}, None),
      ("sm_90", {"cluster": 16}, "cluster"),
      ("sm_121", {"cluster": 12, "opts_in_to_large_clusters": True}, None),
      ("sm_110", {"cluster": 12, "opts_in_to_large_clusters": True}, "cluster"),
      ("gfx942", {"block": (256, 1, 1), "grid": (2**24 - 1, 1, 1)}, None),
      ("gfx942", {"block": (256, 1, 1), "grid": (2**24, 1, 1)}, "grid"))
  def test_cause(self, arch, fields, cause):
    launch = launches.Launch("kernel", **{"bytes": 0} | fields)
    refusal = launches.judge(launch, launches.spec_of(jsu.get_device(arch)))
    self.assertEqual(refusal and refusal.cause, cause)

  @parameterized.parameters(
      ("H100", {"cluster": 16}, False), ("B200", {"cluster": 16}, False),
      ("GB10", {"cluster": 12}, False), ("RTX 5050", {"cluster": 8}, False),
      ("H20", {"cluster": 16}, True), ("RTX 5050", {"cluster": 9}, True),
      ("H100 PCIe MIG 1g.10gb", {"cluster": 16}, True),
      ("GH200", {"uses_multicast": True}, True), ("GH200", {}, False),
      ("H100", {"uses_multicast": True}, False),
      ("MI250", {"grid": (2**20, 65535, 1)}, False),
      ("MI250", {"grid": (1, 1, 65536)}, True))
  def test_supposed_limit_is_a_doubt(self, device, fields, is_doubted):
    launch = launches.Launch(
        "kernel", 0, opts_in_to_large_clusters=True, **fields)
    spec = launches.spec_of(jsu.get_device(device))
    self.assertIsNone(launches.judge(launch, spec))
    self.assertEqual(bool(launches.doubts(launch, spec)), is_doubted)

  @parameterized.parameters(
      ("sm_89", {"block": (1025, 1, 1), "options": {"num_warps": 32}},
       "num_warps=32 makes 1025 threads"),
      ("sm_89", {"cluster": 2}, "num_ctas makes .* has no clusters"),
      ("sm_90", {"cluster": 9}, "the limit is 8"),
      ("gfx90a", {"built_for": ("cuda",), "built_by": "it"}, "for NVIDIA's"),
      ("sm_90", {"requests": (256, 256, 8), "requests_are_sure": True},
       "520 .* have 504"))
  def test_reason(self, arch, fields, reason):
    refusal = launches.judge(launches.Launch("kernel", 0, **fields),
                             launches.spec_of(jsu.get_device(arch)))
    self.assertRegex(refusal.reason, reason)

  def test_autotuner_drops_an_overflow_but_not_another_refusal(self):
    small = launches.Launch("kernel", 1, configuration="small")
    large = launches.Launch("kernel", 2**20, configuration="large")
    wide = dataclasses.replace(small, bytes=0, block=(2048, 1, 1))
    larger = dataclasses.replace(large, bytes=2**21)
    medium = dataclasses.replace(small, bytes=2)
    for choices, deciding in (
        ([large, small, medium], medium), ([small, wide], wide),
        ([larger, large], large)):
      self.assertIs(launches.deciding(choices, gpus.SPECS["sm_89"]), deciding)


class RefusalsTest(support.TritonTestCase):

  @parameterized.named_parameters(limit_programs.ON_HOPPER)
  def test_hopper(self, program, refusal):
    if refusal is None:
      result = measure(program(), "H100")
      self.assertTrue(result.fits)
      self.assertTrue(not result.notes or not ASSEMBLES_MOSAIC, result.notes)
    elif "registers" in refusal and not ASSEMBLES_MOSAIC:
      [note] = measure(program(), "H100").notes
      self.assertIn("Instructions were not checked", note)
    else:
      with self.assertRaisesRegex(
          jsu.KernelError, rf"(?s)_kernel \(\S*programs.py:\d+\).*{refusal}"):
        measure(program(), "H100")

  @absltest.skipUnless(ASSEMBLES_MOSAIC, "this JAX needs a GPU for that")
  def test_each_refusal_in_a_process_has_the_assemblers_words(self):
    for columns, warpgroups in ((128, 6), (192, 5), (128, 7)):
      with self.assertRaisesRegex(
          jsu.KernelError, r": ptxas: [^\n]*Insufficient registers[^\n]*$"):
        measure(limit_programs.accumulating(columns, warpgroups), "H100")

  def test_supposed_limit_is_a_note(self):
    result = measure(limit_programs.mosaic((2,), (4, 4)), "H20")
    self.assertTrue(result.fits)
    self.assertRegex(result.notes[0], "cluster of 16 .* only suppose")

  def test_amd_names_an_instruction_that_it_lacks_every_time(self):
    self.require_compiler("MI300X")
    program = limit_programs.assembly("v_prng_b32 $0, $1", "=v,v")
    self.assertEmpty(measure(program, "MI355X").notes)
    for folder in "ab":  # The compiler has a cache of its own, and no log then.
      with (mock.patch.dict(os.environ,
                            JAX_SMEM_CACHE_DIR=str(self.folder / folder)),
            self.assertRaisesRegex(jsu.KernelError, "not supported.*v_prng")):
        measure(program, "MI300X")

  def test_error_inside_jax_says_where_and_blames_no_gpu(self):
    broken = jax.extend.core.Primitive("broken")
    broken.def_abstract_eval(lambda x: x)
    mlir.register_lowering(broken, lambda *_: mlir.dtype_to_ir_type(None))
    with self.assertRaisesRegex(jsu.KernelError, (
        r"^JAX itself fails .*: AssertionError\(.*\) in dtype_to_ir_type"
        r" \(jax/_src/interpreters/mlir.py:\d+\)$")):
      measure((broken.bind, [programs.Array((8,), "float32")]), "H100")

  def test_amd_has_wider_warps(self):
    self.require_compiler("MI300X")
    self.assertEmpty(measure(limit_programs.triton(warps=16), "MI300X").notes)
    with self.assertRaisesRegex(jsu.KernelError, "num_warps=32 makes 2048"):
      measure(limit_programs.triton(warps=32), "MI300X")

  @absltest.skipIf(jax.__version_info__ < (0, 11), "JAX has no such store")
  def test_instruction_of_one_blackwell(self):
    self.assertTrue(measure(limit_programs.scatter(), "B200").fits)
    with self.assertRaisesRegex(jsu.KernelError, "(?s)ptxas.*sm_120"):
      measure(limit_programs.scatter(), "RTX PRO 6000")

  @absltest.skipUnless(jax.__version__ == "0.11.2", "this JAX knows the name")
  def test_name_that_jax_does_not_know(self):
    with self.assertRaisesRegex(jsu.KernelError, "Orin cannot.* not know"):
      measure(limit_programs.triton(), "Orin")
    self.assertTrue(measure(limit_programs.triton(), "sm_87").fits)

  def test_verdict_is_cached_for_one_assembler(self):
    def refuse():
      with self.assertRaisesRegex(jsu.KernelError, "tnah"):
        measure(limit_programs.assembly(MISSPELT), "L4")

    refuse()
    newer = dataclasses.replace(assembler.find(), version="99.0")
    with mock.patch.object(xla, "get", side_effect=LookupError):
      refuse()
      with mock.patch.object(assembler, "find", return_value=newer):
        self.assertRaises(LookupError, refuse)

  def test_with_no_assembler_the_result_says_so(self):
    with mock.patch.object(assembler, "find", return_value=None):
      result = measure(limit_programs.assembly(MISSPELT), "L4")
      self.assertTrue(result.fits)
      self.assertRegex(result.notes[0], r"were not checked.*\[cuda")
      with self.assertRaisesRegex(jsu.KernelError, "num_warps=64"):
        measure(limit_programs.triton(warps=64), "L4")

  def test_refusal_is_not_skipped_even_if_it_overflows_too(self):
    for fn, args in (limit_programs.assembly(MISSPELT),
                     programs.matmul(256, warps=64)):
      with self.assertRaisesRegex(Exception, "L4 cannot run the kernel"):
        with jsu.simulate_device("L4"), jsu.skip_if_smem_exceeded():
          fn(*args)

  def test_searches_pass_over_a_refused_candidate(self):
    def need(block, device):
      return measure(limit_programs.triton(warps=block), device)

    with self.assertLogs(level="WARNING") as logs:
      self.assertEqual(jsu.fit_blocks({"block": 64}, need, device="L4"),
                       {"block": 32})
    self.assertIn("num_warps=64", logs.output[0])
    self.write("mine.py", """
        import limit_programs
        def negate(x, block):
          return limit_programs.triton(warps=block)[0](x)
        """)
    [row] = json.loads(self.python(
        "-m", "jax_smem_util", "fit", "mine:negate", "f32[4096]", "block=128",
        "--device=L4", "--json", status=2).stdout)
    self.assertEqual(row["largest_blocks"], {"block": 32})
    self.assertIn("num_warps=64", row["passed_over"][0]["error"])


if __name__ == "__main__":
  absltest.main()
