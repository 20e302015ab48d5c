"""Tests of what becomes of each computation in a simulation."""

import contextlib
import unittest
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
import jax.numpy as jnp
import numpy as np
import programs
import support

import jax_smem_util as jsu
from jax_smem_util._src.common import settings
from jax_smem_util._src.jax_bridge import arrays
from jax_smem_util._src.jax_bridge import disguise
from jax_smem_util._src.jax_bridge import poses
from jax_smem_util._src.results import results
from jax_smem_util._src.simulation import checking
from jax_smem_util._src.simulation import interception
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import trackers

GPU = jsu.get_device(support.SMALL)
WAYS = {
    "eager": lambda fn, args: fn(*args),
    "jit": lambda fn, args: jax.jit(lambda *args: fn(*args))(*args),
    "ahead_of_time": lambda fn, args: (
        jax.jit(lambda *args: fn(*args)).lower(*args).compile()(*args))}


class InterceptionTest(support.TestCase):

  def start(self, check_only=True):
    if not checking.on_cpu():
      self.skipTest("a GPU would run these")
    run = runs.Run(settings.Settings(GPU, check_only=check_only), True)
    self.enter_context(mock.patch.object(runs, "_runs", [run]))
    self.enter_context(jsu.simulate_device(GPU))
    return self.enter_context(run.tracking(trackers.Tracker()))

  @parameterized.product(way=list(WAYS), check_only=[True, False])
  def test_kernel_that_is_not_run(self, way, check_only):
    tracker = self.start(check_only)
    out = WAYS[way](*programs.mosaic_copy(8))
    self.assertTrue(arrays.is_placeholder(out))
    self.assertTrue(arrays.is_placeholder(WAYS[way](jnp.sin, [out])))
    self.assertEqual(WAYS[way](jnp.sin, [np.float32(0)]), 0)
    self.assertEqual([each.bytes for each in tracker.result.findings], [4104])
    self.assertEqual((tracker.has_used_zeros, tracker.result.gaps), (False, []))

  def test_lowering_alone_is_checked_and_cannot_pass(self):
    tracker = self.start()
    plain = jax.jit(lambda x: -x).lower(1.0)
    self.assertNotIn("mosaic", plain.as_text() + str(plain.compiler_ir()))
    self.assertFalse(tracker.met_placeholder)
    fn, args = programs.staged(2)
    lowered = jax.jit(fn).lower(*args)
    self.assertIn("mosaic_gpu_v2", lowered.as_text())
    self.assertIn("mosaic_gpu_v2", str(lowered.compiler_ir()))
    self.assertTrue(tracker.met_placeholder and tracker.result.findings)

  def test_each_call_counts_for_its_own_test(self):
    self.start()
    fn, args = programs.staged(2)
    fn = jax.jit(fn)
    for _ in range(3):
      with runs.current().tracking(trackers.Tracker()) as tracker:
        fn(*args)
      self.assertLen(tracker.result.findings, 1)

  @parameterized.parameters(
      (None, False), (("cpu",), False), (("cuda", "tpu"), False),
      (("tpu",), True), (("rocm",), True))
  def test_other_platforms_are_left_alone(self, platforms, expected):
    gpu = poses.Pose.of(GPU, poses.Purpose.SIMULATE)
    self.assertEqual(
        interception._is_for_another_device(platforms, gpu), expected)

  @parameterized.parameters(
      ("No FFI handler registered for mine on Host", "the FFI target mine"),
      ("custom_partitioner: Skipped: no cuDNN", "^no cuDNN$"), ("a bug", None))
  def test_only_the_want_of_a_gpu_is_a_gap(self, message, reason):
    tracker = self.start()
    step = mock.Mock(side_effect=jax.errors.JaxRuntimeError(message))
    expected = unittest.SkipTest if reason else jax.errors.JaxRuntimeError
    with self.assertRaises(Exception) as caught:
      interception._go_on(poses.current(), step)
    self.assertIsInstance(caught.exception, expected)
    self.assertRegex(str(caught.exception), reason or message)
    self.assertLen(tracker.result.gaps, bool(reason))

  def test_dump_and_profiler_need_a_gpu(self):
    tracker = self.start(check_only=False)
    with contextlib.suppress(unittest.SkipTest):
      interception._start_profiler(self.fail)
    with (mock.patch.dict("os.environ", MOSAIC_GPU_DUMP_PTX="1"),
          contextlib.suppress(unittest.SkipTest)):
      WAYS["jit"](*programs.staged(2))
    self.assertEqual([gap.kind for gap in tracker.result.gaps],
                     [results.GapKind.NEEDS_A_GPU] * 2)

  def test_overflow_as_a_kernel_is_built(self):
    tracker = self.start()
    fn, args = programs.mosaic_low_level(256)
    self.assertRaises(ValueError, fn, *args)
    [finding] = tracker.refusals.values()
    self.assertEqual((finding.kernel, finding.bytes, finding.is_overflow),
                     ("low_level_kernel", 131072, True))
    self.assertIn("programs.py:", finding.source)

  def test_read_is_heard(self):
    tracker = self.start()
    float(WAYS["jit"](*programs.staged(2))[0, 0])
    self.assertEqual(
        tracker.result.gaps[0].kind, results.GapKind.READ_UNDER_TEST)

  @parameterized.parameters(("H100", True), (support.SMALL, False))
  def test_mesh_may_name_another_device(self, name, expected):
    gpu, other = (poses.Pose.of(each, poses.Purpose.SIMULATE)
                  for each in (GPU, jsu.get_device(name)))
    with jax.sharding.use_abstract_mesh(disguise.abstract_mesh(other)):
      self.assertEqual(interception._is_for_another_device(None, gpu), expected)

  @parameterized.parameters(
      (1, True, None, 0), (2, False, None, 0), (2, True, None, 1),
      (2, True, NotImplementedError, 2))
  def test_xla_is_asked_for_shardings_once(self, count, may_leave, error, asks):
    dispatch = mock.Mock(
        jaxpr=jax.make_jaxpr(lambda: 1.0)(), shardings_asked=["asked"],
        shardings_given=list, may_leave_the_default_device=lambda: may_leave,
        output_shardings=mock.Mock(return_value=["xla's"], side_effect=error))
    with mock.patch.object(jax, "device_count", return_value=count):
      found = [interception._output_shardings(dispatch) for _ in range(2)]
    self.assertEqual(dispatch.output_shardings.call_count, asks)
    self.assertEqual(found, [["xla's" if asks == 1 else "asked"]] * 2)

  def test_lowering_for_another_platform_is_not_checked(self):
    tracker = self.start()
    jax.jit(jnp.sin).trace(1.0).lower(lowering_platforms=("tpu",))
    with mock.patch.object(checking, "check", side_effect=self.fail):
      jax.jit(jnp.cos).trace(1.0).lower(lowering_platforms=("rocm",))
    self.assertFalse(tracker.met_placeholder)

  def test_code_for_an_abstract_gpu_is_compiled_for_the_simulated_one(self):
    self.require_triton()
    if jax.__version_info__ < (0, 11):
      self.skipTest("this JAX does not lower for an abstract device")
    self.start()
    x, other = jnp.ones((32, 32)), ("NVIDIA A100", 1, "cuda")
    mesh = jax.sharding.AbstractMesh(
        (1,), ("x",), (jax.sharding.AxisType.Explicit,),
        abstract_device=jax.sharding.AbstractDevice(*other))
    with jax.sharding.use_abstract_mesh(mesh):
      lowered = jax.jit(programs.transpose).lower(
          programs.Array(x.shape, x.dtype))
    compiled = lowered.compile(device_assignment=tuple(jax.devices()[:1]))
    self.assertTrue(arrays.is_placeholder(compiled(x)))
    [found] = runs.current().tracker.result.findings
    self.assertEqual(found.device, GPU.kind)


if __name__ == "__main__":
  absltest.main()
