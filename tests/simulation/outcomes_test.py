"""Tests of the rule for how a check-only test ends."""

import re

from absl.testing import absltest
from absl.testing import parameterized
import support

HELPERS = """
import contextlib, multiprocessing, os, platform, subprocess, sys, unittest
from unittest import mock
import jax, jax.numpy as jnp, numpy as np, pytest, programs
import jax_smem_util as jsu

def run(kib=64, **options):
  fn, args = programs.staged(kib, **options)
  return fn(*args)
"""
# Each test's name starts with how it must end.
RULES = HELPERS + """
np.asarray(jnp.ones((2048, 2048)))

def test_failed_after_a_read_on_import(): assert 1 + 1 == 3

def test_failed_after_catching_an_overflow():
  failures = []
  for kib in (64, 128):
    try:
      np.asarray(run(kib))
    except Exception as error:
      failures.append(error)
  assert not failures

def test_failed_beside_a_key():
  jax.jit(lambda key: (run(), jax.random.split(key)))(jax.random.key(0))
  assert 1 + 1 == 3

def test_failed_after_device_put():
  jax.device_put(run())
  assert 1 + 1 == 3

def test_failed_after_compiling():
  jax.jit(run).lower().compile()
  assert 1 + 1 == 3

def test_failed_shape_on_the_left(): assert run().shape == (1,)
def test_failed_shape_on_the_right(): assert (1,) == run().shape

def test_skipped_larger_than_memory():
  assert jnp.ones((2**20, 2**20)).shape == (2**20, 2**20)

def test_skipped_under_a_transfer_guard():
  fn, args = programs.staged(64)
  args = jax.device_put(args)
  with jax.transfer_guard("disallow"):
    fn(*args)

def test_skipped_expecting_a_mismatch():
  with pytest.raises(AssertionError):
    np.testing.assert_allclose(run(), 7)

def test_skipped_comparing_addresses():
  outs = run(), run()
  assert len({out.unsafe_buffer_pointer() for out in outs}) == 1

def test_skipped_waiting():
  out = run()
  while not out[0, 0]:
    pass

def test_skipped_with_two_assertions():
  np.testing.assert_allclose(run(), 1)
  np.testing.assert_allclose(run(), 2)

@pytest.fixture
def checked_afterwards():
  outs = []
  yield outs
  assert outs[0].max() > 0

def test_skipped_checked_in_a_teardown(checked_afterwards):
  checked_afterwards.append(run())

@pytest.fixture(scope="module")
def data(): return np.asarray(run())

def test_skipped_with_a_fixture(data): assert data.max() > 0

@pytest.fixture
@jsu.simulate_device("A100")
def a100(): yield

def test_passed_in_a_simulating_fixture(a100):
  assert "A100" in jax.devices()[0].device_kind
"""
OTHER_MODULE = """
import pytest

@pytest.fixture(scope="module")
def data(): return 2

def test_failed_with_a_fixture_of_the_same_name(data): assert data == 3
def test_failed_with_no_jax(): assert 1 + 1 == 3
"""
CHECK = (f"--smem-device={support.SMALL}", "--smem-check-only")


class OutcomesTest(support.TestCase):

  def test_rules(self):
    self.write("a_test.py", RULES)
    self.write("b_test.py", OTHER_MODULE)
    out = self.pytest(*CHECK, "-vv", "-rs", status=1).stdout
    ends = {}
    for name, end in re.findall(r"(?m)^\w+\.py::(\w+) ([A-Z]+)", out):
      ends[name] = f"{ends.get(name, '')}{end.lower()}"
    names = re.findall(r"def (test_\w+)", RULES + OTHER_MODULE)
    self.assertEqual(ends, {name: name.split("_")[1] for name in names})
    self.assertIn("2 assertions passed over", out)
    self.assertIn("would never end", out)

  def test_classes_under_absltest(self):
    file = self.write("classes_test.py", HELPERS + """
from absl.testing import absltest

class A(absltest.TestCase):
  @classmethod
  def setUpClass(cls): cls.out = np.asarray(run())
  def test_given(self): assert self.out.max() > 0

class B(absltest.TestCase):
  def test_unrelated(self): assert 1 + 1 == 3

class C(absltest.TestCase):
  @classmethod
  def setUpClass(cls): 1 / float(run().max())
  def test_behind_it(self): pass

class D(absltest.TestCase):
  def test_teardown(self): self.out = run()
  def tearDown(self): assert self.out.max() > 0

absltest.main()
""")
    run = ("-m", "jax_smem_util", "run", "--device", support.SMALL,
           "--check-only")
    out = self.python(*run, file, status=1).stderr
    self.assertEqual(re.findall(r"(?m)^(?:FAIL|ERROR): (\w+)", out),
                     ["test_unrelated"])
    self.assertIn("C (set-up or teardown): a read of a placeholder", out)

  def test_kernel_that_cannot_be_interpreted_hides_no_later_one(self):
    self.write("a_test.py", HELPERS + """
def copied():
  fn, args = programs.mosaic_copy(8)
  return fn(*args)

def test_real(): assert jax.numpy.ones(2).sum() == 2
def test_checked(): np.testing.assert_allclose(copied() + 1, 2)
def test_ahead_of_time(): assert jax.jit(copied).lower().compile()().all()

def test_later_overflow():
  assert copied().all()
  run(128)
""")
    out = self.pytest(CHECK[0], status=1).stdout
    self.assertIn("FAILED a_test.py::test_later_overflow", out)
    self.assertIn("1 failed, 1 passed, 2 skipped", out)
    self.assertNotIn("Gaps", out)

  def test_suite_that_asks_for_cuda(self):
    self.write("a_test.py", """
        import os
        os.environ["JAX_PLATFORMS"] = "cuda"
        import jax, programs
        def test(): programs.doubled_in_smem(jax.numpy.ones((8, 128)))
        """)
    self.assertIn("1 reached a kernel", self.pytest(*CHECK).stdout)

  def test_overflow(self):
    self.write("over_test.py", HELPERS + """
def test_overflow(): run(128)

@jsu.skip_if_smem_exceeded()
def test_handled(): run(256)

@jsu.skip_if_device_kind_matches("RTX", reason="a\\n::error::b")
def test_command(): pass
""")
    out = self.pytest(*CHECK, "--tb=short", status=1).stdout
    frames = re.findall(r"(?m)^(\S+):\d+: in ", out)
    self.assertIn("over_test.py", frames)
    self.assertNotIn("jax_smem_util", "".join(frames))
    self.assertIn("2 overflows (1 handled)", out)
    self.assertIn("operands float32[128,128]", out)
    self.assertRegex(out, r"Overflows:\n.*\n +131072 B  tile: float32\[256,128")
    self.assertIn("::error::", out)
    self.assertNotRegex(out, r"(?m)^\s*::error::")


SEVERAL = HELPERS + """
from jax.sharding import PartitionSpec as P

KIND = "NVIDIA RTX PRO 6000"

def sharded(fn, x):
  mesh = jax.sharding.Mesh(np.array(jax.devices()), ["x"])
  return jax.jit(jax.shard_map(
      fn, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False))(x)

def test_shards():
  assert [d.device_kind[:19] for d in jax.devices()] == [KIND] * 2
  out = sharded(lambda x: jax.lax.psum(programs.doubled_in_smem(x), "x"),
                jnp.ones((64, 128)))
  assert [each.data.shape for each in out.addressable_shards] == [(32, 128)] * 2
  assert out.sharding.spec == P("x")

def test_spread():
  out, spread = run(8), sharded(abs, jnp.ones(2)).sharding
  whole = jax.make_array_from_callback(out.shape, spread, lambda i: out[i])
  assert repr(whole).startswith("Placeholder")

@jsu.skip_if_errors(error_patterns="smem_bytes=131072")
def test_overflow():
  sharded(lambda x: x + run(128), jnp.ones((256, 128)))
"""


class SeveralGpusTest(support.TestCase):

  @parameterized.parameters(
      (["--smem-device-count=2"], ""),
      ([], "import jax; jax.config.update('jax_num_cpu_devices', 2)"))
  def test_shard_map(self, flags, start):
    self.write("several_test.py", start + SEVERAL)
    out = self.pytest(*CHECK, *flags).stdout
    self.assertNotRegex(out, "several_test.py::test_shards: ")
    self.assertIn("16384 of 101376 B (16%): double_kernel", out)
    self.assertIn("1 handled overflow", out)


if __name__ == "__main__":
  absltest.main()
