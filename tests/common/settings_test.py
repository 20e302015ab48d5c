"""Tests of how flags and variables are read."""

import argparse
import os
import pathlib
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import settings


def read(flags, **variables):
  with mock.patch.dict(os.environ, variables, clear=True):
    return settings.read(flags)


class SettingsTest(parameterized.TestCase):

  @parameterized.parameters(
      ({}, {}, None), ({"device": "cpu"}, {}, None),
      ({}, {"JAX_SMEM_DEVICE": "l4"}, "sm_89"),
      ({"device": "H100"}, {"JAX_SMEM_DEVICE": "no such"}, "sm_90"))
  def test_gpu(self, flags, variables, arch):
    self.assertEqual(getattr(read(flags, **variables).gpu, "arch", None), arch)

  @parameterized.parameters(
      (None, {}, None), ("/a", {"JAX_SMEM_REPORT": "/b"}, "/a"),
      (None, {"JAX_SMEM_REPORT": "/b"}, "/b"),
      (None, {"TEST_UNDECLARED_OUTPUTS_DIR": "/c"}, None),
      (None, {"TEST_UNDECLARED_OUTPUTS_DIR": "/c", "JAX_SMEM_DEVICE": ""},
       "/c/smem_report.jsonl"),
      ("a", {"TEST_UNDECLARED_OUTPUTS_DIR": "/c"}, "/c/a"))
  def test_report(self, flag, variables, path):
    self.assertEqual(read({"report": flag}, **variables).report,
                     path and pathlib.Path(path))

  @parameterized.parameters(
      ("", False, False), ("1", False, False), ("4", False, True),
      ("", True, True))
  def test_shard(self, total, flag, is_shard):
    self.assertEqual(
        read({"is_shard": flag}, TEST_TOTAL_SHARDS=total).is_shard, is_shard)

  def test_flags_for_pytest(self):
    self.assertEqual(
        read({"device": "l4", "device_count": 2}).as_pytest_flags(),
        ["--smem-device=l4", "--smem-check-only", "--smem-device-count=2"])

  @parameterized.parameters(
      ({"strict": True}, "--strict needs a GPU"),
      ({"device": "cpu", "check_only": True}, "--check-only needs a GPU"),
      ({"device": "L5"}, "Unknown device"))
  def test_bad_input(self, flags, said):
    self.assertRaisesRegex(errors.InputError, said, read, flags)

  @parameterized.parameters("0", "-1", "two")
  def test_no_count(self, word):
    self.assertEqual(settings.positive_count("1"), 1)
    with self.assertRaises(argparse.ArgumentTypeError):
      settings.positive_count(word)


if __name__ == "__main__":
  absltest.main()
