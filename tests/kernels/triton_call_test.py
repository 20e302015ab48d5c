"""Tests of jaxlib's description of a Triton launch, with no Triton."""

from unittest import mock
import zlib

from absl.testing import absltest
from absl.testing import parameterized
from jaxlib.mlir import ir

import jax_smem_util as jsu
from jax_smem_util._src.kernels.backends import triton_call
from jax_smem_util._src.toolchain import assembler


def varint(number):
  rest, low = divmod(number, 128)
  return bytes([low | 128]) + varint(rest) if rest else bytes([low])


def message(fields):
  """Writes a protocol buffer, from pairs of a field's number and its value."""
  return b"".join(
      varint(8 * number) + varint(value) if isinstance(value, int)
      else varint(8 * number + 2) + varint(len(value)) + value
      for number, value in fields)


def call(size, capability=89, ctas=0, code=b""):
  kernel = [(1, b"k"), (2, 4), (3, size), (4, code), (6, capability),
            (10, ctas)]
  return message([(1, message(kernel)), (2, 3), (3, 1), (4, 1)])


def read(fields, device="L4", why_unusable="none"):
  payload = zlib.compress(message(fields))
  with (mock.patch.object(triton_call, "_payload", return_value=payload),
        mock.patch.object(assembler, "why_unusable", lambda _: why_unusable)):
    return triton_call.TritonCall().read(mock.Mock(), jsu.get_device(device))


class TritonCallTest(parameterized.TestCase):

  def test_launch(self):
    [it] = read([(1, call(70000, 90, 2, b".reqntid 64, 2")), (4, b"mine")])
    self.assertEqual(
        (it.name, it.bytes, it.built_for, it.block, it.grid, it.cluster,
         it.options, it.required_threads, it.unassembled),
        ("mine", 70000, ("sm_90",), (128, 1, 1), (6, 1, 1), 2,
         {"num_warps": 4, "num_ctas": 2}, 128, "none"))

  def test_autotuner(self):
    configs = [message([(1, call(1)), (2, b"A: 1, b: None")]),
               message([(1, call(2))])]
    found = read([(2, message((2, each) for each in configs))])
    self.assertEqual([(it.name, it.configuration, it.options) for it in found],
                     [("k", name, {"num_warps": 4}) for name in ("A: 1", "1")])

  @parameterized.parameters(("MI250", 0), ("RX 7900", 1))
  def test_amd(self, device, notes):
    [it] = read([(1, call(1, capability=0))], device)
    self.assertEqual((it.built_for, it.threads, len(it.notes)),
                     (("rocm",), 256, notes))
    self.assertIn("another library", it.unassembled)

  @parameterized.parameters(0, 2)
  def test_overflow_is_in_jaxlibs_words(self, configurations):
    error = triton_call.TritonCall().overflow_error(
        mock.Mock(configurations=configurations, bytes=9, limit=8))
    self.assertEqual(jsu.parse_smem_error(error).requested,
                     None if configurations else 9)

  @parameterized.parameters(
      (1, 89, "L4", ["sm_89"]), (1, 90, "H100", ["sm_90a"]),
      (2**20, 89, "L4", []))
  def test_what_fits_is_assembled(self, size, capability, device, archs):
    ptxas = mock.Mock(assemble=mock.Mock(return_value=("", "")))
    with mock.patch.object(assembler, "find", return_value=ptxas):
      [it] = read([(1, call(size, capability))], device, why_unusable=None)
    self.assertEqual(
        [each.args[1] for each in ptxas.assemble.call_args_list], archs)
    self.assertEqual(it.grid, (3, 1, 1))

  @parameterized.parameters((2**14, 8), (2**20, None))
  def test_what_fits_is_assembled_for_amd(self, size, spilled_bytes):
    with mock.patch.object(assembler, "assemble_for_amd",
                           return_value=("", "vgpr_spill_count: 2")):
      [it] = read([(1, call(size, 0, code=b'{"notes": []}'))], "MI250")
    self.assertEqual((it.bytes, it.spilled_bytes), (size, spilled_bytes))

  @parameterized.parameters(("opaque", b"new"), ("other", b"old"))
  def test_where_the_description_is(self, setting, expected):
    with ir.Context():
      its_call = mock.Mock(
          settings={setting: ir.StringAttr.get("new")},
          op=mock.Mock(attributes={"backend_config": ir.StringAttr.get("old")}))
      self.assertEqual(triton_call._payload(its_call), expected)


if __name__ == "__main__":
  absltest.main()
