"""Tests of what a posing GPU's driver answers."""

import logging
import sys
import types
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax

import jax_smem_util as jsu
from jax_smem_util._src.jax_bridge import drivers


class DriversTest(parameterized.TestCase):

  @parameterized.product(
      [dict(text="Jax plugin configuration error: xla_cuda13", needs="nvidia"),
       dict(text="Jax plugin configuration error: xla_rocm7", needs="amd"),
       dict(text="Jax plugin configuration error: other", needs=None),
       dict(text="xla_cuda13 is fine", needs=None)],
      has=["nvidia", "amd"])
  def test_plugins_failure_is_news_only_beside_its_gpu(self, text, needs, has):
    with mock.patch.multiple(drivers, has_nvidia_gpu=lambda: has == "nvidia",
                             has_amd_gpu=lambda: has == "amd"):
      self.assertEqual(drivers.is_worth_logging(
          logging.makeLogRecord({"msg": text})),
                       needs in (has, None))

  @parameterized.parameters(("L4", "NVIDIA", "cuda"), ("MI250", "Adv", "rocm"))
  def test_device(self, name, vendor, platform):
    with jsu.simulate_device(name):
      device = jax.devices()[0]
      self.assertStartsWith(device.device_vendor, vendor)
      self.assertIn(platform, device.client.platform_version)
      self.assertGreater(device.memory_stats()["bytes_limit"], 2**28)

  def test_stand_in_for_the_plugin(self):
    module = types.ModuleType("users")
    module.cuda_versions = None
    with (mock.patch.dict(sys.modules, users=module),
          mock.patch.object(drivers.lib, "cuda_versions", None),
          jsu.simulate_device("H100 PCIe")):
      self.assertEqual(module.cuda_versions.cuda_driver_get_version(), 13000)
      self.assertFalse(module.cuda_versions.cuda_supports_multicast(0))
      self.assertFalse(hasattr(sys, "cuda_versions"))
    self.assertIsNone(module.cuda_versions)

  @parameterized.parameters(
      ("jax_plugins.cuda", None, "real"), ("mine", None, "posed"),
      ("jax_plugins.cuda", "started", "posed"))
  def test_starting_plugin_hears_the_truth(self, module, backend, answer):
    code = "answer(lambda gpu: 'posed', lambda: 'real')"
    with (jsu.simulate_device("L4"),
          mock.patch.object(drivers.xla_bridge, "_default_backend", backend)):
      self.assertEqual(
          eval(code, {"__name__": module, "answer": drivers._answer}), answer)

  def test_plugins_libraries_are_those_that_it_was_built_for(self):
    plugin = types.SimpleNamespace(
        cudnn_build_version=lambda: 7, cudnn_get_version=self.fail)
    with (mock.patch.object(drivers.lib, "cuda_versions", plugin),
          mock.patch.object(drivers, "has_nvidia_gpu", bool),
          jsu.simulate_device("L4")):
      self.assertEqual(plugin.cudnn_get_version(), 7)


if __name__ == "__main__":
  absltest.main()
