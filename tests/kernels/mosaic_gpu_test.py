"""Tests of Mosaic GPU's figures, names and buffers. None needs a plugin."""

import functools
import importlib.util
import inspect
import pathlib
from unittest import mock
import warnings

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
import jax.numpy as jnp
import programs
import support

import jax_smem_util as jsu
from jax_smem_util._src.display import buffers
from jax_smem_util._src.kernels import bodies
from jax_smem_util._src.kernels.kinds import pallas
from jax_smem_util._src.results import results
from jax_smem_util._src.toolchain import assembler
from jax_smem_util._src.toolchain import xla

ROW = programs.Array((128,), jnp.float32)
ROWS = programs.Array((2, 128), jnp.float32)


def only_kernel(fn, *args):
  [kernel] = jsu.measure(fn, *args, device="H100").kernels
  return kernel


def rows(count, dtype=jnp.float32):
  return plgpu.SMEM((count, 128), dtype)


def negate_kernel(x_ref, out_ref, tile, sign=-1):
  out_ref[...] = sign * x_ref[...]


def kernel(x_ref, out_ref, tile):
  out_ref[...] = x_ref[...]


def launch(body):
  return programs.mosaic_call(body, ROW, [rows(2)])


def copy_rows(x):
  return launch(kernel)(x)


def make_doubler():
  def entry(x_ref, out_ref, tile):
    out_ref[...] = 2 * x_ref[...]

  return launch(entry)


def negate_kernel_alone(x_ref, out_ref):
  out_ref[...] = -x_ref[...]


def behind_a_wrapper(body):
  def wrapped_body(*refs, **scratch):
    body(*refs, **scratch)

  return launch(wrapped_body)


def own_launcher(body):
  def decorator():
    def wrapper(x_ref, *refs):
      jax.lax.fori_loop(0, 2, lambda *_: body(x_ref, *refs), None)
      refs[0][...] += 1

    return launch(wrapper)

  return decorator()


def scale_rows(x):
  def kernel(in_ref, out_ref, tile):
    out_ref[...] = 3 * in_ref[...]

  return own_launcher(kernel)(x)


class NamesTest(parameterized.TestCase):

  @parameterized.product(
      [dict(fn=lambda: launch(negate_kernel), name="negate_kernel",
            line="def negate_kernel"),
       dict(fn=lambda: launch(functools.partial(negate_kernel, sign=1)),
            name="negate_kernel", line="def negate_kernel"),
       dict(fn=lambda: behind_a_wrapper(negate_kernel), name="negate_kernel",
            line="def negate_kernel"),
       dict(fn=lambda: programs.launcher(negate_kernel, ROW),
            name="negate_kernel", line="def negate_kernel"),
       dict(fn=lambda: lambda x: programs.batching_launcher(
           negate_kernel_alone, ROW)[1](x),
            name="negate_kernel_alone", line="def negate_kernel_alone"),
       dict(fn=lambda: scale_rows, name="scale_rows", line="kernel(in_ref"),
       dict(fn=make_doubler, name="make_doubler", line="def entry"),
       dict(fn=lambda: copy_rows, name="copy_rows", line="def kernel")],
      vmaps=[0, 1])
  def test_kernel_has_its_users_name_and_line(self, fn, name, line, vmaps):
    found = only_kernel(*((jax.vmap(fn()), ROWS) if vmaps else (fn(), ROW)))
    self.assertEqual(found.name, name)
    path, number = found.source.rsplit(":", 1)
    self.assertIn(
        line, pathlib.Path(path).read_text().split("\n")[int(number) - 1])

  def test_block_with_transforms(self):
    if not (0, 10) <= jax.__version_info__ < (0, 11, 1):
      self.skipTest("this JAX itself cannot lower such a call")

    def add_one(x_ref, out_ref):
      out_ref[...] = plgpu.layout_cast(x_ref[...], plgpu.Layout.WGMMA) + 1

    x = programs.Array((256, 128), jnp.float32)
    spec = plgpu.BlockSpec((64, 128), lambda i: (i, 0), transforms=(
        plgpu.TilingTransform((8, 32)), plgpu.SwizzleTransform(128)))
    fn = pl.pallas_call(
        add_one, x, grid=(4,), in_specs=[spec], out_specs=spec,
        compiler_params=plgpu.CompilerParams(
            lowering_semantics=plgpu.LoweringSemantics.Lane))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
      self.assertEqual(only_kernel(fn, x).bytes, 65544)

  @parameterized.parameters(
      (bodies, "find"), (pallas.buffers, "of_kernel"),
      (pallas.PallasCall, "details"))
  def test_kernel_that_cannot_be_described_is_sized(self, owner, name):
    size = only_kernel(launch(negate_kernel), ROW).bytes
    with mock.patch.object(owner, name, side_effect=AssertionError):
      self.assertEqual(only_kernel(launch(negate_kernel), ROW).bytes, size)

  def test_jaxs_own_kernels(self):
    from jax.experimental.pallas.ops.gpu import attention_mgpu
    from jax.experimental.pallas.ops.gpu import hopper_matmul_mgpu as hopper

    x = programs.Array((1024, 1024), jnp.float16)
    added = [None] * ("c" in inspect.signature(hopper.matmul).parameters)
    matmul = only_kernel(
        hopper.matmul, x, x, *added, hopper.TuningConfig(128, 128, 64, 2))
    self.assertEqual(matmul.name, "matmul")
    self.assertIn(("a_smem", 32768, 2), [
        (each.name, each.bytes, each.stages) for each in matmul.buffers])
    q = programs.Array((1, 256, 1, 64), jnp.float16)
    attention = only_kernel(attention_mgpu.attention, q, q, q,
                            attention_mgpu.TuningConfig(64, 64, 2))
    self.assertEqual(attention.name, "_attention_forward")

  def test_amd_is_told_apart_before_anything_is_lowered(self):
    with self.assertRaisesRegex(jsu.KernelError, "only for NVIDIA"):
      jsu.measure(launch(negate_kernel), ROW, device="MI300X")


class LaunchTest(parameterized.TestCase):

  def test_refusal_names_the_option_and_nothing_is_assembled(self):
    fn, args = programs.staged(1, num_threads=9, thread_name="t")
    with (mock.patch.object(xla.Compiler, "compile", side_effect=LookupError),
          self.assertRaisesRegex(jsu.KernelError, "num_threads=9 makes 1152")):
      only_kernel(fn, *args)

  def test_function_sees_the_gpu_in_the_abstract_mesh(self):
    seen = []
    jsu.measure(lambda: seen.append(jax.sharding.get_abstract_mesh()),
                device="L4")
    self.assertEqual(seen[0].abstract_device.device_kind, "NVIDIA L4")


class MulticastTest(parameterized.TestCase):

  @absltest.skipIf(jax.__version_info__ < (0, 10), "it needs NVSHMEM")
  def test_only_with_nvswitch(self):
    def broadcast_kernel(x_ref, out_ref):
      layout = plgpu.Layout.WG_STRIDED((512,), vec_size=4)
      plgpu.multimem_store(plgpu.layout_cast(x_ref[...], layout), out_ref, "x")

    x = programs.Array((512,), jnp.float32)
    whole = jax.sharding.PartitionSpec()
    mesh = jax.sharding.AbstractMesh((2,), ("x",))
    fn = jax.shard_map(programs.mosaic_call(broadcast_kernel, x), mesh=mesh,
                       in_specs=whole, out_specs=whole, check_vma=False)
    with jax.sharding.use_abstract_mesh(mesh):
      self.assertLen(jsu.measure(fn, x, device="H100").kernels, 1)
      with self.assertRaisesRegex(jsu.KernelError, "multimem.*NVSwitch"):
        jsu.measure(fn, x, device="RTX 5090")


class BuffersTest(parameterized.TestCase):

  def test_pipeline(self):
    found = only_kernel(programs.pipelined, programs.Array((512, 128), "f4"), 3)
    self.assertEqual(buffers.lines(found.buffers, found.bytes), [
        "49152 B  x_smem: float32[3,32,128], 3 stages of a pipeline",
        "49152 B  out_smem: float32[3,32,128], 3 stages of a pipeline",
        "   24 B  left over, such as barriers, padding and scratch space"])

  @parameterized.parameters(False, True)
  def test_nested_scopes_add_up_and_others_share(self, is_batched):
    def scoped_kernel(x_ref, out_ref, outer, barrier):
      pl.run_scoped(lambda first: None, rows(8))

      @pl.when(x_ref[0] > 0)
      def _():
        pl.run_scoped(lambda second, nibbles: None, rows(6), rows(64, jnp.int4))

      out_ref[...] = x_ref[...]

    fn = programs.mosaic_call(scoped_kernel, ROW, [rows(2), plgpu.Barrier()])
    found = only_kernel(*((jax.vmap(fn), ROWS) if is_batched else (fn, ROW)))
    self.assertEqual(found.buffers, (
        results.Buffer("outer", "float32[2,128]", 1024),
        results.Buffer("second", "float32[6,128]", 3072),
        results.Buffer("nibbles", "int4[64,128]", 4096)))
    self.assertEqual(found.bytes, 8192 + 8)

  def test_union_counts_its_largest_member(self):
    home = pl if hasattr(pl, "RefUnion") else plgpu
    union = home.RefUnion([rows(2), rows(4)], rows(8, jnp.float16))
    found = only_kernel(programs.mosaic_call(negate_kernel, ROW, [union]), ROW)
    self.assertEqual(
        (found.bytes, results.total_bytes(found.buffers)), (3072, 3072))

  @absltest.skipIf(jax.__version_info__ < (0, 10), "it keeps only tiled shapes")
  def test_shape_is_as_it_was_written(self):
    fn, args = programs.mosaic_wgmma(128)
    self.assertEqual([each.type for each in only_kernel(fn, *args).buffers],
                     ["float16[64,128]", "float16[128,64]"])


class NoPluginTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.hidden = {"PYTHONPATH": self.hide_compilers()}
    self.flags = (f"--smem-device={support.SMALL}", "--smem-check-only")

  @absltest.skipIf(jax.__version_info__ < (0, 10), "it asks for no version")
  def test_float8_cast_does_not_depend_on_paths_ptxas(self):
    script = self.write("script.py", """
        import jax.numpy as jnp, jax_smem_util as jsu, programs
        def cast_kernel(x_ref, out_ref):
          out_ref[...] = x_ref[...].astype(jnp.bfloat16)
        x = programs.Array((128, 128), jnp.float8_e4m3fn)
        fn = programs.mosaic_call(cast_kernel, x.update(dtype=jnp.bfloat16))
        print(jsu.measure(fn, x, device="B200").fits)
        """)
    old = self.write("bin/ptxas", "#!/bin/sh\necho V12.0.1")
    old.chmod(0o755)
    has_pips_ptxas = importlib.util.find_spec("nvidia") and (
        assembler.find().ptx_version >= 92)
    for variables in [self.hidden, {}] if has_pips_ptxas else [self.hidden]:
      out = self.python(script, PATH=str(old.parent), **variables,
                        JAX_SMEM_CACHE_DIR=str(self.folder / "cache")).stdout
      self.assertEqual(out, "True\n")

  def test_figure_is_exact_and_instructions_are_unchecked(self):
    self.write("a_test.py", """
        import programs
        def test(): programs.pipelined(programs.np.ones((512, 128), "f4"))
        """)
    out = self.pytest(*self.flags, **self.hidden).stdout
    self.assertIn("65552 of 101376 B", out)
    self.assertIn("Instructions were not checked: XLA's cuda compiler", out)
    self.pytest(*self.flags, "--smem-strict", status=1, **self.hidden)

  def test_check_says_where_the_bytes_go(self):
    self.write("a_test.py", """
        import programs
        def test(): programs.pipelined(programs.np.ones((512, 128), "f4"), 4)
        """)
    out = self.python("-m", "jax_smem_util", "check", "--device", support.SMALL,
                      status=1, **self.hidden).stdout
    self.assertRegex(out, "131104 B of pipelined_kernel .*\n +65536 B  x_smem")


if __name__ == "__main__":
  absltest.main()
