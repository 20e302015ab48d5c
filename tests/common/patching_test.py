"""Tests of patches, and of waiting for an import."""

import sys
import types
from unittest import mock

from absl.testing import absltest
import support

from jax_smem_util._src.common import frames
from jax_smem_util._src.common import patching


class PatchingTest(support.TestCase):

  def test_in_force_from_the_first_entry_to_the_last_exit(self):
    owner = types.SimpleNamespace(old=abs)
    patches = patching.Patches(lambda: [
        patching.wrap(owner, "old", lambda real, x: real(x) + 1),
        patching.Patch(owner, "new", 2)])
    with patches:
      with patches:
        self.assertEqual(owner.old(-1), 2)
      self.assertEqual((owner.old(-1), owner.new), (2, 2))
    self.assertEqual(vars(owner), {"old": abs})

  def test_when_imported(self):
    self.enter_context(mock.patch.object(sys, "path", [str(self.folder)]))
    self.enter_context(mock.patch.dict(sys.modules))
    heard = []
    for name in ("first", "second"):
      self.write(f"{name}.py", "done = True")
    patching.when_imported("first", heard.append)
    patching.when_imported("second", heard.append)()
    self.addCleanup(patching.when_imported("absent", heard.append))
    self.assertRaises(ModuleNotFoundError, __import__, "absent")
    __import__("second")
    self.assertEmpty(heard)
    first = __import__("first")
    patching.when_imported("first", heard.append)
    self.assertEqual(heard, [first, first])

  def test_callers_leave_out_the_patches(self):
    self.assertIs(next(frames.callers(skipping="")), sys._getframe())
    self.assertIs(next(frames.callers(skipping=__name__)), sys._getframe(1))


if __name__ == "__main__":
  absltest.main()
