"""Tests of each conversion, as text before and after."""

import textwrap

from absl.testing import absltest
from absl.testing import parameterized

from jax_smem_util._src.upstream import conversions
from jax_smem_util._src.upstream import sources


def convert(conversion, text):
  source = sources.Source("a.py", textwrap.dedent(text))
  conversion(source)
  return source.edited(), source.left_alone


HANDLER = """
    def test():
      try:
        run()

      except ValueError as e:
        if "exceeds available shared memory" in str(e):
          self.skipTest("why")
"""
BARE = """
    try:
      self.assertIn(1, 2)
    except:
      device_kind()
"""
BLOCKS = """
    @product(block_sizes=[(("block_q", 1), ("block_k", 1))])
    @jtu.skip_if_smem_exceeded()
    def test(): pass
"""


class ConversionsTest(parameterized.TestCase):

  @parameterized.parameters(
      (conversions.swallowed_errors, HANDLER, HANDLER + "        raise\n"),
      (conversions.swallowed_errors, *[HANDLER + "        raise\n"] * 2),
      (conversions.overflow_handlers, HANDLER, """
    @jtu.skip_if_smem_exceeded()
    def test():
      run()
"""),
      (conversions.bare_excepts, BARE,
       BARE.replace("except", "except AssertionError")),
      (conversions.bare_excepts, *[BARE.replace("except", "except A")] * 2),
      (conversions.mosaic_workarounds, """
    import shared
    import math
    def large(size):
      return size > 228000

    def test(n):
      kept = shared.f(n)
      term = math.prod(kept)
      # It is a guess.
      if large(term):
        self.skipTest("why")

      if n > 1:
        self.skipTest("other")
      run(kept)
""", """
    import shared
    @jtu.skip_if_smem_exceeded()
    def test(n):
      kept = shared.f(n)
      if n > 1:
        self.skipTest("other")
      run(kept)
"""),
      (conversions.rocminfo, """
    import subprocess
    def limit():
      return subprocess.run("rocminfo")

    if 1 > limit(): pass
""", """
    smem_limit = jax.local_devices()[0].shared_memory_per_block_optin
    if 1 > smem_limit: pass
"""))
  def test_converted(self, conversion, before, after):
    self.assertEqual(convert(conversion, before), (textwrap.dedent(after), []))

  @parameterized.parameters(
      (conversions.overflow_handlers, HANDLER + "      finally: pass"),
      (conversions.overflow_handlers, HANDLER + "      else: pass"),
      (conversions.overflow_handlers, HANDLER + "      except: pass"),
      (conversions.overflow_handlers, HANDLER + "        log(e)"),
      (conversions.mosaic_workarounds, HANDLER.replace("def test", "def f")),
      (conversions.bare_excepts, BARE.replace("2)", "2); run()")),
      (conversions.attention_blocks, BLOCKS.replace("block_k", "other")),
      (conversions.attention_blocks, BLOCKS.replace("1))]", "n))]")),
      (conversions.rocminfo, "def limit(): run('rocminfo')\nx = limit()"))
  def test_new_form_is_left_alone(self, conversion, text):
    edited, notes = convert(conversion, text)
    self.assertEqual(edited, textwrap.dedent(text))
    self.assertLen(notes, 1)


if __name__ == "__main__":
  absltest.main()
