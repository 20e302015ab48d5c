"""Tests of how a launch is put into words."""

import types
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized

import jax_smem_util as jsu
from jax_smem_util._src.kernels import backends
from jax_smem_util._src.kernels import findings
from jax_smem_util._src.kernels import launches
from jax_smem_util._src.kernels.backends import base

CALL = types.SimpleNamespace(
    name="call", source="", operands="f16[8]", buffers=(), is_kernel=True,
    details=lambda: ["blocks [8]"])


def find(*choices, call=CALL, **options):
  return findings.of_kernel(call, choices, jsu.get_device("L4"), **options)


def launch(size, **fields):
  return launches.Launch("lowered", size, **fields)


class FindingsTest(parameterized.TestCase):

  def test_autotuned_kernel(self):
    it = find(launch(1, configuration="a", options={"num_warps": 4}),
              launch(2**20, configuration="b"))
    self.assertEqual(
        (it.kernel, it.bytes, it.details, it.configurations, it.lost, it.cause),
        ("call", 1, "blocks [8], num_warps=4", 2, ("b",), ""))

  def test_kernel_behind_another_primitive_has_its_own_name(self):
    call = types.SimpleNamespace(**vars(CALL) | {"is_kernel": False})
    self.assertEqual(find(launch(1), call=call).kernel, "lowered")

  @parameterized.parameters(
      (launch(2**20), "^NVIDIA L4 cannot run the kernel call: it needs"),
      (launch(2**20, overflow_words="own"), ": own$"),
      (launch(1, complaint="no", overflow_words="own", configuration="a"),
       ": in the configuration a, no$"))
  def test_reason(self, its_launch, reason):
    self.assertRegex(find(its_launch).reason, reason)

  @parameterized.parameters(
      (8, True, 9, (8, True)), (8, True, 8, (8, False)),
      (None, True, 9, (101376, False)), (8, True, None, (8, False)),
      (8, False, 9, (101376, False)), (2**20, True, 2**19, (101376, True)))
  def test_cap(self, cap, capped, size, expected):
    backend = mock.Mock(cap=lambda: cap)
    with mock.patch.dict(backends.BACKENDS, it=backend):
      it = find(launch(size, target="it"), capped=capped)
    self.assertEqual((it.limit, it.is_overflow), expected)

  @parameterized.parameters(
      ("RX 7900", "__gpu$xla.gpu.triton", False),
      ("MI250", "__gpu$xla.gpu.triton", True),
      ("RX 7900", "triton_kernel_call", True))
  def test_pallas_on_a_radeon_is_not_exact(self, gpu, target, is_exact):
    it = findings.of_kernel(
        CALL, [launch(1, target=target)], jsu.get_device(gpu))
    self.assertEqual((it.is_exact, not it.doubts), (is_exact, is_exact))

  @parameterized.parameters(
      ("", "Function properties for k\n  0 bytes, 8 bytes spill stores", 8, ""),
      ("", "", None, "gave no report"),
      ("libdevice not found", "", None, "libdevice"))
  def test_spills_are_unknown_with_no_report(self, error, log, spilled, why):
    it = find(base.assembled(launch(1), error, log))
    self.assertEqual((it.spilled_bytes, it.cause), (spilled, ""))
    self.assertRegex(it.unassembled, why or "^$")


if __name__ == "__main__":
  absltest.main()
