"""Tests of when a run fails though all its tests have passed, as a table."""

import dataclasses

from absl.testing import absltest
from absl.testing import parameterized

import jax_smem_util as jsu
from jax_smem_util._src.records import results
from jax_smem_util._src.simulation import runs
from jax_smem_util._src.simulation import summary

L4 = jsu.get_device("L4")
FITS = results.Finding(L4.kind, "k", "", 1, 2, 2)


def fails(result, is_shard=False, **flags):
  run = runs.Run(tests={"test": result}, **flags)
  return summary.finish(
      run, L4, None, is_shard=is_shard, is_complete=True).fails_the_run


def with_kernel(**fields):
  return results.Result(findings=[dataclasses.replace(FITS, **fields)])


class SummaryTest(parameterized.TestCase):

  @parameterized.parameters(
      results.Result(findings=[FITS], not_run="cuDNN"),
      results.Result(findings=[FITS], stopped_early="AssertionError"),
      results.Result(findings=[FITS], unchecked=["a child"]),
      results.Result(findings=[FITS], ended_at_refusal=True),
      with_kernel(unassembled="no ptxas"))
  def test_gap_fails_only_a_strict_run(self, result):
    self.assertFalse(fails(result, check_only=True))
    self.assertTrue(fails(result, strict=True))

  @parameterized.parameters(
      with_kernel(), with_kernel(notes=("supposed",)),
      with_kernel(spilled_bytes=4096),
      results.Result(findings=[FITS], guesses=["cores"]))
  def test_what_is_no_gap(self, result):
    self.assertFalse(fails(result, strict=True))

  @parameterized.parameters(
      ({}, False), ({"check_only": True}, True), ({"strict": True}, True),
      ({"strict": True, "is_shard": True}, False))
  def test_no_kernel(self, options, expected):
    self.assertEqual(fails(results.Result(), **options), expected)

  def test_missing_compiler_fails_a_run_that_insisted_on_it(self):
    result = results.Result(findings=[FITS], missing_plugin="none")
    self.assertFalse(fails(result))
    self.assertTrue(fails(dataclasses.replace(result, no_verdict="none")))


if __name__ == "__main__":
  absltest.main()
