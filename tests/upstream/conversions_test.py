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
    def test():
      with jtu.skip_if_errors("Shared memory size limit exceeded"):
        run()
"""


class ConversionsTest(parameterized.TestCase):

  @parameterized.parameters(
      (conversions.swallowed_errors, HANDLER, HANDLER + "        raise\n"),
      (conversions.swallowed_errors, *[HANDLER + "        raise\n"] * 2),
      (conversions.overflow_handlers, HANDLER, """
    def test():
      with jtu.skip_if_errors(error_patterns="exceeds available shared memory"):
        run()
"""),
      (conversions.bare_excepts, BARE,
       BARE.replace("except", "except AssertionError")),
      (conversions.bare_excepts, *[BARE.replace("except", "except A")] * 2),
      (conversions.formulas, """
    # H100 SMEM limit is 228kB.
    if size > 228_000 or exceeds_h100_smem(size) or size > 2280000: skip()
""", """
    if size > jtu.smem_limit() or exceeds_smem(size) or size > 2280000: skip()
"""),
      (conversions.formulas, *["exceeds_h100_smem(size)"] * 2),
      (conversions.rocm_skips, """
    def test():
      if jtu.test_device_matches(["rocm"]):
        self.skipTest("why")
      run()
""", """
    @jtu.skip_if_device_kind_matches(
        "gfx", reason="why")
    def test():
      run()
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
