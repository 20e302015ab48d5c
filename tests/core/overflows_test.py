"""Tests of which errors are shared memory overflows."""

import re
import unittest

from absl.testing import absltest
from absl.testing import parameterized

import jax_smem_util as jsu

XLA = ("RESOURCE_EXHAUSTED: Shared memory size limit exceeded: requested 300,"
       " available: 200")


def caused(error, cause):
  error.__cause__ = cause
  return error


class ParseTest(parameterized.TestCase):

  @parameterized.parameters(
      XLA,
      XLA + ", context: [Fusion: f = f16[4]]",
      "Mosaic GPU kernel exceeds available shared memory: smem_bytes=300 >"
      " max_smem_bytes=200",
      "kernel exceeds available shared memory smem_bytes=300 > 200",
      "uses too much shared data (0x100 bytes + 0x2c bytes system, 0xc8 max)",
      "Shared memory requested (300 b) exceeds device resources (200 b).",
      "out of resource: shared memory, Required: 300, Hardware limit: 200.",
      "ptxas error: Entry function 'f' uses too much shared data (0x12c bytes,"
      " 0xc8 max)",
      "error: local memory (300) exceeds limit (200) in function 'f'",
      "op Allocated smem size in bytes 300 exceeds the accessible capacity 200",
      "kernel 'k' launch shared memory exceeds current GPU arch sm_120a"
      " allowed. Allocated: 300 bytes. Max: 200 bytes.",
  )
  def test_wording(self, text):
    self.assertEqual(jsu.parse_smem_error(text), jsu.SmemOverflow(300, 200))
    for space in re.finditer(" ", text):
      wrapped = f"{text[:space.start()]}\r\n\t  {text[space.end():]}"
      self.assertEqual(
          jsu.parse_smem_error(wrapped), jsu.SmemOverflow(300, 200))
    cut_off = re.match(r".*?(300\)?|0x12c|system)", text)
    self.assertEqual(
        jsu.parse_smem_error(cut_off[0]), jsu.SmemOverflow(300, None))

  @parameterized.parameters(
      "RESOURCE_EXHAUSTED: Shared memory size limit exceeded.",
      "Mosaic GPU kernel exceeds available shared memory",
      "Shared memory requested exceeds device resources.",
      "FAILED_PRECONDITION: No launchable configs.",
  )
  def test_old_wording(self, text):
    self.assertEqual(jsu.parse_smem_error(text), jsu.SmemOverflow(None, None))

  @parameterized.parameters(
      "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes.",
      "RESOURCE_EXHAUSTED: Tensor memory size limit exceeded: requested 1024,"
      " available: 512",
      "out of resource: tensor memory, Required: 1024, Hardware limit: 512",
      "out of resource: threads, Required: 2048, Hardware limit: 1024",
      "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-x",
      "Failed to launch CUDA kernel: f; shared memory size: 0: ILLEGAL_ADDRESS",
      "RESOURCE_EXHAUSTED: Ran out of memory in memory space smem.",
      "RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem.",
  )
  def test_other_errors(self, text):
    self.assertIsNone(jsu.parse_smem_error(RuntimeError(text)))

  def test_cause_counts_and_context_does_not(self):
    self.assertIsNotNone(
        jsu.parse_smem_error(caused(KeyError(), RuntimeError(XLA))))
    bug = KeyError()
    bug.__context__ = RuntimeError(XLA)
    self.assertIsNone(jsu.parse_smem_error(bug))

  @parameterized.parameters(AssertionError, KeyboardInterrupt)
  def test_overflow_does_not_hide_what_it_interrupted(self, kind):
    overflow, between = RuntimeError(XLA), OSError()
    overflow.__context__, between.__context__ = between, kind()
    self.assertIsNone(jsu.parse_smem_error(overflow))
    self.assertIsNone(jsu.parse_smem_error(ExceptionGroup("", [overflow])))

  def test_cycle_of_causes_ends(self):
    first, second = KeyError(), KeyError()
    cycle = caused(first, caused(second, first))
    self.assertIsNone(jsu.parse_smem_error(cycle))

  def test_group_needs_every_leaf(self):
    overflow = RuntimeError(XLA)
    group = lambda *members: ExceptionGroup(XLA, members)
    self.assertIsNotNone(jsu.parse_smem_error(group(overflow, group(overflow))))
    self.assertIsNone(jsu.parse_smem_error(group(overflow, group(KeyError()))))

  @parameterized.parameters(AssertionError, unittest.SkipTest, SystemExit)
  def test_quoting_is_not_overflowing(self, kind):
    self.assertIsNone(jsu.parse_smem_error(kind(XLA)))
    self.assertIsNone(jsu.parse_smem_error(caused(kind(), RuntimeError(XLA))))
    self.assertIsNone(jsu.parse_smem_error(caused(OSError(XLA), kind(XLA))))

  def test_huge_messages(self):
    near_misses = "local memory (1" * 700_000
    self.assertIsNone(jsu.parse_smem_error(near_misses))
    self.assertEqual(jsu.parse_smem_error(near_misses + XLA).requested, 300)
    digits = "Shared memory size limit exceeded: requested " + "9" * 10**7
    self.assertIsNone(jsu.parse_smem_error(digits).requested)

  def test_member_may_be_raised_from_its_own_group(self):
    member = ValueError("local memory (9) exceeds limit")
    member.__cause__ = ExceptionGroup("", [member])
    self.assertEqual(jsu.parse_smem_error(member.__cause__).requested, 9)

  def test_other_types_are_rejected(self):
    with self.assertRaisesRegex(TypeError, "an exception or a string"):
      jsu.parse_smem_error(b"local memory (9) exceeds limit")


if __name__ == "__main__":
  absltest.main()
