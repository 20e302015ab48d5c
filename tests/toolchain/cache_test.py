"""Tests of what is cached, and under which key."""

import os
from unittest import mock

from absl.testing import absltest
import programs
import support
from support import measure

from jax_smem_util._src.toolchain import cache
from jax_smem_util._src.toolchain import xla


class StoreTest(support.TestCase):

  def setUp(self):
    super().setUp()
    self.use_cache(self.folder)

  def test_gives_back_only_what_was_stored_under_the_key(self):
    cache.store("a", b"1 2")
    [first] = self.folder.glob("entries/??/*")
    cache.store("b", b"3")
    self.assertEqual(list(map(cache.load, "abc")), [b"1 2", b"3", None])
    for file in set(self.folder.glob("entries/??/*")) - {first}:
      file.write_bytes(first.read_bytes())
    self.assertIsNone(cache.load("b"))

  def test_another_version_of_this_library_has_its_own_entries(self):
    cache.store("a", b"1")
    with mock.patch.object(cache, "_library_version", return_value="other"):
      self.assertIsNone(cache.load("a"))

  def test_default_folder_is_among_the_users_caches(self):
    with mock.patch.dict(os.environ, JAX_SMEM_CACHE_DIR="",
                         XDG_CACHE_HOME=str(self.folder / "caches")):
      cache.store("a", b"1")
    self.assertLen(list(self.folder.glob("caches/jax_smem_util/*/??/*")), 1)

  def test_size_has_a_bound_and_the_oldest_go(self):
    self.enter_context(mock.patch.object(cache, "MOST_BYTES", 256 * 400))
    for key in range(1500):
      cache.store(str(key), bytes(100))
    cache.store("too large", bytes(400))
    sizes = [file.stat().st_size for file in self.folder.glob("entries/??/*")]
    self.assertBetween(sum(sizes), 256 * 300, 256 * 400)
    self.assertEqual(list(map(cache.load, ["0", "1499", "too large"])),
                     [None, bytes(100), None])


class CacheTest(support.CompilingTestCase):

  def without_compiler(self):
    return mock.patch.object(xla.Compiler, "compile", side_effect=LookupError)

  def test_new_process_fills_it_for_this_one(self):
    result = self.script(support.MEASURE.format("L4"))
    self.assertEqual(result.stdout, "65536\n")
    with self.without_compiler():
      self.assertEqual(measure(programs.matmul(64)).bytes, 65536)
      self.assertRaises(LookupError, measure, programs.matmul(64), "H100")
      self.assertRaises(LookupError, measure, programs.matmul(64, stages=2))

  def test_tritons_variables_are_in_the_key(self):
    with mock.patch.dict(os.environ, DISABLE_MMA_V3="1"):
      self.assertEqual(measure(programs.matmul(128), "H100").bytes, 131072)
    self.assertEqual(measure(programs.matmul(128), "H100").bytes, 196608)

  def test_corrupt_entry_is_measured_again(self):
    measure(programs.matmul(64))
    [entry] = self.cache.glob("entries/??/*")
    good = entry.read_bytes()
    for bad in (b"", b"\xff\xfe", good[:30], good.replace(b"65536", b"16384")):
      entry.write_bytes(bad)
      self.assertEqual(measure(programs.matmul(64)).bytes, 65536)
      self.assertEqual(entry.read_bytes(), good)

  def test_unwritable_folder(self):
    self.cache.write_text("a file where a folder should be")
    self.assertEqual(measure(programs.matmul(64)).bytes, 65536)


if __name__ == "__main__":
  absltest.main()
