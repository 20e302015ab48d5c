"""Tests of the cache of what XLA compiles for the CPU."""

import contextlib
from unittest import mock

from absl.testing import absltest
import jax
from jax._src import compilation_cache
from jax._src import compiler
from jax._src import config
import numpy as np
import support

from jax_smem_util._src.common import patching
from jax_smem_util._src.jax_bridge import executables


class ExecutablesTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.stored = {}
    self.enter_context(jax.default_device(jax.devices("cpu")[0]))
    self.enter_context(patching.Patches(
        lambda: executables.patches(
            self.stored.get, self.stored.__setitem__, lambda _: False)))
    self.compile = self.enter_context(mock.patch.object(
        compiler, "backend_compile_and_load",
        wraps=compiler.backend_compile_and_load))

  def compiles(self, fn=lambda x: 2 * x):
    """Runs a new function, and returns how often XLA compiled."""
    self.compile.reset_mock()
    with executables.keeping():
      self.assertEqual(jax.jit(lambda x: fn(x))(np.float32(3)), 6)
    return self.compile.call_count

  def test_second_compile_is_spared(self):
    self.assertEqual([self.compiles(), self.compiles()], [1, 0])
    self.assertEqual(self.compiles(lambda x: x + 3), 1)

  def test_another_cpus_code_is_not_used(self):
    self.assertRegex(executables._cpu(), "flags|Features")
    with mock.patch.object(executables, "_cpu", return_value="flags: other"):
      self.compiles()
    self.assertEqual(self.compiles(), 1)

  def test_what_xla_cannot_load_is_compiled_again(self):
    self.compiles()
    self.stored.update(dict.fromkeys(self.stored, b"rubbish"))
    self.assertEqual([self.compiles(), self.compiles()], [1, 0])

  def test_a_call_back_to_python_is_never_loaded(self):
    fn = lambda x: jax.pure_callback(lambda x: 2 * x, x, x)
    self.compiles(fn)
    self.assertEqual(self.compiles(fn), 1)

  def test_only_code_for_the_cpu_is_kept(self):
    with executables.keeping():
      self.assertTrue(executables._is_ours(mock.Mock(platform="cpu"), ()))
      self.assertFalse(executables._is_ours(mock.Mock(platform="gpu"), ()))

  def test_compiled_text_has_its_own_names(self):
    def text(name):
      fn = jax.jit(lambda x: jax.named_scope(name)(lambda: 5 * x)())
      return fn.lower(np.float32(3)).compile().as_text()

    self.assertIn("first", text("first"))
    self.assertIn("second", text("second"))

  def test_jaxs_own_cache_is_not_written_where_that_is_forbidden(self):
    with (self.users_folder(),
          config.persistent_cache_min_compile_time_secs(0)):
      self.assertEqual([self.compiles(), self.compiles()], [1, 0])
    self.assertEmpty(list(self.folder.iterdir()))

  def test_users_settings_and_unknown_cpus_are_left_alone(self):
    self.compiles()  # JAX asks only once whether its cache is enabled.
    self.stored.clear()
    for context in (
        config.enable_compilation_cache(False),
        mock.patch.object(executables, "_cpu", return_value="")):
      with context:
        self.assertEqual([self.compiles(), self.compiles()], [1, 1])
    self.assertEmpty(self.stored)

  @contextlib.contextmanager
  def users_folder(self):
    with config.compilation_cache_dir(str(self.folder)):
      yield
    compilation_cache.reset_cache()


if __name__ == "__main__":
  absltest.main()
