"""Tests of device names, real devices' attributes and simulate_device."""

import concurrent.futures
import os
import re
import threading
import types
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax

import jax_smem_util as jsu
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import gpus


def fake_gpu(kind, **attributes):
  return types.SimpleNamespace(device_kind=kind, platform="gpu", **attributes)


class NameTest(parameterized.TestCase):

  @parameterized.parameters(
      ("Tesla V100-SXM2-16GB", "sm_70", 98304),
      ("t4", "sm_75", 65536),
      ("Quadro RTX 6000", "sm_75", 65536),
      ("NVIDIA GeForce GTX 1660 SUPER", "sm_75", 65536),
      ("NVIDIA A100-SXM4-80GB", "sm_80", 166912),
      ("NVIDIA A100 80GB PCIe MIG 1g.10gb", "sm_80", 166912),
      ("a10080gb", "sm_80", 166912),
      ("A10", "sm_86", 101376),
      ("NVIDIA A10-24Q", "sm_86", 101376),
      ("RTX A1000 Laptop GPU", "sm_86", 101376),
      ("a6000", "sm_86", 101376),
      ("rtx3080ti", "sm_86", 101376),
      (" l4 ", "sm_89", 101376),
      ("RTX 6000 Ada", "sm_89", 101376),
      ("NVIDIA RTX 4000 SFF Ada Generation", "sm_89", 101376),
      ("4090", "sm_89", 101376),
      ("H 100", "sm_90", 232448),
      ("NVIDIA GH200 480GB", "sm_90", 232448),
      ("GB200", "sm_100", 232448),
      ("B300", "sm_103", 232448),
      ("Jetson AGX Thor", "sm_110", 232448),
      ("rtx_pro_6000", "sm_120", 101376),
      ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "sm_120", 101376),
      ("GB10", "sm_121", 101376),
      ("mi-100", "gfx908", 65536),
      ("AMD Instinct MI250X/MI250", "gfx90a", 65536),
      ("AMD Instinct MI300X VF", "gfx942", 65536),
      ("MI355X", "gfx950", 163840),
      ("Radeon RX 7900XTX", "gfx1100", 65536),
      ("AMD Radeon(TM) AI PRO R9700", "gfx1201", 65536),
      ("RTX 6000 PRO", "sm_120", 101376),
      ("DGX-H100", "sm_90", 232448),
      ("MI200", "gfx90a", 65536),
      ("NVIDIA L20X", "sm_90", 232448),
      ("L20", "sm_89", 101376),
      ("Orin (nvgpu)", "sm_87", 166912),
      ("MI350P", "gfx950", 163840),
      ("AMD Radeon RX 6750 GRE 10GB", "gfx1032", 65536),
      ("AMD Radeon RX 6750 GRE 12GB", "gfx1031", 65536),
      ("RX 6750", "gfx1031", 65536),
      ("NVIDIA VR200", "sm_107", 232448),
      ("NVIDIA VR NVL72", "sm_107", 232448),
      ("MI450", "gfx1250", 327680),
      ("gfx1036", "gfx1036", 65536),
      ("nvidia-h100-mega-80gb", "sm_90", 232448),
      ("NVIDIA GH200 144G HBM3e", "sm_90", 232448),
      ("NVIDIA A100-PG509-200", "sm_80", 166912),
      ("NVIDIA L4 (sm_89)", "sm_89", 101376),
      ("GeForce RTX 2070 with Max-Q Design", "sm_75", 65536),
      ("NVIDIA B300 SXM6 AC", "sm_103", 232448),
      ("Rubin", "sm_107", 232448),
      ("GTX 3090", "sm_86", 101376),
      ("Radeon PRO W6600", "gfx1032", 65536),
      ("H100L-94C", "sm_90", 232448),
      ("NVIDIA H100XM-80C", "sm_90", 232448),
      ("H100L-2-24C", "sm_90", 232448),
      ("8.9", "sm_89", 101376),
      ("12.0", "sm_120", 101376),
      ("SM 90a", "sm_90", 232448),
      ("gfx90a:sramecc+:xnack-", "gfx90a", 65536),
  )
  def test_name(self, name, arch, limit):
    device = jsu.get_device(name)
    platform = "rocm" if "gfx" in arch else "cuda"
    self.assertEqual((device.platform, device.arch, device.smem_limit),
                     (platform, arch, limit))

  def test_each_architectures_limit(self):
    # From NVIDIA's programming guide and AMD's table of specifications.
    kibs = {64: "sm_75 gfx90. gfx942 gfx1[01].. gfx120.", 96: "sm_7[02]",
            99: "sm_8[689] sm_12.", 160: "gfx950", 163: "sm_8[07]",
            227: "sm_90 sm_1[01].", 320: "gfx125."}
    for arch in gpus.SPECS:
      [kib] = [kib for kib, patterns in kibs.items()
               if re.fullmatch(patterns.replace(" ", "|"), arch)]
      self.assertEqual(jsu.get_device(arch).smem_limit, 1024 * kib, arch)

  @parameterized.parameters(
      ("H100L-94C", False), ("H100L-2-24C", True), ("RTX 3050", False),
      ("A100 MIG 2g.20gb", False), ("RTX A500", False), ("RTX 4050 Ti", True),
      ("RTX 3050 4GB Laptop GPU", True), ("RTX 3050 Laptop GPU", True))
  def test_cores_that_are_in_doubt_are_a_guess(self, name, is_guess):
    self.assertEqual(jsu.get_device(name).core_count_is_guess, is_guess)

  def test_no_product_is_taken_for_another(self):
    for kind in (product.kind for product in gpus.PRODUCTS):
      for name in (kind, kind.upper(), kind.lower().replace(" ", "")):
        self.assertEqual(jsu.get_device(name).kind, kind)

  @parameterized.parameters(
      ("H100", 132), ("NVIDIA H100 PCIe", 114), ("L4", 58), ("L40S", 142),
      ("sm_89", 58), ("RTX PRO 6000", 188), ("MI250", 104), ("B100", 148),
      ("RTX 5090 Laptop GPU", 82), ("RTX 4070 Ti SUPER", 66),
      ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", 16), ("RX 7900 XTX", 48),
      ("A100 MIG 2g.20gb", 28), ("A100 MIG 2g.10gb", 28))
  def test_cores(self, name, cores):
    self.assertEqual(jsu.get_device(name).core_count, cores)

  @parameterized.parameters(
      ("NVIDIA RTX 6000D", "sm_120"), ("NVIDIA T400E", "sm_75"),
      ("NVIDIA RTX 5000 Ada Generation Embedded GPU", "sm_89"),
      ("NVIDIA GeForce RTX 3050 A Laptop GPU", "sm_89"),
      ("NVIDIA GeForce RTX 3050 OEM", "sm_86"), ("NVIDIA PG506-232", "sm_80"),
      ("NVIDIA GeForce RTX 5090 D v2", "sm_120"),
      ("AMD Radeon RX 7600M XT", "gfx1102"), ("AMD Radeon RX 7900M", "gfx1100"),
      ("AMD Radeon RX 6800M", "gfx1031"), ("AMD Radeon RX 6800S", "gfx1032"))
  def test_variant_keeps_its_name_and_has_guessed_cores(self, name, arch):
    device = jsu.get_device(name)
    self.assertEqual(
        (device.kind, device.driver_kind, device.arch,
         device.core_count_is_guess), (name, name, arch, True))

  def test_short_name_has_its_drivers(self):
    self.assertEqual(jsu.get_device("B300").driver_kind, "NVIDIA B300 SXM6 AC")
    self.assertEqual(jsu.get_device("GH200").driver_kind, "NVIDIA GH200 480GB")

  @parameterized.parameters(
      ("NVIDIA H100", "NVIDIA H100 80GB HBM3"),
      ("NVIDIA H100 94GB", "NVIDIA H100 94GB"),
      ("NVIDIA H100 80GB", "NVIDIA H100 80GB HBM3"),
      ("NVIDIA H100 80GB HBM3 SXM5", "NVIDIA H100 80GB HBM3"),
      ("NVIDIA A100 MIG 1g.5gb", "NVIDIA A100 MIG 1g.5gb"))
  def test_name_is_the_drivers_if_it_says_more(self, name, driver_kind):
    self.assertEqual(jsu.get_device(name).driver_kind, driver_kind)

  def test_borrowed_cores_are_a_guess(self):
    self.assertTrue(jsu.get_device("RTX 4090 Ti").core_count_is_guess)
    self.assertFalse(jsu.get_device("RTX 4090").core_count_is_guess)

  def test_old_gpu_is_named_as_that(self):
    with self.assertRaisesRegex(ValueError, "1080 Ti is too old"):
      jsu.get_device("NVIDIA GeForce GTX 1080 Ti")

  def test_each_architecture_has_a_product_to_stand_for_it(self):
    self.assertEqual([gpus.stand_in(arch).arch for arch in gpus.SPECS],
                     list(gpus.SPECS))
    self.assertContainsSubset({it.arch for it in gpus.PRODUCTS}, gpus.SPECS)

  def test_jetson_t5000_is_a_thor(self):
    gpu = jsu.get_device("Jetson T5000")
    self.assertEqual((gpu.arch, gpu.driver_kind), ("sm_110", "NVIDIA Thor"))

  def test_a_drivers_full_name_is_kept(self):
    kind = "NVIDIA H100 80GB HBM3"
    self.assertEqual(jsu.get_device(kind).kind, kind)

  @parameterized.parameters(
      "", "A10O", "H1000", "L400", "RTX 6000", "sm_99", "gfx9999", "AMD A10",
      "AMD Radeon(TM) Graphics", "H100,L4", "H100 or L4", "L4/MI250",
      "H100 4090", "H100 sm_89", "sm_90,sm_89", "gfx90a:gfx942", "t4g.micro",
      "a2-highgpu-1g", "RTX A6000 Ada", "thor-node")
  def test_unknown_name_is_not_guessed(self, name):
    with self.assertRaisesRegex(ValueError, "Unknown device"):
      jsu.get_device(name)

  def test_unknown_name_lists_near_ones(self):
    with self.assertRaisesRegex(ValueError, "Near names: .*MI250"):
      jsu.get_device("MI205")
    with self.assertRaisesRegex(ValueError, "Near names: NVIDIA L4"):
      jsu.get_device("?")

  def test_other_types_are_rejected(self):
    with self.assertRaisesRegex(TypeError, "such as 'L4'"):
      jsu.get_device(8.9)
    with self.assertRaisesRegex(ValueError, "smem_limit must be"):
      jsu.Device("mine", "cuda", "sm_89", 0)


class RealDeviceTest(absltest.TestCase):

  def test_attributes_beat_the_name_and_the_table(self):
    gpu = fake_gpu("NVIDIA L4", compute_capability="9.0",
                   shared_memory_per_block_optin=1000)
    self.assertEqual(
        jsu.get_device(gpu), jsu.Device("NVIDIA L4", "cuda", "sm_90", 1000))

  def test_table_is_the_fallback(self):
    gpu = fake_gpu("AMD Radeon(TM) Graphics", compute_capability="gfx950",
                   shared_memory_per_block_optin=0)
    self.assertEqual(jsu.get_device(gpu).smem_limit, 163840)
    self.assertEqual(jsu.get_device(fake_gpu("NVIDIA L4")).arch, "sm_89")
    self.assertEqual(jsu.get_device(fake_gpu("gfx942")).arch, "gfx942")

  def test_vendor_and_cores(self):
    for gpu, platform in (
        (fake_gpu("Z1", compute_capability="gfx942", core_count=7), "rocm"),
        (fake_gpu("AMD Z1", core_count=7), "rocm"),
        (fake_gpu("NVIDIA Z1", core_count=7), "cuda")):
      device = jsu.get_device(gpu)
      self.assertEqual((device.platform, device.core_count), (platform, 7))

  def test_new_gpu_has_its_own_limit_or_none(self):
    new = fake_gpu("NVIDIA Z1", compute_capability="15.0")
    self.assertIsNone(jsu.get_device(new).smem_limit)
    self.assertRaisesRegex(
        ValueError, "no known", jsu.get_device(new).known_limit)
    new.shared_memory_per_block_optin = 300000
    self.assertEqual(jsu.get_device(new).smem_limit, 300000)

  def test_cpu(self):
    self.assertEqual(jsu.get_device(jax.devices("cpu")[0]),
                     jsu.Device("cpu", "cpu", None, None))

  @mock.patch.dict(os.environ, JAX_SMEM_DEVICE="")
  def test_jaxs_default_device_counts(self):
    with mock.patch.object(jax, "devices", lambda: [fake_gpu("NVIDIA L4")]):
      self.assertEqual(jsu.get_device().kind, "NVIDIA L4")
    cpu = jax.devices("cpu")[0]
    with jax.default_device(cpu), mock.patch.object(jax, "devices", None):
      self.assertEqual(jsu.get_device().kind, "cpu")


class SimulationTest(parameterized.TestCase):

  def test_nests_and_unwinds(self):
    before = jsu.get_device()
    with jsu.simulate_device("L4") as outer:
      with self.assertRaises(KeyError), jsu.simulate_device("MI250"):
        self.assertEqual(jsu.get_device().arch, "gfx90a")
        raise KeyError
      self.assertEqual(jsu.get_device(), outer)
    self.assertEqual(jsu.get_device(), before)

  @jsu.simulate_device("MI100")
  def test_is_for_this_thread_only(self):
    self.assertEqual(jsu.get_device().arch, "gfx908")
    with concurrent.futures.ThreadPoolExecutor() as pool:
      self.assertNotEqual(pool.submit(jsu.get_device).result().arch, "gfx908")

  def test_variable(self):
    with mock.patch.dict(os.environ, JAX_SMEM_DEVICE="mi250"):
      self.assertEqual(jsu.get_device().kind, "AMD Instinct MI250")
      with jsu.simulate_device("L4"):
        self.assertEqual(jsu.get_device().kind, "NVIDIA L4")
    with mock.patch.dict(os.environ, JAX_SMEM_DEVICE="nope"):
      with self.assertRaisesRegex(ValueError, "JAX_SMEM_DEVICE: Unknown"):
        jsu.get_device()

  def test_unknown_name_fails_when_applied(self):
    with self.assertRaisesRegex(ValueError, "Unknown device"):
      jsu.simulate_device("nope")

  def test_threads_device_comes_before_the_processes(self):
    l4, h100, heard = jsu.get_device("L4"), jsu.get_device("H100"), []
    listen = lambda: heard.append(jsu.get_device())
    with devices.assume(l4):
      pass
    with devices.assume(h100, all_threads=True):
      listen()
      with devices.assume(l4):
        listen()
        thread = threading.Thread(target=listen)
        thread.start()
        thread.join()
    self.assertEqual(heard, [h100, l4, h100])

  @parameterized.parameters(
      ("H100", 90, True), ("H100 PCIe", 90, False), ("L4", 89, False),
      ("MI250", 0, False), ("cpu", 0, False))
  def test_facts(self, name, capability, has_multicast):
    it = jsu.get_device(name)
    self.assertEqual(
        (gpus.capability(it.arch), gpus.has_multicast(it.kind, it.arch),
         gpus.is_radeon(it.arch)), (capability, has_multicast, False))

  def test_grid_is_within_32_bits(self):
    for spec in gpus.SPECS.values():
      self.assertEqual(spec.grid[0], 0x7FFFFFFF)
      self.assertIn(spec.grid_threads, (None, 0xFFFFFFFF))


if __name__ == "__main__":
  absltest.main()
