"""Tests as people write them, to be checked as a GPU of 99 KiB.

Each entry is the body of a test. In it, `kernel(kib)` launches a kernel of that
size, whose result on a GPU is all ones.
"""

import textwrap

LIBRARY = """
import functools, logging
import jax, jax.numpy as jnp, numpy as np, programs

settings = {}

def kernel(kib=1, **options):
  fn, args = programs.staged(kib, **options)
  return fn(*args)[0]

def backward(): return kernel(150)
def probe(): return bool(kernel()[0] == 1)
def dispatch(): return backward() if probe() else jnp.ones(128)
def steps(): yield from map(kernel, (1, 150))
def configure(value): settings["value"] = value
def configured(): return backward() if settings["value"] else None
def tolerance(size): return 1e-3 / size
def largest(blocks): return max(blocks)
def validate(block): assert block % 16 == 0
def positive(x): assert (x > 0).all()
def verified(x): np.testing.assert_allclose(x, 1)
def logged(x):
  logging.warning("%f", x[0])
  print(f"{x}")

class Loss:
  def __init__(self): self.value, self.unit = kernel()[0], "nat"
  def __repr__(self): return f"{float(self.value):.2f}"

class Optimizer:
  def update(self): return backward()

def with_fallback():
  try: return backward()
  except Exception: return jnp.ones(128)
"""
CHECKS = """
import numpy as np

def relative(got, want):
  return float(np.abs(np.asarray(got) - want).max() / np.abs(want).max())

def __getattr__(name):
  if name == "removed": raise DeprecationWarning(name)
  raise AttributeError(name)

def close(got, want):
  assert relative(got, want) < 1e-3
"""
HEAD = """
import asyncio, concurrent.futures, contextlib, copy, functools, logging, math
import dataclasses, heapq, io
import subprocess, sys, threading, unittest.mock
import hypothesis, hypothesis.strategies as st
import jax, jax.numpy as jnp, numpy as np, pytest
from jax._src import test_util as jtu
import jax_smem_util as jsu
import library, testing_utils
from library import backward, kernel

ONES, case = np.ones(128, np.float32), unittest.TestCase()
cached = functools.cache(kernel)

def distance(got, want=ONES): return float(np.abs(np.asarray(got) - want).max())
def compare(got, want=ONES):
  error = distance(got, want)
  assert error < 1e-3
def compare_trees(got, want):
  if isinstance(got, dict):
    for key in got: compare_trees(got[key], want[key])
  else:
    compare(got, want)
def on_host(x):
  if isinstance(x, jax.Array):
    return np.asarray(x)
  return library.kernel()
def worst(*arrays):
  errors = []
  for array in arrays:
    errors.append(distance(array))
  assert max(errors) < 1e-3
def assert_backward(out):
  if not jnp.any(out):
    return
  backward()
def keep(box, out): box.append(float(out[0]))
def remember(out):
  global seen
  seen = float(out[0])
def maybe(value):
  if value: kernel(150)
def demand(out):
  if not out.any(): raise ValueError("empty")
def skip_if_empty(out):
  if not out.any(): pytest.skip("empty")
@dataclasses.dataclass
class Unhashable(Exception): size: int
def relative(got):
  scale = float(jnp.abs(got).max())
  if scale == 0: return 0.0
  return distance(got) / scale
def describe(tree):
  if isinstance(tree, dict): return [describe(leaf) for leaf in tree.values()]
  return distance(tree)
def indirectly(): maybe(True)
def call(function): function()
def step(optimizer): optimizer.update()
def step_each(optimizers): [each.update() for each in optimizers]
def by_default(function=backward): jax.vjp(function)
def by_inner_function():
  def loss(): return backward()
  jax.vjp(loss)
def shadowed(print): print()
@functools.wraps(distance)
def disguised(x): backward()
class Checks:
  optimizer = library.Optimizer()
  def dump(self, x): print(self.worst(x))
  def worst(self, x): return distance(x)
  def step(self): self.optimizer.update()
def in_a_thread(function):
  thread = threading.Thread(target=function)
  thread.start()
  thread.join()

@pytest.fixture
def copied(): return np.asarray(kernel())
@pytest.fixture(scope="module")
def shared(): return np.asarray(kernel())
@pytest.fixture
def tidied():
  yield np.asarray(kernel())
  library.validate(16)
@pytest.fixture(scope="module")
def fallen_back(): return library.with_fallback()
@pytest.fixture
def falls_back_last():
  yield
  library.with_fallback()
"""

# Each goes on to `kernel(2)`, which must be sized, with no gap.
GOING_ON = {
    "helper_in_an_assert": "assert distance(kernel()) < 1e-3",
    "helper_that_asserts": "compare(kernel())",
    "helper_in_another_file": "testing_utils.close(kernel(), ONES)",
    "helper_with_a_list": "worst(kernel(), kernel())",
    "helper_with_an_early_return": "assert on_host(kernel()).all()",
    "helper_that_guards_against_zeros": "assert relative(kernel()) < 1e-3",
    "recursive_helper": "compare_trees(np.asarray(kernel()), ONES)",
    "loop": "for kib in (1, 3): assert jnp.all(kernel(kib) > 0)",
    "allclose": "assert jnp.allclose(kernel(), 1)",
    "numpy_allclose": "assert np.allclose(kernel(), 1)",
    "array_equal": "assert np.array_equal(kernel(), ONES)",
    "approx": "assert kernel()[0] == pytest.approx(1)",
    "isclose": "assert math.isclose(kernel()[0].item(), 1)",
    "tolist": "assert kernel().tolist() == [1] * 128",
    "conjunction":
        "x = kernel()\nassert np.isfinite(x).all() and distance(x) < 1e-3",
    "failed_conjunction": "x = kernel()\nassert x.all() and np.all(x < 2)",
    "chain": "assert 0 < float(kernel()[0]) < 2",
    "generator": "assert all(distance(x) < 1 for x in [kernel(), kernel()])",
    "message": "x = kernel()\nassert x.all(), f'{distance(x)} of {x}'",
    "number_of_a_shape": "x = kernel()\nassert int(x.sum()) == x.shape[0]",
    "selection": "x = kernel()\nassert x[x > 0].shape == (128,)",
    "division_by_zero":
        "x = kernel()\nassert distance(x) / float(x.max()) < 1e-3",
    "logarithm_of_zero": "assert math.log(kernel().sum()) < 5",
    "root_of_a_negative": "assert math.sqrt(kernel()[0].item() - 1) == 0",
    "rounding_of_nan":
        "x = kernel()\nassert round(np.sum(x.tolist()) / np.float32(x[0])) > 0",
    "singular_matrix": "assert np.linalg.inv(np.diag(kernel())).any()",
    "empty_selection": "x = kernel()\nassert distance(x[x > 0], 1) < 1e-3",
    "first_of_a_selection": "assert np.flatnonzero(kernel())[0] == 0",
    "largest_of_none": "assert max(filter(None, kernel().tolist())) == 1",
    "loop_over_a_generator":
        "for out in map(kernel, (1, 3)): assert distance(out) < 1e-3",
    "list_given_to_all": "assert all([kernel(kib).all() for kib in (1,)])",
    "print_to_stderr": "print(float(kernel()[0]), file=sys.stderr)",
    "numpy_assertion": "np.testing.assert_allclose(kernel(), 1)",
    "copy_in_an_assertion":
        "np.testing.assert_allclose(np.asarray(kernel()), 1)",
    "two_copies":
        "np.testing.assert_equal(np.asarray(kernel()), np.asarray(kernel(3)))",
    "tree": "jax.tree.map(np.testing.assert_allclose, [kernel()], [ONES])",
    "tree_with_a_lambda": "jax.tree.map(lambda x: compare(x), [kernel()])",
    "comprehension": "[compare(x) for x in (kernel(), kernel())]",
    "jaxs_comparison": "jtu.check_close(kernel(), ONES)",
    "jaxs_check_of_jit":
        "jtu.JaxTestCase()._CompileAndCheck(lambda x: kernel(), lambda: [1])",
    "gradients": """
        f = jax.custom_jvp(lambda x: kernel() * x)
        f.defjvp(lambda xs, ts: (f(*xs), kernel() * ts[0]))
        jtu.check_grads(f, (ONES,), 1)""",
    "values_in_a_keyword":
        "case.assertEqual(first=float(kernel()[0]), second=1)",
    "assert_true": "case.assertTrue((kernel() == 1).all())",
    "assert_less": "case.assertLess(distance(kernel()), 1e-3)",
    "assert_almost_equal": "case.assertAlmostEqual(float(kernel()[0]), 1)",
    "expected_mismatch": """
        with pytest.raises(AssertionError):
          np.testing.assert_allclose(kernel(), 7)""",
    "expected_failure_of_a_helper":
        "case.assertRaises(AssertionError, compare, kernel(), 7)",
    "expected_unhashable_error":
        "with pytest.raises(Unhashable): raise Unhashable(1)",
    "inside_a_handler": """
        try: {}["key"]
        except KeyError: assert kernel().all()""",
    "after_a_refusal": """
        with pytest.raises(Exception): kernel(num_threads=9, thread_name="t")
        assert kernel().all()""",
    "print": "print(float(kernel()[0]), '%f' % kernel()[0], kernel())",
    "log": "logging.warning('%f', kernel()[0])",
    "log_of_the_library": "library.logged(kernel())",
    "mock_of_open": """
        with unittest.mock.patch("builtins.open", unittest.mock.mock_open()):
          subprocess.run(["true"])
          assert kernel().all()""",
    "object_in_pytests_message": "loss = library.Loss()\nassert loss.value",
    "object_in_a_log": "logging.warning('%s', library.Loss())",
    "warm_up": "np.asarray(kernel())",
    "thread": "def work(): compare(kernel())\nin_a_thread(work)",
    "coroutine": """
        async def check(): assert distance(kernel()) < 1e-3
        asyncio.run(check())""",
    "examples": """
        @hypothesis.settings(max_examples=3, deadline=None, database=None)
        @hypothesis.given(st.integers(1, 3))
        def check(kib):
          error = distance(kernel(kib))
          assert error < 1e-3
        check()""",
    "shrunk_after_a_read": """
        @jsu.adjust_blocks_for_smem("kib")
        def check(kib=128): assert distance(kernel()) > distance(kernel(kib))
        check()""",
    "shrunk":
        "jsu.adjust_blocks_for_smem('kib')(lambda kib: kernel(kib))(kib=128)",
}
# These keep a value, so they end with their comparison. They have no gap.
ENDING = {
    "named_error": """
        error = jnp.abs(kernel() - 1).max().item()
        print("error", error)
        assert error < 1e-3""",
    "named_error_after_a_shrink": """
        @jsu.adjust_blocks_for_smem("kib")
        def check(kib=128):
          error = distance(kernel(kib))
          assert error < 1e-3
        return check()""",
    "named_copy":
        "got = np.asarray(kernel())\nnp.testing.assert_allclose(got, 1)",
    "right_shape": "got = np.asarray(kernel())\nassert got.shape == (128,)",
    "fail_by_hand": "if not jnp.allclose(kernel(), 1): pytest.fail('wrong')",
    "raise_by_hand": "if distance(kernel()) > 1e-3: raise AssertionError",
    "details_on_failure": """
        got = np.asarray(kernel())
        if np.isnan(got).any():
          bad = np.argwhere(np.isnan(got))
          case.fail(", ".join(map(str, bad.tolist())))""",
    "helper_that_never_runs": "if np.isnan(kernel()).any(): describe(ONES)",
    "method_that_never_runs":
        "checks = Checks()\nif np.isnan(kernel()).any(): checks.dump(ONES)",
    "deprecated_name_that_is_never_used": """
        if np.isnan(kernel()).any(): print(testing_utils.removed)""",
    "list_of_errors": """
        errors = []
        for out in (kernel(), kernel(3)):
          errors.append(distance(out))
        assert max(errors) < 1e-3""",
    "other_branch": """
        if ONES.any():
          error = distance(kernel())
        else:
          error = distance(backward())
        assert error < 1e-3""",
    "call_in_a_handler": """
        got = np.asarray(kernel())
        try: compare(got)
        except AssertionError:
          backward()
          raise""",
    "returned_assertion": "return case.assertTrue(kernel().all())",
    "text": "text = str(kernel())\nassert '1.' in text",
    "output": """(capsys)
        jax.jit(lambda x: jax.debug.print("{}", x))(kernel())
        kernel(3)
        assert "1." in capsys.readouterr().out""",
    "fixture": "(copied)\nassert copied.all()",
    "shared_fixture": "(shared)\nassert shared.all()",
    "fixture_with_a_teardown": "(tidied)\nassert tidied.all()",
}

GAPS = {
    "number": "if float(kernel().max()) > 0: backward()",
    "item": "if kernel()[0].item(): backward()",
    "list": "kernel(150 if sum(kernel().tolist()) else 1)",
    "copy": "if np.any(np.asarray(kernel()) > 0): backward()",
    "earlier_operand": "backward() if kernel().any() else None",
    "allclose": "if np.allclose(kernel(), 1): backward()",
    "reference": "if jax.new_ref(kernel())[0]: backward()",
    "deep_copy": "if copy.deepcopy(kernel())[0]: backward()",
    "cache": "if cached().any(): backward()",
    "text": "if '1.' in str(kernel()): backward()",
    "early_return": "if not kernel().any(): return\nbackward()",
    "skip": "if not kernel().any(): pytest.skip('zero')",
    "skip_of_a_decorator": """
        size = 200 - 199 * float(kernel()[0])
        jsu.skip_if_smem_exceeded(estimate=lambda: 1024 * size)(backward)()""",
    "skip_in_a_helper": "skip_if_empty(kernel())",
    "expected_failure": "if not kernel().any(): pytest.xfail('zero')",
    "branch_in_a_helper": "assert_backward(kernel())",
    "size_in_an_assertion": "assert kernel(1 + 149 * int(kernel()[0])).all()",
    "selection": "kernel(1 + len(ONES[np.asarray(kernel() > 0)]))",
    "conjunction": "assert kernel().all() and backward().all()",
    "disjunction": "assert float(kernel()[0]) == 0 or backward().all()",
    "generator": "assert all(kernel(kib).all() for kib in (1, 150))",
    "filter": "assert [backward() for x in [kernel()] if x.all()]",
    "break": "for kib in (1, 150):\n  if not kernel(kib).any(): break",
    "map_given_to_all": "assert all(map(lambda n: kernel(n).all(), (1, 150)))",
    "second_statement_of_a_line":
        "sizes = 1, 150; assert all(kernel(kib).all() for kib in sizes)",
    "generator_of_the_library":
        "assert all(out.all() for out in library.steps())",
    "break_from_a_generator":
        "for out in library.steps():\n  if not out.any(): break",
    "next": "steps = library.steps()\nif next(steps).any(): next(steps)",
    "method_of_an_item": """
        parts = {"first": [library.Optimizer()]}
        if kernel().any(): parts["first"][0].update()""",
    "empty_selection": "x = kernel()\nworst = x[x > 0].max()\nbackward()",
    "arithmetic_of_the_library":
        "assert distance(kernel()) < library.tolerance(0)",
    "heap": """
        heap = []
        heapq.heappush(heap, float(kernel()[0]))
        if heap[0]: backward()""",
    "output_of_numpy": """
        box = ONES.copy()
        np.negative(kernel(), out=box)
        if box.any(): backward()""",
    "print_to_a_buffer": """
        box = io.StringIO()
        print(float(kernel()[0]), file=box)
        if "1" in box.getvalue(): backward()""",
    "count_of_turns": "for _ in range(int(kernel()[0])): backward()",
    "while": """
        kib, error = 1, 1
        while error and kib < 200:
          error, kib = float(kernel(kib)[0]), kib + 149""",
    "endless_loop": "out = kernel()\nwhile not out[0]: pass",
    "arithmetic": "scale = 1 / float(kernel().sum())\nbackward()",
    "walrus": "assert (n := int(kernel()[0])) >= 0\nif n: backward()",
    "append": "box = []\nbox.append(float(kernel()[0]))\nif box[0]: backward()",
    "helper_that_keeps": "box = []\nkeep(box, kernel())\nif box[0]: backward()",
    "global": "remember(kernel())\nif seen: backward()",
    "helper_of_a_helper": "if kernel().any(): indirectly()",
    "helper_given_a_function": "if kernel().any(): call([backward][-1])",
    "helper_given_an_object":
        "it = library.Optimizer()\nif kernel().any(): step(it)",
    "helper_with_a_builtins_name": "if kernel().any(): shadowed(None)",
    "helper_given_a_list":
        "all = [library.Optimizer()]\nif kernel().any(): step_each(all)",
    "helper_with_a_default": "if kernel().any(): by_default()",
    "helper_with_an_inner_function": "if kernel().any(): by_inner_function()",
    "helper_with_a_closure": """
        function = backward
        def inner(): jax.vjp(function)
        if kernel().any(): inner()""",
    "function_defined_later": """
        if not kernel().any(): return
        def loss(): return backward()
        jax.vjp(loss)""",
    "lambda_defined_later": """
        if not kernel().any(): return
        loss = lambda: backward()
        jax.vjp(loss)""",
    "function_named_later":
        "if not kernel().any(): return\nloss = backward\njax.vjp(loss)",
    "helper_in_disguise": "if kernel().any(): disguised(ONES)",
    "method": "checks = Checks()\nif kernel().any(): checks.step()",
    "later_helper": "maybe(float(kernel()[0]))",
    "exception": "try: demand(kernel())\nexcept ValueError: return\nbackward()",
    "given_to_a_builtin": "if kernel().any(): list(map(kernel, [150]))",
    "partial": "f = functools.partial(kernel, 150)\nif kernel().any(): f()",
    "jit": "if kernel().any(): jax.jit(backward)()",
    "thread": "in_a_thread(lambda: backward() if kernel().any() else None)",
    "branch_in_an_example": """
        @hypothesis.settings(max_examples=1, deadline=None, database=None)
        @hypothesis.given(st.just(1))
        def check(kib):
          if kernel(kib).any(): backward()
        check()""",
    "fixture": "(copied)\nif copied.any(): backward()",
    "shared_fixture": "(shared)\nif shared.any(): backward()",
    "probe": "library.dispatch()",
    "probe_in_an_assertion": "assert library.dispatch().all()",
    "assertion_of_the_library": "library.positive(kernel())\nbackward()",
    "comparison_of_the_library":
        "with contextlib.suppress(AssertionError): library.verified(kernel())",
    "setting_of_the_library":
        "library.configure(float(kernel()[0]))\nif library.settings['value']:\n"
        "  library.configured()",
    "import": "import reads_on_import",
    "foreign_code": "x = kernel()\njax.ffi.ffi_call('mine', x)(x)",
    "callback": "x = kernel()\njax.pure_callback(np.asarray, x, x)",
    "child_process": "subprocess.run([sys.executable, '-Sc', ''])",
}
FAILURES = {
    "overflow_behind_an_assertion": "assert kernel().all()\nbackward()",
    "overflow_behind_a_helper": "compare(kernel())\ncompare(backward())",
    "overflow_in_a_thread": "in_a_thread(backward)",
    "overflow_in_a_pool": """
        with concurrent.futures.ThreadPoolExecutor() as pool:
          pool.submit(backward)""",
    "overflow_with_a_fallback": "library.with_fallback()",
    "overflow_that_is_expected": "with pytest.raises(ValueError): backward()",
    "overflow_in_a_fixture": "(fallen_back)\npass",
    "overflow_in_a_teardown": "(falls_back_last)\npass",
    "overflow_under_a_mark": """(request)
        request.applymarker(pytest.mark.xfail)
        backward()""",
    "overflow_beside_a_shrink": """
        library.with_fallback()
        jsu.adjust_blocks_for_smem("kib")(lambda kib: kernel(kib))(kib=128)""",
    "collected_refusal": """
        errors = []
        try: kernel(num_threads=9, thread_name="t")
        except Exception as error: errors.append(error)
        got = np.asarray(kernel())
        assert not errors""",
    "reported_error": """
        got = np.asarray(kernel())
        try: {}["key"]
        except KeyError: pytest.fail("no key")""",
    "bug_after_a_comparison": "assert jnp.allclose(kernel(), 1)\nassert 1 > 2",
    "bug_after_a_helper": "compare(kernel())\ncase.assertEqual(1, 2)",
    "bug_after_a_print": "print(float(kernel()[0]))\nassert 1 > 2",
    "bug_with_values_in_its_message":
        "x = kernel()\nassert len(x) == 64, f'{x} and {float(x[0])}'",
    "bug_with_values_in_unittests_message":
        "x = kernel()\ncase.assertEqual(len(x), 64, f'{x}')",
    "bug_with_an_object_in_pytests_message":
        "loss = library.Loss()\nassert loss.unit == 'bit'",
    "bug_with_an_object_in_unittests_message":
        "case.assertIsNone(library.Loss())",
    "bug_with_values_in_a_keyword":
        "x = kernel()\ncase.assertEqual(len(x), 64, msg=float(x[0]))",
    "bug_in_jaxs_comparison": "kernel()\njtu.check_close(ONES, 2 * ONES)",
    "error_that_never_comes_after_a_comparison":
        "with case.assertRaises(KeyError): compare(kernel())",
    "shape_of_a_copy": "got = np.asarray(kernel())\nassert got.shape == (64,)",
    "size_of_a_copy": "got = np.asarray(kernel())\nassert got.shape[0] == 64",
    "type_of_a_copy": "case.assertEqual(np.asarray(kernel()).dtype, 'int8')",
    "shapes_in_a_comparison":
        "np.testing.assert_allclose(np.asarray(kernel()), ONES[:2])",
    "assertion_of_the_library":
        "got = np.asarray(kernel())\nlibrary.validate(3)",
    "wrong_shapes_in_a_helper": "assert distance(kernel(), ONES[:3]) < 1e-3",
    "wrong_index_in_an_assertion": "assert np.asarray(kernel())[128] == 1",
    "empty_maximum_of_no_placeholder": "kernel()\nassert max([]) < 1",
    "empty_maximum_of_the_library":
        "assert distance(kernel()) < library.largest([])",
    "unhashable_error": "kernel()\nraise Unhashable(1)",
    "another_error": "float(kernel()[0]) + ''",
}
# Each counts as a skip for shared memory.
SKIPS = {
    "in_the_handler": "try: backward()\nexcept ValueError: pytest.skip('big')",
    "after_a_read": """
        with jsu.skip_if_smem_exceeded():
          assert distance(kernel()) == distance(backward())""",
    "afterwards": "library.with_fallback()\npytest.skip('big')",
    "decorator": "jsu.skip_if_smem_exceeded()(backward)()",
}
TABLES = {"going_on": {name: textwrap.dedent(body) + "\nkernel(2)"
                       for name, body in GOING_ON.items()},
          "ending": ENDING, "gap": GAPS, "failure": FAILURES, "skip": SKIPS}


def _test(name, body):
  """A body may start with a line that names its fixtures, in parentheses."""
  fixtures = "()"
  if body.startswith("("):
    fixtures, _, body = body.partition("\n")
  body = textwrap.indent(textwrap.dedent(body), "  ")
  return f"def test_{name}{fixtures}:\n{body}\n"


FILES = {
    "library.py": LIBRARY, "testing_utils.py": CHECKS,
    "reads_on_import.py": "import library\nWORKS = library.probe()",
    "styles_test.py": HEAD + "".join(
        _test(f"{table}_{name}", body)
        for table, bodies in TABLES.items() for name, body in bodies.items())}
