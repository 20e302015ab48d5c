"""Tests of kernels that JAX rejects for a GPU while it traces them."""

from absl.testing import absltest
from absl.testing import parameterized
import programs
import support

import jax_smem_util as jsu
from jax_smem_util._src.kernels import rejections

PALLAS = "/lib/jax/_src/pallas/mosaic_gpu/pipeline.py"
CALLER = ("mine.py", "attend(rest)")
KERNEL = ("mine.py", "attend_kernel(rest)")
IN_JAX = (PALLAS, "emit(rest)")


def raised_through(error, stack):
  """Returns `error`, raised by the last of some (file, signature)s."""
  functions = []
  for file, signature in stack:
    scope = {"error": error}
    text = f"def {signature}:\n  if not rest: raise error\n  rest[0](rest[1:])"
    exec(compile(text, file, "exec"), scope)
    functions.append(scope[signature.partition("(")[0]])
  try:
    functions[0](functions[1:])
  except Exception as raised:
    return raised.with_traceback(raised.__traceback__.tb_next)


class RejectionsTest(support.TestCase):

  @parameterized.parameters(
      (NotImplementedError(), [IN_JAX, KERNEL, IN_JAX], "attend_kernel"),
      (ValueError("no AMD"), [CALLER, IN_JAX, KERNEL, IN_JAX], "attend_kernel"),
      (ValueError("no AMD"), [CALLER, IN_JAX], "attend"),
      (ValueError("AMD"), [CALLER, IN_JAX, ("mine.py", "body(rest)"), IN_JAX],
       "attend"),
      (ValueError("sm_90"),
       [IN_JAX, ("its.py", "timed(rest, **options)"), KERNEL, IN_JAX],
       "attend_kernel"),
      (ValueError("bad shape"), [CALLER, IN_JAX, KERNEL, IN_JAX], None),
      (NotImplementedError("Hopper"), [CALLER, IN_JAX, KERNEL], None),
      (NotImplementedError("interpreter"), [CALLER, IN_JAX], None),
      (ValueError("no AMD"), [IN_JAX], None))
  def test_kernel(self, error, stack, name):
    found = rejections.find(raised_through(error, stack), jsu.get_device("L4"))
    self.assertEqual(found and found.kernel, name)

  @parameterized.parameters("A100", "MI300X")
  def test_measure(self, device):
    with self.assertRaisesRegex(
        jsu.KernelError, f"{device} cannot run the kernel pipelined_kernel"):
      jsu.measure(
          programs.pipelined, programs.Array((64, 128), "f4"), device=device)

  def test_measure_words_what_jax_raises_as_it_traces(self):
    def traced():
      raise raised_through(ValueError("no AMD"), [CALLER, IN_JAX])

    with self.assertRaisesRegex(jsu.KernelError, "kernel attend .*: no AMD"):
      jsu.measure(traced, device="MI300X")

  def test_check_has_one_row_and_can_accept_it(self):
    self.write("a_test.py", """
        import programs
        def test(): programs.pipelined(programs.np.ones((512, 128), "f4"))
        """)
    check = ("-m", "jax_smem_util", "check", "--baseline=accepted")
    out = self.python(
        *check, "--device=H100", "--device=MI300X", "--update").stdout
    self.assertRegex(out, r"(?m)^pipelined_kernel .* 65552 B.* REFUSED")
    self.assertIn("a refusal", (self.folder / "accepted").read_text())
    self.python(*check, "--device=MI300X")


if __name__ == "__main__":
  absltest.main()
