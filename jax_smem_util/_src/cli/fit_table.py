"""The `fit` command: one kernel's need against each GPU's limit."""

import ast
from collections.abc import Callable, Iterable
import contextlib
import dataclasses
import functools
import inspect
import pkgutil
import re
import sys
from typing import Any

from jax_smem_util._src.compilers import errors
from jax_smem_util._src.compilers import measurement
from jax_smem_util._src.core import blocks
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import estimates

DEFAULT_DEVICES = ("A100", "A10", "L4", "H100", "B200", "RTX PRO 6000", "MI250",
                   "MI300X", "MI355X", "RX 7900", "RX 9070")

# For each known kernel, what `fit_blocks` may halve and by which rules.
_KNOWN: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "dot": (("m", "n", "k"), {}),
    "matmul": (("block_m", "block_n", "block_k"), {}),
    "attention_forward": (("block_q", "block_k"), {}),
    "attention_backward": (
        ("block_q_dkv", "block_kv_dkv", "block_q_dq", "block_kv_dq"),
        {"scale": {"block_q_dq": "block_kv_dkv"}}),  # Their grids must match.
    "paged_attention": (
        ("block_h", "pages_per_compute_block"),
        {"floor": {"pages_per_compute_block": 1},
         "valid": lambda pages_per_compute_block, page_size: (
             pages_per_compute_block * page_size >= 16)}),
}
KERNELS = tuple(_KNOWN)


@dataclasses.dataclass
class Row:
  """One GPU's result. `need` is None where `error` says why."""

  device: str
  arch: str | None
  limit: int
  need: int | None = None
  exact: bool = False
  fits: bool = False
  largest_blocks: dict[str, int] | None = None
  error: str | None = None


def rows(
    kernel: str, arguments: list[str], gpus: list[devices.Device],
    estimate_only: bool,
) -> list[Row]:
  """Fills in a row for each GPU, and shows progress on standard error."""
  args, kwargs = _parse_arguments(arguments)
  fill: Callable[[Row, devices.Device], None]
  if kernel in _KNOWN:
    _check_known(kernel, args, kwargs)
    fill = functools.partial(_fill_known, kernel, kwargs, estimate_only)
  else:
    if estimate_only:
      raise ValueError(f"Only {', '.join(KERNELS)} have an estimate.")
    fill = functools.partial(_fill_measured, _import(kernel), args, kwargs)
  result = []
  for i, gpu in enumerate(gpus, 1):
    if not estimate_only:
      print(f"[{i}/{len(gpus)}] {gpu.kind}", file=sys.stderr, flush=True)
    result.append(row := Row(gpu.kind, gpu.arch, gpu.known_limit()))
    try:
      fill(row, gpu)
    except (errors.KernelError, errors.MissingCompilerError) as error:
      row.error = str(error)
  return result


def _fill_measured(
    fn: Any, args: list[Any], kwargs: dict[str, Any], row: Row,
    gpu: devices.Device,
) -> None:
  # Passed whole, in case one of the function's keywords is `device`.
  result = measurement.measure(
      lambda args, kwargs: fn(*args, **kwargs), args, kwargs, device=gpu)
  row.need, row.exact, row.fits = result.bytes, result.exact, result.fits


def _fill_known(
    kernel: str, kwargs: dict[str, Any], estimate_only: bool, row: Row,
    gpu: devices.Device,
) -> None:
  need: Any = getattr(estimates, kernel)
  size = need(device=gpu, **kwargs)  # Also checks the sizes.
  if not estimate_only:
    from jax_smem_util._src.compilers import known_kernels

    try:
      size = known_kernels.measure(kernel, gpu, **kwargs).bytes
    except errors.MissingCompilerError as error:
      print(f"  Estimating instead. {error}", file=sys.stderr)
    else:
      need, row.exact = functools.partial(known_kernels.measure, kernel), True
  row.need, row.fits = size, size <= row.limit
  names, options = _KNOWN[kernel]
  fixed = {name: value for name, value in kwargs.items() if name not in names}
  with contextlib.suppress(blocks.NoFitError):
    row.largest_blocks = blocks.fit_blocks(
        {name: kwargs[name] for name in names},
        functools.partial(_need_if_runnable, need), device=gpu, **options,
        **fixed)


def _need_if_runnable(need: Any, **arguments: Any) -> Any:
  try:
    return need(**arguments)
  except errors.KernelError:  # Out of tensor memory, say: try smaller.
    return sys.maxsize


def _check_known(kernel: str, args: list[Any], kwargs: dict[str, Any]) -> None:
  params = dict(inspect.signature(getattr(estimates, kernel)).parameters)
  del params["device"]
  required = [name for name, p in params.items() if p.default is p.empty]
  unknown = [*map(str, args), *(kwargs.keys() - params.keys())]
  missing = [name for name in required if name not in kwargs]
  if unknown or missing:
    problem = (f"does not take {', '.join(unknown)}" if unknown
               else f"needs {', '.join(missing)}")
    raise ValueError(
        f"{kernel} {problem}. Its arguments, each given as NAME=VALUE, are"
        f" {', '.join(params)}.")
  kwargs["dtype"] = estimates.as_dtype(kwargs["dtype"])
  for name, value in kwargs.items():
    if params[name].default is False and value not in (True, False):
      raise ValueError(f"{name} must be true or false, got {value!r}.")


def _import(name: str) -> Any:
  if ":" not in name:
    raise ValueError(
        f"Unknown kernel {name!r}. Give module:function, or one of"
        f" {', '.join(KERNELS)}.")
  try:
    return pkgutil.resolve_name(name)
  except (ImportError, AttributeError, ValueError) as error:
    raise ValueError(f"Cannot import {name}: {error}") from None


def _parse_arguments(words: list[str]) -> tuple[list[Any], dict[str, Any]]:
  args, kwargs = [], {}
  for word in words:
    name, is_keyword, text = word.partition("=")
    if is_keyword:
      kwargs[name] = _parse_value(text)
    else:
      args.append(_parse_value(word))
  return args, kwargs


def _parse_value(text: str) -> Any:
  """Reads "float16[128,64]" as an array, and "64" or "true" as themselves."""
  if match := re.fullmatch(r"(\w+)\[(.*)\]", text):
    import jax

    sizes = re.split(r"[,x\s]+", match[2].strip()) if match[2].strip() else []
    if not all(size.isdigit() and int(size) > 0 for size in sizes):
      raise ValueError(f"{text}: a shape is positive sizes, as in f16[128,64].")
    dtype = bool if match[1] == "bool" else estimates.as_dtype(match[1])
    return jax.ShapeDtypeStruct(tuple(map(int, sizes)), dtype)
  try:
    is_constant = text.lower() in ("true", "false", "none")
    return ast.literal_eval(text.capitalize() if is_constant else text)
  except (ValueError, SyntaxError):
    return text


def format_rows(results: list[Row]) -> str:
  has_blocks = any(row.largest_blocks for row in results)
  table = [["GPU", "need", "limit", "need / limit", "fits", "figure",
            "largest blocks that fit" if has_blocks else ""]]
  for row in results:
    if row.need is None:
      table.append([row.device, "-", str(row.limit), "", "-", "error", ""])
      continue
    filled = min(10, -(-10 * row.need // row.limit))
    table.append([
        row.device, str(row.need), str(row.limit),
        f"[{'#' * filled:.<10}] {row.need / row.limit:4.0%}",
        "yes" if row.fits else "NO", "exact" if row.exact else "estimated",
        blocks.format_blocks(row.largest_blocks or {})
        or ("none" if has_blocks else "")])
  errors = dict.fromkeys(row.error for row in results if row.error)
  return "\n\n".join([align(table, right=(1, 2)), *errors])


def align(table: list[list[str]], right: Iterable[int] = ()) -> str:
  widths = [max(map(len, column)) for column in zip(*table)]
  return "\n".join(
      "  ".join(cell.rjust(width) if i in right else cell.ljust(width)
                for i, (cell, width) in enumerate(zip(line, widths))).rstrip()
      for line in table)
