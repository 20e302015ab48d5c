"""Tests of the search for blocks that fit, and of its decorator."""

import asyncio
import collections
import dataclasses
import functools
import itertools
import math
import random
import types
import unittest

from absl.testing import absltest
from absl.testing import parameterized

import jax_smem_util as jsu
from jax_smem_util._src.core import refusals
from jax_smem_util._src.core.blocks import format_blocks

GPU = jsu.Device("Small GPU", "cuda", "sm_89", 4096)
OVERFLOW = "Shared memory size limit exceeded: requested {}, available: 4096"
Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True, slots=True)
class Sizes:
  a: int
  b: int
  c: int | None = None


@dataclasses.dataclass
class Picky:
  a: int

  def __post_init__(self):
    if self.a == 64:
      raise ValueError("not 64")


def area(a, b):
  return a * b


def fit(blocks, estimate=area, **options):
  return jsu.fit_blocks(blocks, estimate, device=GPU, **options)


class FitBlocksTest(parameterized.TestCase):

  def test_fitting_blocks_stay(self):
    self.assertEqual(fit({"a": 512, "b": 8}), {"a": 512, "b": 8})
    self.assertEqual(fit({"a": 64, "b": 64}, valid=lambda: False)["a"], 64)

  def test_nothing_changes_off_gpus(self):
    self.assertEqual(jsu.fit_blocks({"a": 999}, lambda: 1 / 0, device="cpu"),
                     {"a": 999})

  def test_largest_then_squarest_whatever_the_needs(self):
    rng = random.Random(0)
    pairs = list(itertools.product((16, 32, 64, 128, 256), repeat=2))
    rank = lambda a, b: (a * b, -max(a, b))
    for _ in range(200):
      fitting = rng.sample(pairs, 3)
      found = fit({"a": 256, "b": 256},
                  lambda a, b, ok: 4096 + ((a, b) not in ok), ok=fitting)
      self.assertIn((found["a"], found["b"]), fitting)
      self.assertEqual(rank(**found), max(rank(*pair) for pair in fitting))

  def test_every_candidate_is_tried_once_and_in_order(self):
    tried = []
    with self.assertRaises(jsu.NoFitError):
      fit({"a": 64, "b": 128, "c": 96},
          lambda a, b, c: tried.append((a, b, c)) or 5000)
    self.assertCountEqual(tried, itertools.product(
        (64, 32, 16), (128, 64, 32, 16), (96, 48, 24)))
    self.assertEqual(tried, sorted(
        tried, key=lambda t: (-math.prod(t), max(t) / min(t))))

  def test_candidates_are_made_only_as_needed(self):
    blocks = {f"b{i}": 256 for i in range(40)}  # There are 5**40.
    self.assertEqual(fit(blocks, lambda b7: 32 * b7), blocks | {"b7": 128})

  def test_blocks_fit_every_device(self):
    need = lambda a, device: a * (1024 if device.arch == "sm_90" else 256)
    found = lambda *gpus: jsu.fit_blocks({"a": 512}, need, device=gpus)["a"]
    self.assertEqual(
        (found("L4"), found("L4", "H100"), found("cpu", "L4")), (256, 128, 256))
    with self.assertRaisesRegex(jsu.NoFitError, "MI250 has 65536 B"):
      jsu.fit_blocks({"a": 16}, lambda: 70000, device=["H100", "MI250"])
    self.assertRaisesRegex(ValueError, "device is empty", found)

  def test_choices_replace_halving(self):
    found = lambda start, cost: fit(
        {"s": start}, lambda s: s * cost, choices={"s": (1, 4, 2, 3)})["s"]
    self.assertEqual((found(4, 1200), found(3, 2000), found(2, 1), found(7, 1)),
                     (3, 2, 2, 7))

  def test_floors(self):
    self.assertEqual(fit({"a": 256, "b": 256}, floor={"a": 256}),
                     {"a": 256, "b": 16})
    self.assertEqual(fit({"a": 8192, "b": 3}, floor=1), {"a": 1024, "b": 3})

  def test_follower_is_halved_as_often_down_to_its_floor(self):
    self.assertEqual(
        fit({"a": 256, "b": 512, "c": 32}, lambda a: 64 * a,
            scale={"b": "a", "c": "a"}),
        {"a": 64, "b": 128, "c": 16})

  def test_valid_rules_candidates_out(self):
    self.assertEqual(fit({"a": 128, "b": 128}, valid=lambda a, b: a < b),
                     {"a": 32, "b": 128})

  def test_partial_keeps_what_it_binds(self):
    estimate = functools.partial(lambda a, factor: a * factor, factor=64)
    self.assertEqual(fit({"a": 128}, estimate, factor=1), {"a": 64})

  def test_no_fit_names_the_smallest_need(self):
    with self.assertRaisesRegex(
        jsu.NoFitError, "needs 5000 B.*Small GPU has 4096 B.*a=32"):
      fit({"a": 64}, lambda a: 5000 if a == 32 else 6000)

  @parameterized.parameters(
      ({128: None, 64: 257, 32: 256, 16: 0}, 32, None),
      ({128: None, 64: 0, 32: 999, 16: 0}, 64, None),
      ({128: None, 64: 900, 32: 300, 16: 400}, 32, "a=32 spills 300 B"),
      ({128: None, 64: None, 32: 0, 16: 0}, 64, None))
  def test_avoiding_spills(self, spills, chosen, warning):
    def need(a):
      return types.SimpleNamespace(bytes=64 * a, spilled_bytes=spills[a])

    with self.assertLogs() if warning else self.assertNoLogs() as logs:
      self.assertEqual(fit({"a": 128}, need), {"a": chosen})
    if warning:
      self.assertIn(warning, logs.output[0])

  def test_spill_on_any_device_counts(self):
    def need(a, device):
      spill = a * (8 if device.platform == "rocm" else 0)
      return types.SimpleNamespace(bytes=0, spilled_bytes=spill)

    self.assertEqual(
        jsu.fit_blocks({"a": 128}, need, device=["MI250", "L4"],
                       avoid_spills=True), {"a": 32})

  @parameterized.parameters(
      (8, True, {}, 4), (8, False, {}, 4), (64, True, {}, 4),
      (64, False, {}, None), (64, True, {"floor": 16}, None))
  def test_under_16(self, given, is_exact, options, found):
    need = lambda a: types.SimpleNamespace(bytes=1024 * a, exact=is_exact)
    if found:
      self.assertEqual(fit({"a": given}, need, **options), {"a": found})
    else:
      self.assertRaises(jsu.NoFitError, fit, {"a": given}, need, **options)

  def test_spills_can_be_ignored(self):
    need = lambda a: types.SimpleNamespace(bytes=a, spilled_bytes=8 * a)
    self.assertEqual(fit({"a": 64}, need, avoid_spills=False), {"a": 64})

  def test_code_that_was_not_sized_never_fits(self):
    size = jsu.Measurement((), GPU, False, not_checked=("It is cuTile.",))
    self.assertFalse(size.fits)
    with self.assertRaisesRegex(jsu.NoFitError, "It is cuTile"):
      fit({"a": 64}, lambda a: size)
    # A test is run, so there the GPU has the last word.
    test = jsu.adjust_blocks_for_smem("a", estimate=lambda: size)(lambda a: a)
    self.assertEqual(jsu.simulate_device(GPU)(test)(64), 64)

  @parameterized.parameters(("Small|Tiny", 64), ("H100", 128))
  def test_decorator_shrinks_only_on_its_devices(self, patterns, block):
    @jsu.simulate_device(GPU)
    @jsu.adjust_blocks_for_smem(
        "a", estimate=lambda a: 64 * a, device_patterns=patterns)
    def test(a):
      return a

    self.assertEqual(test(128), block)

  def test_shrink_is_shown_even_if_the_test_is_then_skipped(self):
    @jsu.simulate_device(GPU)
    @jsu.adjust_blocks_for_smem("a", estimate=lambda a: 64 * a)
    def test(a):
      raise unittest.SkipTest

    with self.assertLogs(level="WARNING") as logs:
      self.assertRaises(unittest.SkipTest, test, 128)
    self.assertIn("shrunk a=128 to a=64", logs.output[0])

  def test_blocks_that_a_config_rejects_are_passed_over(self):
    need = lambda a, cost: Picky(a).a * cost
    with self.assertLogs() as logs:
      self.assertEqual(fit({"a": 128}, need, cost=64), {"a": 32})
    self.assertIn("passed over a=64: not 64", logs.output[0])
    with self.assertRaisesRegex(ValueError, "^not 64$"):
      fit({"a": 128}, need, cost=999)
    self.assertRaises(KeyError, fit, {"a": 128}, lambda a: {32: 0}[a])

  def test_rejection_does_not_undo_blocks_that_spill(self):
    need = lambda a: types.SimpleNamespace(bytes=Picky(a).a, spilled_bytes=999)
    self.assertEqual(fit({"a": 128}, need, avoid_spills=True), {"a": 128})

  def test_crash_is_not_passed_over(self):
    def need(a):
      if a == 64:
        raise refusals.NoVerdictError("the compiler crashed")
      return 0

    self.assertRaises(refusals.NoVerdictError, fit, {"a": 64}, need)

  def test_unknown_limit_is_not_guessed(self):
    with self.assertRaisesRegex(ValueError, "no known shared memory limit"):
      jsu.fit_blocks({"a": 1, "b": 1}, area,
                     device=jsu.Device("New", "cuda", None, None))

  @parameterized.parameters(
      ({"a": 0, "b": 1}, {}, "a must be a positive integer"),
      ({"a": 1, "b": 1.5}, {}, "b must be a positive integer"),
      ({}, {}, "blocks is empty"),
      ({"a": 1}, {}, r"needs \['b'\]"),
      ({"a": 1, "b": 1}, {"choices": {"c": [1]}}, "choices names 'c'"),
      ({"a": 1, "b": 1}, {"choices": {"a": []}}, "choices needs sizes"),
      ({"a": 1, "b": 1}, {"choices": {"a": [0]}}, "choices must be a positive"),
      ({"a": 1, "b": 1}, {"floor": -1}, "floor must be a positive"),
      ({"a": 1, "b": 1}, {"floor": {"c": 1}}, "floor names 'c'"),
      ({"a": 1, "b": 1}, {"scale": {"a": "c"}}, "scale names 'c'"),
      ({"a": 1, "b": 1}, {"scale": {"a": "b", "b": "a"}}, "follow and lead"),
  )
  def test_bad_input(self, blocks, options, message):
    with self.assertRaisesRegex((TypeError, ValueError), message):
      fit(blocks, **options)


class DecoratorTest(parameterized.TestCase):

  def setUp(self):
    super().setUp()
    self.enter_context(jsu.simulate_device(GPU))

  def test_positional_keyword_and_default_arguments(self):
    adjust = jsu.adjust_blocks_for_smem(("a", "b"), estimate=area)
    test = adjust(lambda other, a, b=128: (other, a, b))
    with self.assertLogs(level="WARNING") as logs:
      self.assertEqual(test("x", 128), ("x", 64, 64))
    self.assertIn("shrunk a=128, b=128 to a=64, b=64", logs.output[0])
    self.assertEqual(test(a=128, b=128, other="x"), ("x", 64, 64))
    self.assertEqual(adjust(lambda **kw: kw)(a=512, b=16), {"a": 256, "b": 16})
    with jsu.simulate_device("cpu"):
      self.assertEqual(test("x", 128), ("x", 128, 128))

  @parameterized.parameters(
      lambda a, b: {"a": a, "b": b}, lambda a, b: Sizes(a, b),
      lambda a, b: (("a", a), ("b", b)), lambda a, b: Pair(a, b),
      lambda a, b: collections.OrderedDict(a=a, b=b))
  def test_dotted_name_gets_a_copy_of_the_same_type(self, make):
    test = jsu.adjust_blocks_for_smem("sizes.a", estimate=area)(
        lambda sizes: sizes)
    given = make(128, 128)
    self.assertEqual(test(given), make(32, 128))
    self.assertIs(type(test(given)), type(given))
    self.assertEqual(given, make(128, 128))

  @parameterized.parameters([tuple], [list])
  def test_items(self, make):
    test = jsu.adjust_blocks_for_smem(
        ("blocks.0", "blocks.1"), estimate=lambda blocks: area(*blocks[:2]),
        floor={"blocks.1": 128})(lambda blocks: blocks)
    with self.assertLogs() as logs:
      self.assertEqual(test(make([128, 128, 256])), make([32, 128, 256]))
    self.assertIn("to blocks.0=32, blocks.1=128", logs.output[0])
    self.assertRaisesRegex(ValueError, "Unknown block 'blocks.1'", test, (64,))

  def test_items_of_items(self):
    test = jsu.adjust_blocks_for_smem(
        "x.tiles.1.0", estimate=lambda tiles: area(*tiles[1]))(lambda x: x)
    self.assertEqual(test({"tiles": ((1, 2), (128, 64))}),
                     {"tiles": ((1, 2), (64, 64))})

  def test_followers_need_not_be_listed_or_set(self):
    test = jsu.adjust_blocks_for_smem(
        "sizes.a", estimate=lambda sizes: sizes.a * 64,
        scale={"b": "a", "sizes.c": "sizes.a"})(lambda sizes: sizes)
    self.assertEqual(test(Sizes(128, 64)), Sizes(64, 32, None))

  def test_name_that_two_blocks_share_is_not_guessed(self):
    test = jsu.adjust_blocks_for_smem(("x.a", "y.a"), estimate=lambda a: a)(
        lambda x, y: None)
    with self.assertRaisesRegex(TypeError, r"needs \['a'\]"):
      test({"a": 16}, {"a": 32})

  @parameterized.parameters([None], [lambda a: 1])
  def test_overflow_reruns_the_body(self, estimate):
    tried = []

    @jsu.adjust_blocks_for_smem("a", estimate=estimate)
    async def test(a):
      tried.append(a)
      if a > 32:
        raise RuntimeError(OVERFLOW.format(a * 128))

    asyncio.run(test(128))
    self.assertEqual(tried, [128, 64, 32])

  @parameterized.parameters(
      RuntimeError("RESOURCE_EXHAUSTED: Out of memory"),
      AssertionError(OVERFLOW.format(5000)), unittest.SkipTest("own"))
  def test_other_failures_are_never_retried(self, error):
    tried = []

    @jsu.adjust_blocks_for_smem("a")
    def test(a):
      tried.append(a)
      raise RuntimeError(OVERFLOW.format(5000)) if a == 128 else error

    with self.assertRaises(type(error)) as caught:
      test(128)
    self.assertIs(caught.exception, error)
    self.assertEqual(tried, [128, 64])

  @parameterized.named_parameters(
      # Each has the error of each size, the sizes tried, and the test's end.
      ("shrunk_is_passed_over", {64: "overflow", 32: "refusal"},
       [64, 32, 16], None),
      ("is_never_a_skip", {64: "overflow", 32: "refusal", 16: "overflow"},
       [64, 32, 16], "refusal"),
      ("as_written_fails", {64: "refusal"}, [64], "refusal"),
      ("crash_fails", {64: "overflow", 32: "crash"}, [64, 32], "crash"),
      ("lacked_instruction_ends_it", {64: "overflow", 32: "wgmma"},
       [64, 32], "wgmma"))
  def test_refusal(self, ends, expected, end):
    errors = {
        "overflow": RuntimeError(OVERFLOW.format(5000)),
        "refusal": jsu.KernelError("a bad shape"),
        "wgmma": refusals.MissingFeatureError("it uses wgmma"),
        "crash": refusals.NoVerdictError("the compiler crashed")}
    tried, raised = [], None

    @jsu.adjust_blocks_for_smem("a")
    def test(a):
      tried.append(a)
      if a in ends:
        raise errors[ends[a]]

    try:
      test(64)
    except Exception as error:  # A skip too.
      raised = error
    self.assertEqual((tried, raised), (expected, errors.get(end)))

  @parameterized.parameters(
      ValueError("64 is only for an H100"), jsu.KernelError("only on Hopper"))
  def test_words_of_the_users_end_no_search(self, error):
    def need(a):
      if a == 64:
        raise error
      return 0

    self.assertEqual(jsu.fit_blocks({"a": 64}, need, device="L4"), {"a": 32})

  def test_generator_is_refused(self):
    def fixture(a=64):
      yield a

    with self.assertRaisesRegex(TypeError, "fixture is a generator"):
      jsu.adjust_blocks_for_smem("a")(fixture)

  @parameterized.parameters(("x.a", Picky(128)), ("x", 128))
  def test_blocks_that_a_config_rejects_fail_with_advice(self, name, given):
    @jsu.adjust_blocks_for_smem(name)
    def test(x):
      Picky(getattr(x, "a", x))
      raise RuntimeError(OVERFLOW.format(5000))

    with self.assertRaisesRegex(ValueError, "not 64") as caught:
      test(given)
    self.assertRegex(" ".join(caught.exception.__notes__), "=64.*`floor`")

  def test_choices(self):
    test = jsu.adjust_blocks_for_smem(
        "x.s", estimate=lambda s: 1200 * s, choices={"s": range(1, 5)})
    self.assertEqual(test(lambda x: x)({"s": 4}), {"s": 3})

  def test_reruns_stop_if_the_blocks_are_not_the_cause(self):
    runs = []

    @jsu.adjust_blocks_for_smem([f"x.{name}" for name in "abcdef"])
    def test(x):
      runs.append(x)
      raise RuntimeError(OVERFLOW.format(5000))

    with self.assertRaisesRegex(unittest.SkipTest, "stopped after 64 runs"):
      test(dict.fromkeys("abcdef", 128))
    self.assertLen(runs, 65)

  def test_reruns_go_on_while_the_need_falls(self):
    @jsu.adjust_blocks_for_smem(("a", "b", "c"))
    def test(a, b, c):
      if a * b * c > 4096:
        raise RuntimeError(OVERFLOW.format(a * b * c))
      return a, b, c

    self.assertEqual(test(256, 256, 256), (16, 16, 16))

  def test_skips_if_nothing_fits(self):
    @jsu.adjust_blocks_for_smem("a", floor=32)
    def test(a):
      raise RuntimeError(OVERFLOW.format(a * 1000))

    with self.assertRaises(unittest.SkipTest) as caught:
      test(128)
    self.assertEqual(
        str(caught.exception), "needs 32000 B of shared memory; Small GPU has"
        " 4096 B (smallest need, with a=32)")
    with jsu.simulate_device("cpu"), self.assertRaises(RuntimeError):
      test(128)

  @jsu.adjust_blocks_for_smem(("a", "b"), estimate=area)
  @parameterized.parameters((128, 128), (64, 256))
  def test_above_parameterized(self, a, b):
    self.assertEqual((a, b), (64, 64))

  def test_bad_input_fails_when_applied(self):
    with self.assertRaisesRegex(ValueError, "Unknown block 'c'.*'a', 'b'"):
      jsu.adjust_blocks_for_smem("c")(area)
    with self.assertRaisesRegex(TypeError, r"needs \['c'\]"):
      jsu.adjust_blocks_for_smem("a", valid=lambda c: c)(area)
    with self.assertRaisesRegex(ValueError, "floor must be a positive"):
      jsu.adjust_blocks_for_smem("a", floor=0)
    with self.assertRaisesRegex(TypeError, "parentheses"):
      jsu.adjust_blocks_for_smem(area)

  def test_unknown_field_fails_even_off_gpus(self):
    test = jsu.adjust_blocks_for_smem("sizes.z")(lambda sizes: None)
    with jsu.simulate_device("cpu"):
      with self.assertRaisesRegex(ValueError, "Unknown block 'sizes.z'"):
        test(Sizes(1, 1))

  @parameterized.parameters(
      (lambda: fit(["a"]), "must map names"),
      (lambda: fit({"a": 1}, None), "needs an estimate"),
      (lambda: fit({"a": 1}, "text"), "must be a function"),
      (lambda: fit({"a": 1}, []), "estimate is empty"),
      (lambda: fit({"a": 1, "b": 1}, a=2), "both a block and fixed"),
      (lambda: jsu.adjust_blocks_for_smem(["a", 1]), "names of arguments"),
      (lambda: jsu.skip_if_device_kind_matches("a", reason=1), "reason must"),
      (lambda: jsu.skip_if_errors(error_patterns="a", reason=1), "reason must"))
  def test_mistake_is_named(self, call, said):
    self.assertRaisesRegex((TypeError, ValueError), said, call)

  def test_largest_spill_of_any_kernel_counts(self):
    def need(a, device):
      return jsu.Measurement(tuple(
          jsu.Kernel("k", 1, spilled_bytes=spill) for spill in (1, 8 * a)),
                             device, True)

    self.assertEqual(fit({"a": 64}, need), {"a": 32})

  def test_blocks_are_shown_by_the_names_that_differ(self):
    self.assertEqual(format_blocks({"x.a": 1, "x.b": 2}), "a=1, b=2")
    self.assertEqual(format_blocks({"x.a": 1, "y.a": 2}), "x.a=1, y.a=2")


if __name__ == "__main__":
  absltest.main()
