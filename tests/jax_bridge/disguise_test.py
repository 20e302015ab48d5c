"""Tests of each way of asking JAX about its device."""

import concurrent.futures
import dataclasses

from absl.testing import absltest
from absl.testing import parameterized
import jax
from jax import default_backend
from jax._src import test_util as jtu
from jax._src.lib import cuda_versions
from jax.extend import backend
from jax.lax import platform_dependent
import jax.numpy as jnp
import numpy as np
import support

import jax_smem_util as jsu


def device():
  return jax.devices()[0]


def abstract_device():
  return jax.make_mesh((1,), ("i",)).abstract_mesh.abstract_device


def branch():
  with jax.ensure_compile_time_eval():
    return int(platform_dependent(
        cpu=lambda: 1, cuda=lambda: 2, default=lambda: 3))


# A question, and an L4's answer.
QUESTIONS = {
    "default_backend": (default_backend, "gpu"),
    "platform": (lambda: device().platform, "gpu"),
    "kind": (lambda: device().device_kind, "NVIDIA L4"),
    "capability": (lambda: device().compute_capability, "8.9"),
    "cores": (lambda: device().core_count, 58),
    "limit": (lambda: device().shared_memory_per_block_optin, 101376),
    "text": (lambda: f"{device()} {device()!r}", "cuda:0 CudaDevice(id=0)"),
    "by_name": (lambda: jax.devices("gpu")[0].core_count, 58),
    "local": (lambda: jax.local_devices(backend="cuda")[0].core_count, 58),
    "count": (lambda: jax.device_count("gpu"), 1),
    "default_device": (lambda: backend.get_default_device().core_count, 58),
    "client": (lambda: backend.get_backend("gpu").platform, "gpu"),
    "version": (lambda: device().client.platform_version[:16],
                "PJRT C API\ncuda "),
    "mesh_kind": (lambda: abstract_device().device_kind, "NVIDIA L4"),
    "mesh_cores": (lambda: abstract_device().num_cores, 58),
    "branch": (branch, 2),
    "export": (lambda: jax.export.default_export_platform(), "cuda"),
    "jtu": (lambda: jtu.is_cuda_compute_capability_equal("8.9"), True),
    "get_device": (lambda: jsu.get_device().kind, "NVIDIA L4"),
}


def answers():
  def ask(question):
    try:
      return question()
    except (AttributeError, RuntimeError, TypeError) as error:
      return type(error)

  return {name: ask(question) for name, (question, _) in QUESTIONS.items()}


class DisguiseTest(support.TestCase):

  @parameterized.named_parameters((k, *v) for k, v in QUESTIONS.items())
  def test_answer(self, question, answer):
    with jsu.simulate_device("L4"):
      self.assertEqual(question(), answer)
    heard = []
    jsu.measure(lambda: heard.append(question()), device="L4")
    self.assertEqual(heard, [answer])

  def test_other_vendors_back_end_is_still_absent(self):
    with jsu.simulate_device("L4"):
      self.assertRaises(RuntimeError, jax.devices, "rocm")

  def test_device_of_another_kind_answers_for_itself(self):
    other = jax.sharding.AbstractDevice(*["TPU"] * len(
        dataclasses.fields(jax.sharding.AbstractDevice)))
    with jsu.simulate_device("L4"):
      device()
      self.assertEqual(other.device_kind, "TPU")

  def test_amd(self):
    with jsu.simulate_device("MI250"):
      self.assertEqual((device().compute_capability, branch()),
                       ("gfx90a", 3))
      self.assertTrue(jtu.test_device_matches(["rocm"]))
      self.assertFalse(jtu.test_device_matches(["cuda", "cpu"]))

  def test_architecture_is_its_stand_in(self):
    with jsu.simulate_device("sm_120"):
      self.assertEqual((device().device_kind, device().core_count),
                       ("NVIDIA RTX PRO 6000 Blackwell", 188))

  def test_kind_is_the_drivers(self):
    for name, kind in (("H100", "NVIDIA H100 80GB HBM3"),
                       ("h100 pcie", "NVIDIA H100 PCIe"),
                       ("H100 NVL", "NVIDIA H100 NVL"),
                       ("A100-SXM4-80GB", "NVIDIA A100-SXM4-80GB")):
      with jsu.simulate_device(name):
        self.assertEqual(device().device_kind, kind)
        self.assertEqual(jsu.device_kind_matches("HBM3"), "HBM3" in kind)

  def test_answer_does_not_depend_on_who_passes_the_question_on(self):
    with jsu.simulate_device("L4"):
      self.assertEqual(jax.tree.map(str, device()), "cuda:0")

  def test_code_that_reads_guessed_cores_is_not_exact(self):
    def exact(fn):
      return jsu.measure(fn, device="RTX 4090 Ti").exact

    self.assertTrue(exact(lambda: len(device().device_kind)))
    self.assertFalse(exact(lambda: device().core_count))

  def test_other_threads_and_later_code_see_no_trace(self):
    before = answers(), dict(vars(jax.Device))
    with jsu.simulate_device("L4"):
      self.assertNotEqual(answers(), before[0])
      with concurrent.futures.ThreadPoolExecutor() as pool:
        self.assertEqual(pool.submit(answers).result(), before[0])
    self.assertEqual((answers(), dict(vars(jax.Device))), before)

  def test_jitted_function_is_traced_for_each_device(self):
    cores = jax.jit(lambda: platform_dependent(
        cuda=lambda: device().core_count, default=lambda: 0))
    for name, count in (("L4", 58), ("L40S", 142), ("H100", 132)):
      with jsu.simulate_device(name):
        self.assertEqual(cores(), count)

  def test_arrays_and_meshes_keep_working(self):
    x = np.eye(4, dtype=np.float32)
    with jsu.simulate_device("L4"):
      put = jax.device_put(x, jax.devices("gpu")[0])
      self.assertEqual(put.device.device_kind, "NVIDIA L4")
      mesh, rows = jax.make_mesh((1,), ("i",)), jax.sharding.PartitionSpec("i")
      sharded = jax.device_put(x, jax.sharding.NamedSharding(mesh, rows))
      with jax.set_mesh(mesh):
        double = jax.shard_map(lambda x: 2 * x, in_specs=rows, out_specs=rows)
        np.testing.assert_array_equal(jax.jit(double)(sharded), 2 * x)
      # JAX's own choices of a platform must stay the real ones.
      np.testing.assert_array_equal(jnp.linalg.cholesky(put), x)
      self.assertEqual(jnp.linalg.det(put), 1)

  def test_jax_that_has_changed_is_refused(self):
    result = self.script("""
        import jax, jax_smem_util as jsu
        del jax._src.xla_bridge.local_devices
        jsu.simulate_device("L4").__enter__()
        """, status=1)
    self.assertRegex(result.stderr, "cannot measure with JAX .*local_devices")

  @parameterized.parameters(
      'os.environ["JAX_PLATFORMS"] = "cuda"',
      'import jax; jax.config.update("jax_platforms", "rocm,cpu")',
      'import jax; jax.config.update("jax_platform_name", "gpu")')
  def test_suite_that_selects_the_gpu(self, selection):
    result = self.script(f"""
        import os
        {selection}
        import jax, jax_smem_util as jsu, programs
        with jsu.simulate_device("H100"):
          print(jax.numpy.ones(2).sum(), jax.devices(), jax.default_backend())
        """)
    self.assertEqual(result.stdout, "2.0 [CudaDevice(id=0)] gpu\n")

  def test_cuda_has_versions_with_or_without_its_plugin(self):
    with jsu.simulate_device("H100"):
      self.assertBetween(cuda_versions.cuda_runtime_get_version(), 12000, 14000)
      self.assertEqual(cuda_versions.cuda_compute_capability(0), 90)
      self.assertEqual(jax._src.lib.cuda_versions.cuda_device_count(), 1)


if __name__ == "__main__":
  absltest.main()
