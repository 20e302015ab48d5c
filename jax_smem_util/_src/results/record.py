"""Appends each skip and shrink to a file, as one line of JSON."""

import hashlib
import json
import os
import pathlib
import re
import sys
import traceback
from typing import Any
import unittest

from jax_smem_util._src.core import outcomes

FORMAT_VERSION = 1


def line_of(outcome: outcomes.Outcome) -> dict[str, Any]:
  test, device = _running_test(outcome.test), outcome.device
  need = outcome.need or outcomes.Need(device, None, device.smem_limit, False)
  line: dict[str, Any] = {
      "version": FORMAT_VERSION,
      "test": test + (" (some examples)" if outcome.one_example else ""),
      "device": device.kind,
      "outcome": "shrunk" if outcome.after else "skipped",
      "requested": need.requested,
      "available": need.available,
      "exact": None if need.requested is None else need.exact,
      "reason": outcome.reason,
  }
  if outcome.after:
    line |= {"before": outcome.before, "after": outcome.after,
             "case": _case(outcome)}
  return line


def append(file: pathlib.Path, line: dict[str, Any] | None = None) -> None:
  """Appends a line to the record.

  With no line it only makes the file, which shows that there was a run.
  """
  data = json.dumps(line, default=str).encode() + b"\n" if line else b""
  try:
    # One unbuffered write in append mode stays whole beside other writers'.
    with open(file, "a+b", buffering=0) as stream:
      if data and stream.seekable() and stream.seek(0, os.SEEK_END):
        stream.seek(-1, os.SEEK_END)
        if stream.read(1) != b"\n":  # A killed run left half a line.
          data = b"\n" + data
      stream.write(data)
  except OSError as error:
    raise OSError(
        f"Cannot write the record to {file}: {error.strerror}. Set"
        " JAX_SMEM_REPORT or --smem-report to a file in a writable folder."
    ) from None


def _running_test(function: Any) -> str:
  """Names the running test, with its parameters."""
  case = _running_case()
  subtest = getattr(case, "_subtest", None)
  if name := os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]:
    if case is None or case._testMethodName in name:
      return name + (subtest.id().removeprefix(case.id()) if subtest else "")
  if case is None:
    return getattr(function, "__qualname__", "(outside any test)")
  return name_of(subtest or case)


def name_of(case: unittest.TestCase) -> str:
  name = re.sub(" at 0x[0-9a-f]+", "", case.id())  # The same in every run.
  return name.replace("__main__", pathlib.Path(sys.argv[0]).stem, 1)


def _running_case() -> Any:
  for frame, _ in traceback.walk_stack(None):
    if "self" in frame.f_code.co_varnames[:1] and isinstance(
        case := frame.f_locals.get("self"), unittest.TestCase):
      return case
  return None


def _case(outcome: outcomes.Outcome) -> str:
  """A digest that two shrunk cases share if they ran the very same test."""
  import numpy as np

  function = (getattr(outcome.test, "__module__", ""),
              getattr(outcome.test, "__qualname__", ""))
  if function[0] == "__main__":
    function = (sys.argv[0], function[1])
  with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
    text = repr((function, type(_running_case()).__qualname__,
                 sorted((outcome.arguments or {}).items())))
  return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
