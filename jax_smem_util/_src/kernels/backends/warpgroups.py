"""Works out the registers that each warpgroup of a Mosaic GPU kernel asks for.

A request sits in branches that depend on the thread. Their conditions are
computed for each warpgroup's first thread, as far as they can be.
"""

from collections.abc import Callable, Sequence
import dataclasses
import operator
import re

from jaxlib.mlir import ir

from jax_smem_util._src.kernels import launches

THREADS = 128  # In a warpgroup, which is one of Pallas's threads.
# No negative number is followed, so signed and unsigned operations agree.
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "index_cast": int, "index_castui": int, "extui": int,
    "addi": operator.add, "subi": operator.sub, "muli": operator.mul,
    "divui": operator.floordiv, "divsi": operator.floordiv,
    "remui": operator.mod, "remsi": operator.mod, "shrui": operator.rshift,
    "andi": operator.and_, "ori": operator.or_, "xori": operator.xor,
    "minsi": min, "maxsi": max,
    "select": lambda condition, yes, no: yes if condition else no}
_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
_PREDICATES = (operator.eq, operator.ne, *_ORDERS, *_ORDERS)


def with_requests(
    launch: launches.Launch, ops: Sequence[ir.Operation]
) -> launches.Launch:
  """Adds what the operations `ops` ask for, if anything, to `launch`."""
  requests = {op: count for op in ops if (count := _request(op))}
  groups = launch.threads // THREADS
  if not requests or not groups:
    return launch
  start = launches.registers_at_start(groups)
  counts, is_sure = [], True
  for group in range(groups):
    thread = _Thread(launch.block, group * THREADS)
    reached = {op: thread.reaches(op) for op in requests}
    its_counts = {requests[op] for op in requests if reached[op] is not False}
    if len(its_counts) > 1:  # As a rule, one gives way to all the others.
      usual = [max(requests.values())] * (groups - 1) + [min(requests.values())]
      return dataclasses.replace(launch, requests=tuple(usual))
    counts.append(min(its_counts, default=start))
    is_sure &= None not in reached.values()
  return dataclasses.replace(
      launch, requests=tuple(counts), requests_are_sure=is_sure)


def _request(op: ir.Operation) -> int | None:
  if op.name.endswith("nvvm.setmaxregister"):
    return op.attributes["regCount"].value
  if op.name.endswith("inline_asm"):
    code = op.attributes["asm_string"].value
    if match := re.search(r"setmaxnreg\S+ (\d+)", code):
      return int(match[1])
  return None


class _Thread:
  """Works out the values that one thread computes from its place in the block.

  A value that depends on anything else is None.
  """

  def __init__(self, block: tuple[int, int, int], number: int):
    x, y, _ = block
    place = (number % x, number // x % y, number // (x * y))
    self._axes = {"thread_id": place, "block_dim": block}
    self._values: dict[ir.Value, int | None] = {}

  def reaches(self, op: ir.Operation) -> bool | None:
    """Whether the thread comes to `op`, or None. Loops are taken to run."""
    answer: bool | None = True
    while parent := op.parent:
      if parent.name.endswith(("scf.if", "scf.index_switch")):
        taken = self._branch_taken(parent)
        if taken is None:
          answer = None
        elif op.block.region != taken:
          return False
      op = parent
    return answer

  def _branch_taken(self, op: ir.Operation) -> ir.Region | None:
    value = self._value(op.operands[0])
    if value is None:
      return None
    if op.name.endswith("scf.if"):
      return op.regions[0 if value else 1]
    default, *others = op.regions
    return dict(zip(op.attributes["cases"], others)).get(value, default)

  def _value(self, value: ir.Value) -> int | None:
    if value not in self._values:
      is_result = not isinstance(value.owner, ir.Block)
      found = self._result(value.owner.operation) if is_result else None
      is_plain = found is not None and 0 <= found < 2**31
      self._values[value] = found if is_plain else None
    return self._values[value]

  def _result(self, op: ir.Operation) -> int | None:
    name = op.name.rpartition(".")[2]
    if name == "constant":
      constant = getattr(op.attributes["value"], "value", None)
      return constant if isinstance(constant, int) else None
    if name in self._axes:
      axis = str(op.attributes["dimension"]).removesuffix(">")[-1]
      return self._axes[name]["xyz".index(axis)]
    if op.name.endswith("nvvm.shfl.sync"):  # It hands on one lane's value.
      is_first = "idx" in str(op.attributes["kind"]) and (
          self._value(op.operands[2]) == 0)
      return self._value(op.operands[1]) if is_first else None
    function = _ARITHMETIC.get(name)
    if name == "cmpi":
      function = _PREDICATES[op.attributes["predicate"].value]
    if function is None:
      return None
    operands = [self._value(operand) for operand in op.operands]
    if name == "andi" and 0 in operands:  # Whatever the other may be.
      return 0
    if None in operands or (name[:3] in ("div", "rem") and not operands[1]):
      return None
    return function(*operands)
