"""Tests of requests for registers. Some of these kernels would hang a GPU."""

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
import programs

import jax_smem_util as jsu

ROW = programs.Array((128,), "float32")


def ask(count):
  action = "increase" if count > 96 else "decrease"
  plgpu.set_max_registers(count, action=action)


def by_when(group, x_ref, *counts):
  for i, count in enumerate(counts):
    if count:
      pl.when(group == i)(lambda count=count: ask(count))


def by_switch(group, x_ref, *counts):
  if jax.__version_info__ < (0, 10):
    raise absltest.SkipTest("this JAX cannot lower a switch")
  jax.lax.switch(group, [lambda count=count: ask(count) for count in counts])


def in_a_loop(group, x_ref, *counts):
  pl.loop(0, x_ref[0].astype("int32"))(lambda _: by_when(group, x_ref, *counts))


def by_halves(group, x_ref, *counts):
  is_first = (group >= 0) & (group < len(counts) // 2)
  jax.lax.cond(is_first, lambda: ask(counts[0]), lambda: ask(counts[-1]))


def by_parity(group, x_ref, *counts):
  is_even = jax.lax.rem(group, 2) == 0
  jax.lax.cond(is_even, lambda: ask(counts[0]), lambda: ask(counts[1]))


def by_data(group, x_ref, *counts):
  by_when(group + x_ref[0].astype("int32"), x_ref, *counts)


def for_some_data(group, x_ref, *counts):
  pl.when(x_ref[0] > 0)(lambda: by_when(group, x_ref, *counts))


def by_group_and_data(group, x_ref, *counts):
  for i, count in enumerate(counts):
    pl.when((group == i) & (x_ref[0] > 0))(lambda count=count: ask(count))


def measure(request, counts):
  def asking_kernel(x_ref, out_ref):
    request(jax.lax.axis_index("group"), x_ref, *counts)
    out_ref[...] = x_ref[...]

  fn = programs.mosaic_call(
      asking_kernel, ROW, num_threads=len(counts), thread_name="group")
  return jsu.measure(fn, ROW, device="H100")


def doubts(result):
  return [note for note in result.notes if "hang" in note]


class WarpgroupsTest(parameterized.TestCase):

  @parameterized.parameters(
      (by_when, (232, 232, 40)), (by_when, (80, 256, 160)),
      (by_when, (None, 256, 80)), (by_when, (256, 40)),
      (by_switch, (256, 160, 80)), (by_halves, (216, 216, 40, 40)),
      (by_data, (232, 232, 40)), (for_some_data, (80, 256, 160)),
      (by_group_and_data, (80, 256, 160)))
  def test_within_the_pool(self, request, counts):
    self.assertEmpty(doubts(measure(request, counts)))

  @parameterized.parameters(
      (by_when, (240, 240, 40), "240 . 240 . 40 = 520 .* have 504"),
      (by_when, (240, 240, 32), "512 .* have 504"),
      (by_when, (112, 112, 112, 112, 40), "488 .* have 480"),
      (by_when, (None, 256, 88), "168 . 256 . 88"),
      (by_switch, (256, 168, 88), "256 . 168 . 88"),
      (by_parity, (224, 40, 224, 40), "224 . 40 . 224 . 40"),
      (by_halves, (224, 224, 40, 40), "224 . 224 . 40 . 40"),
      (in_a_loop, (240, 240, 32), "512"))
  def test_over_the_pool(self, request, counts, words):
    with self.assertRaisesRegex(jsu.KernelError, f"{words}.* would hang"):
      measure(request, counts)

  @parameterized.parameters(by_data, for_some_data, by_group_and_data)
  def test_request_that_is_not_sure_is_a_note(self, request):
    [note] = doubts(measure(request, (240, 240, 32)))
    self.assertIn("240 + 240 + 32", note)

  def test_jaxs_own_pipeline(self):
    def measure_with(memory_registers):
      def pipelined_kernel(x_ref, out_ref):
        spec = pl.BlockSpec((128,), lambda i: (i,))
        plgpu.emit_pipeline_warp_specialized(
            lambda *_: None, grid=(1,), in_specs=[spec], num_compute_wgs=2,
            memory_registers=memory_registers, wg_axis="group",
            max_concurrent_steps=2)(x_ref)
        out_ref[...] = x_ref[...]

      fn = programs.mosaic_call(
          pipelined_kernel, ROW, num_threads=3, thread_name="group")
      return jsu.measure(fn, ROW, device="H100")

    self.assertEmpty(doubts(measure_with(40)))
    self.assertRaisesRegex(jsu.KernelError, "would hang", measure_with, 32)


if __name__ == "__main__":
  absltest.main()
