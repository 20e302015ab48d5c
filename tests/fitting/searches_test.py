"""Tests of the search and of its table, on needs that are given as formulas."""


from absl.testing import absltest
from absl.testing import parameterized
from formulas import LARGE
from formulas import SMALL
from formulas import TWIN
from formulas import fit
from formulas import raising
from formulas import staged

import jax_smem_util as jsu
from jax_smem_util._src.common import errors
from jax_smem_util._src.core import refusals
from jax_smem_util._src.fitting import subjects


class SearchTest(parameterized.TestCase):

  @parameterized.parameters(
      (dict(block=100), dict(block=100)),
      (dict(block=128, stages=3), dict(block=32)),
      (dict(block=64, stages=8), dict(block=16, stages=6)),
      (dict(stages=101), dict(stages=100)),
      (dict(block=8, stages=50), dict(block=2)),
      (dict(block=101, stages=2), None))
  def test_blocks_go_first_and_then_stages(self, numbers, found):
    [row], _ = fit(staged, is_for_json=True, **numbers)
    self.assertEqual(row.recommended_blocks, found)
    self.assertEqual(row.arguments, found and numbers | found)

  @parameterized.parameters(
      ("block_q", True), ("config.tile_m", True), ("blocks.0", True),
      ("n_block", True), ("BM", True), ("blocksize", True),
      ("num_blocks", False), ("tiles_per_core", False), ("block_count", False),
      ("m", False), ("block.width", False), ("seq", False))
  def test_what_is_a_block(self, name, is_searched):
    [row], _ = fit(staged, **{name: 64})
    self.assertEqual(row.searched, [name] * is_searched)

  def test_blocks_go_under_16_only_if_nothing_else_fits(self):
    [row], _ = fit(lambda gpu, block, stages: 100 * block * stages, block=64,
                   stages=2)
    self.assertEqual(row.recommended_blocks, {"block": 4})

  @parameterized.parameters(
      (lambda a, b: a * b, [(32, 16), (16, 32), (16, 16)]),
      (lambda a, b: a + b, [(64, 64), (32, 64), (64, 32), (32, 32), (16, 64)]),
      (lambda a, b: (1, 5 * a + 5 * b), [(32, 16), (16, 32), (16, 16)]),
      (lambda a, b: (a * b * 3, 999), [(16, 16)]), (lambda a, b: 1001, []),
      (lambda a, b: (a * b, 999), [(32, 16), (16, 32), (16, 16)]))
  def test_shortlist(self, need, expected):
    [row], _ = fit(lambda gpu, block_a, block_b: need(block_a, block_b),
                   is_for_json=True, block_a=64, block_b=64)
    self.assertCountEqual(
        [tuple(each.values()) for each in row.shortlist[:4]], expected[:4])
    self.assertLen(row.shortlist, len(expected))
    self.assertEqual(row.shortlist[:1], [row.arguments] if expected else [])

  @parameterized.parameters(
      (6, [(16, 6), (16, 5), (16, 4), (32, 3)]),
      (2, [(32, 2), (64, 1), (16, 2)]))
  def test_shortlist_has_the_blocks_for_fewer_stages(self, stages, expected):
    [row], _ = fit(staged, is_for_json=True, block=128, stages=stages)
    self.assertEqual([tuple(it.values()) for it in row.shortlist], expected)

  def test_one_entry_for_each_reason_to_pass_over(self):
    def need(gpu, block):
      if block > 64:
        raise jsu.KernelError(f"{block} is too wide" * (block < 1024) or "no")
      return 1, 999 * (block > 16)

    [row], text = fit(need, block=2048)
    self.assertEqual(
        [(step.changes["block"], step.count) for step in row.passed_over],
        [(512, 3), (64, 2)])
    self.assertIn("512 is too wide (and 2 more for that reason)", text)

  def test_what_fits_as_it_is_has_its_arguments(self):
    [row], _ = fit(staged, is_for_json=True, seq=8)
    self.assertEqual((row.arguments, row.kernel), ({"seq": 8}, "k"))
    self.assertEqual(row.shortlist, [{"seq": 8}])
    self.assertIn("JSON cannot hold mode", row.notes[0])

  def test_chosen_argument_is_bisected(self):
    rows, text = fit(lambda gpu, seq, stages: 3 * seq, [SMALL, LARGE], ["seq"],
                     seq=1000, stages=2)
    self.assertEqual([row.largest_blocks["seq"] for row in rows], [333, 1000])
    self.assertRegex(text, "figure +largest that fits\n")
    with self.assertRaisesRegex(errors.InputError, "arguments are: n"):
      fit(staged, vary=["m"], n=1)

  def test_steps_down(self):
    [row], text = fit(staged, block=40, stages=3, num_warps=4, one_stages=1)
    self.assertEqual(
        [(step.changes, step.need, step.fits) for step in row.steps],
        [({"block": 20}, 600, True), ({"stages": 2}, 800, True),
         ({"num_warps": 2}, 1200, False)])
    self.assertIn("On Small, k is 200 B over. One step down needs:", text)

  def test_heavy_spill_is_passed_over(self):
    _, text = fit(lambda gpu, block: (block, 8 * block), block=64)
    self.assertIn("block=64  64  fits, but spills 512 B", text)
    self.assertRegex(text, "given +recommended blocks\n.*block=64 +block=32$")
    _, text = fit(lambda gpu, block: (block, 999 - block), block=64)
    self.assertIn("block=64 spills least", text)

  def test_unknown_spills_are_not_recommended(self):
    need = lambda gpu, block: (block, None if gpu is SMALL else 0)
    self.assertNotIn("recommended", fit(need, block=64)[1])
    self.assertRegex(
        fit(need, [SMALL, LARGE], block=64)[1],
        r"block=64 +spills unknown\nLarge.*=64 +block=64\nall.*spills unknown")

  def test_gpu_that_cannot_run_it_is_left_out_of_the_last_row(self):
    def need(gpu, block):
      if gpu is TWIN:
        raise jsu.KernelError("Twin cannot run k", "it is only for others")
      return block

    _, text = fit(need, [SMALL, TWIN, LARGE], block=64)
    self.assertStartsWith(text, "Twin cannot run k")
    self.assertRegex(text, "error +it is only for others\n.*\nthe 2 that can")

  def test_crash_leaves_the_last_row_unknown(self):
    crash = refusals.NoVerdictError("it crashed")
    rows, text = fit(lambda gpu, block: 1 if gpu is SMALL else raising(crash),
                     [SMALL, LARGE], block=64)
    self.assertEqual([row.fits for row in rows], [True, False])
    self.assertRegex(text, "all of these +- +unknown")

  def test_function_that_always_raises_is_bad_input(self):
    with self.assertRaisesRegex(errors.InputError, "^bad$"):
      fit(lambda gpu: raising(subjects.FunctionError("bad")))
    [row], text = fit(lambda gpu: raising(subjects.NoKernelError()))
    self.assertFalse(row.fits or row.has_erred)
    self.assertEndsWith(text, "no kernel")

  @parameterized.parameters(
      ("dot", dict(m=128), lambda m: 10 * m, dict(m=64)),
      ("dot", dict(m=128), lambda m: 100 * m, None),
      ("dot", dict(m=128), lambda m: 1, dict(m=128)),
      ("matmul", dict(block=16), lambda block, num_stages=3: 400 * num_stages,
       dict(block=16, num_stages=2)),
      ("paged_attention", dict(pages_per_compute_block=8, page_size=8),
       lambda pages_per_compute_block, page_size: 500 * pages_per_compute_block,
       dict(pages_per_compute_block=2)),
      ("paged_attention", dict(pages_per_compute_block=8, page_size=8),
       lambda pages_per_compute_block, page_size: 999 * pages_per_compute_block,
       None),
      ("attention_backward", dict(block_kv_dkv=64, block_q_dq=64),
       lambda block_kv_dkv, block_q_dq: 20 * block_kv_dkv,
       dict(block_kv_dkv=32, block_q_dq=32)))
  def test_known_kernels_rules(self, name, numbers, need, found):
    [row], _ = fit(lambda gpu, **sizes: need(**sizes), name=name, **numbers)
    self.assertEqual(row.recommended_blocks, found)
    self.assertNotIn({"block_q_dq": 32}, [step.changes for step in row.steps])

  def test_stages_start_at_one_on_amd(self):
    amd = jsu.Device("AMD", "rocm", "gfx90a", 1)
    [row], _ = fit(lambda gpu, num_stages=1: 2, [amd], name="matmul")
    self.assertEmpty(row.steps)

  def test_refusals_are_listed_and_lower_no_stages(self):
    def need(gpu, block, stages):
      return 1 if block < 64 or stages < 2 else raising(jsu.KernelError(block))

    [row], _ = fit(need, block=128, stages=2)
    self.assertEqual(row.recommended_blocks, {"block": 32})
    self.assertEqual([step.error for step in row.passed_over], ["64"])
    [row], _ = fit(lambda gpu, block, stages: need(gpu, 64, stages), block=128,
                   stages=2)
    self.assertEqual((row.recommended_blocks, row.steps), (None, []))

  def test_code_that_is_not_sized_has_no_blocks(self):
    [row], _ = fit(lambda gpu, block: jsu.Measurement(
        (jsu.Kernel("k", 1),), gpu, False, not_checked=("cuTile",)), block=64)
    self.assertEqual((row.fits, row.largest_blocks, row.notes),
                     (False, None, []))

  @parameterized.parameters(
      (lambda gpu, block: 20 * block, "NO +exact +block=32$"),
      (lambda gpu, block: 2000, "NO +exact +none$"),
      (lambda gpu, block: (1, 999 * (gpu is LARGE)),
       "(?s)fit Large spills.*fit all of these GPUs spills"),
      (lambda gpu, block: (1, None), "(?s)^Spills are unknown(?!.*Spills)"),
      (lambda gpu, block: 1 if gpu is SMALL or block < 64
       else raising(jsu.KernelError("no")), "NO +exact +block=32$"),
      (lambda gpu, block: jsu.Measurement(
          (jsu.Kernel("k", 1, spilled_bytes=0),), gpu, gpu is SMALL),
       "yes +estimated +block=64$"))
  def test_row_for_all_gpus(self, need, said):
    self.assertRegex(fit(need, [SMALL, LARGE], block=64)[1], said)

  def test_nothing_to_search_has_no_row_for_all(self):
    rows, text = fit(lambda gpu: 1, [SMALL, LARGE])
    self.assertNotIn("all of these", text)
    self.assertEmpty(rows[0].steps)

  def test_function_may_raise_for_one_gpu(self):
    error = subjects.FunctionError("bad")
    rows, _ = fit(lambda gpu: gpu is SMALL or raising(error), [SMALL, LARGE])
    self.assertEqual([row.error for row in rows], [None, "bad"])

  def test_bisection_suits_every_gpu_and_avoids_spills(self):
    _, text = fit(lambda gpu, seq: (3 * seq, seq), [SMALL, LARGE], ["seq"],
                  seq=1000)
    self.assertRegex(text, "all of these .* seq=333 +seq=256$")
    [row], _ = fit(lambda gpu, seq, stages: 2000 * (stages > 1), vary=["seq"],
                   seq=4, stages=2)
    self.assertIsNone(row.largest_blocks)

  def test_what_fits_needs_no_step_down(self):
    [row], _ = fit(staged, block=16, stages=2)
    self.assertEqual((row.fits, row.steps), (True, []))


if __name__ == "__main__":
  absltest.main()
