"""Tests of the devices, fit and report commands."""

import contextlib
import io
import json

from absl.testing import absltest
from absl.testing import parameterized
import support

from jax_smem_util import __main__ as cli

MATMUL = "fit matmul block_m=128 block_n=128 block_k=128 dtype=float16".split()
# Format version 1, as released. It must stay readable.
RECORD = """\
{"version": 1, "test": "a", "device": "L4", "outcome": "skipped", \
"requested": 9, "available": 5, "exact": true, "reason": "too large"}
{"version": 1, "test": "b0", "device": "L4", "outcome": "shrunk", \
"requested": 8, "available": 5, "exact": false, "reason": "", \
"before": {"q": 128}, "after": {"q": 64}, "case": "c"}
{"version": 1, "test": "b1", "device": "L4", "outcome": "shrunk", \
"requested": 16, "available": 5, "exact": true, "reason": "", \
"before": {"q": 256}, "after": {"q": 64}, "case": "c"}
{"version": 1, "test": "a", "device": "MI250", "outcome": "skipped", \
"requested": null, "available": 3, "exact": null, "reason": "no Mosaic"}
"""
SUMMARY = """\
L4: 1 skipped, 2 shrunk (1 into a duplicate)
  skipped    a
             too large; needs 9 B as written, has 5 B
  shrunk     b0
             q=128 -> q=64; needs 8 B as written, has 5 B [estimated]
  shrunk     b1
             q=256 -> q=64; needs 16 B as written, has 5 B
  duplicate  b1
             now the same as b0
MI250: 1 skipped, 0 shrunk
  skipped    a
             no Mosaic
"""


class CommandTest(support.TestCase):

  def cli(self, *args, status=0):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
      self.assertEqual(cli.main(list(map(str, args))), status, err.getvalue())
    return out.getvalue(), err.getvalue()

  def test_devices(self):
    self.assertRegex(self.cli("devices")[0], r"gfx950 +163840  Instinct MI355X")

  def test_fit_is_exact_with_a_compiler(self):
    self.require_compiler("L4")
    out, progress = self.cli(*MATMUL, "--device=L4", "--device=H100", "--json")
    self.assertIn("[2/2] NVIDIA H100", progress)
    l4, h100 = json.loads(out)
    self.assertEqual(l4, {
        "device": "NVIDIA L4", "arch": "sm_89", "limit": 101376, "need": 131072,
        "exact": True, "fits": False, "error": None,
        "largest_blocks": {"block_m": 128, "block_n": 128, "block_k": 64}})
    self.assertEqual((h100["need"], h100["fits"]), (196608, True))

  def test_fit_says_when_it_estimates(self):
    out = self.python("-m", "jax_smem_util", *MATMUL, "--device=A100",
                      PYTHONPATH=self.hide_compilers()).stdout
    self.assertRegex(out, r"131072  166912  \[#{8}\.\.\]  79%  yes +estimated")

  def test_fit_check(self):
    self.cli(*MATMUL, "--estimate", "--check", "--device=H100")
    self.cli(*MATMUL[:-1], "--estimate", "--check", MATMUL[-1], status=1)

  def test_fit_a_users_function(self):
    self.require_compiler("L4")
    self.write("mine.py", """
        import kernels
        def matmul(x, y, block_k):
          return kernels.matmul(block_k)[0](x, y)
        """)
    out = self.python(
        "-m", "jax_smem_util", "fit", "mine:matmul", "f16[128,1024]",
        "y=float16[1024, 128]", "block_k=64", "--device=L4", "--device=T4",
    ).stdout
    self.assertRegex(out, r"NVIDIA L4 +65536 .* yes +exact")
    self.assertIn("Tesla T4 cannot run the kernel matmul_kernel", out)

  @parameterized.parameters(
      ("fit conv", "Unknown kernel 'conv'"),
      ("fit no_module:f", "Cannot import no_module:f"),
      ("fit dot m=1", "dot needs n, k, dtype"),
      ("fit dot m=1 z=2", "does not take z"),
      ("fit dot m=0 n=1 k=1 dtype=f16", "m must be a positive integer"),
      ("fit dot m=1 n=1 k=1 dtype=f17", "Unknown dtype 'f17'"),
      ("fit dot m=1 n=1 k=1 dtype=f16 trans_lhs=no", "must be true or false"),
      ("fit os:getcwd f16[-1]", "a shape is positive sizes"),
      ("fit dot --device=L5", "Unknown device 'L5'"),
      ("run no_file.py", "no_file.py is not a file"),
      ("report no_file", "no_file: No such file"))
  def test_bad_input(self, command, message):
    self.assertIn(message, self.cli(*command.split(), status=2)[1])

  @parameterized.parameters("utf-8", "utf-8-sig", "utf-16")
  def test_report(self, encoding):
    file = self.folder / "record"
    file.write_text(RECORD, encoding=encoding, newline="\r\n")
    self.assertEqual(self.cli("report", file, file), (SUMMARY, ""))

  def test_report_max_lost(self):
    file = self.write("record", RECORD)
    self.cli("report", file, "--max-lost=2")
    self.assertIn("2 skipped", self.cli(
        "report", file, "--max-lost=1", status=1)[1])

  def test_report_reads_past_damage(self):
    damaged = self.write(
        "damaged", '[1]\n{"version": 2}\n{"outcome": "shrunk"}\n' + RECORD
        + RECORD[:40])
    out, err = self.cli("report", self.write("empty", ""), damaged)
    self.assertEqual(out, SUMMARY)
    for problem in ("empty: the file is empty", "line 1: not a JSON object",
                    "line 2: format version 2", "line 3: 'test' is missing",
                    "line 8: cut off"):
      self.assertIn(problem, err)

  def test_users_text_stays_text(self):
    file = self.write("record", json.dumps({
        "test": "test_a[<b>|*x*]", "device": "L4", "outcome": "skipped",
        "reason": "\x1b[2J\n# [a](http://b) _c_"}))
    self.assertEqual(
        self.cli("report", "--markdown", file)[0].splitlines()[-1],
        r"| skipped | test_a\[&lt;b>\|\*x\*\] |"
        r" \\x1b\[2J\\n\# \[a\](http\://b) \_c\_ |")
    self.assertNotIn("\x1b", self.cli("report", file)[0])


if __name__ == "__main__":
  absltest.main()
