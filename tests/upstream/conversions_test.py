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
DOT = """
    def test():
      run(final_lhs_shape, out_shape, trans_x, trans_y)
      if (gpu.shared_memory_per_block_optin == 99 * 1024
          and dtype == jnp.float32 and lhs_and_rhs_shape in [(1, 2)]):
        self.skipTest("listed")
      if jtu.is_device_rocm():
        width = jnp.dtype(dtype).itemsize
        smem_limit = jax.local_devices()[0].shared_memory_per_block_optin
        if width > smem_limit:
          self.skipTest("a formula")
      elif large:
        self.skipTest("large")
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
    if size > 228_000 or exceeds_h100_smem(size): skip()
    if size > 228000 or size > 2280000: skip()
""", """
    if size > min(228_000, jtu.smem_limit()) or exceeds_smem(size): skip()
    if size > min(228000, jtu.smem_limit()) or size > 2280000: skip()
"""),
      (conversions.formulas, *["exceeds_h100_smem(1)"] * 2),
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

  def test_blocks_shrink_in_place_of_a_skip(self):
    edited, notes = convert(conversions.attention_blocks,
                            BLOCKS + "      with other():\n        run()\n")
    self.assertRegex(edited, r"\n@jtu.adjust_blocks_for_smem.*\ndef test\(\):\n"
                     r"  run\(\)\n  with other")
    self.assertEmpty(notes)

  @parameterized.parameters(
      (DOT, True, 0), (DOT.replace("trans_x", "x"), False, 1),
      (DOT.replace("99 *", "98 *"), False, 1),
      (DOT.replace("itemsize", "size"), False, 1),
      ("def test(): pass", False, 0), (DOT.replace("def t", "def b"), False, 0))
  def test_guesses_for_a_dot(self, text, is_converted, notes):
    edited, found = convert(conversions.dot_guesses, text)
    self.assertEqual(("estimate_dot_smem" in edited, len(found)),
                     (is_converted, notes))
    self.assertEqual(edited == textwrap.dedent(text), not is_converted)

  @parameterized.parameters(
      ("a\n", "a\n", "^$"), (None, "a\n", "new file.*/dev/null.*[+]a\n$"),
      ("a", "b\n", "--- a/f.*-a\n. No newline at end of file\n[+]b\n$"))
  def test_diff(self, old, new, pattern):
    self.assertRegex(sources.diff("f", old, new), f"(?s){pattern}")


if __name__ == "__main__":
  absltest.main()
