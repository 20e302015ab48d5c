"""Sizes what `fit` is about, with a process of its own for each GPU.

A library may ask once which GPU it is on, and keep the answer. So the user's
code is imported anew for each GPU. It may set JAX's variables first, and JAX
answers as that GPU as soon as it is imported.
"""

from collections.abc import Iterator
import contextlib
import dataclasses
from multiprocessing import connection
import os
import sys
import time
import traceback
from typing import Any

from jax_smem_util._src.common import errors
from jax_smem_util._src.common import patching
from jax_smem_util._src.common import processes
from jax_smem_util._src.core import blocks
from jax_smem_util._src.core import devices
from jax_smem_util._src.core import outcomes
from jax_smem_util._src.core import refusals
from jax_smem_util._src.fitting import subjects
from jax_smem_util._src.kernels import measurement
from jax_smem_util._src.results import caveats
from jax_smem_util._src.toolchain import xla

_SLOW = 3  # Seconds after which each compile is announced.
_FOR_A_CANDIDATE = 120  # Seconds, unless the user sets a limit.
_EXPECTED = (errors.InputError, errors.MissingCompilerError,
             refusals.KernelError)


class Sizer:
  """Asks a `Subject` about any GPU, and remembers the answers."""

  def __init__(self, name: str, words: list[str], estimate_only: bool):
    self.name, self.is_known = name, name in subjects.KNOWN
    self._words, self._estimate_only = words, estimate_only
    self._start = time.monotonic()
    self._answers: dict[object, Any] = {}
    self._process: _Process | None = None
    self._on_exit = contextlib.ExitStack()
    self._known = None
    if self.is_known or estimate_only:  # None of the user's code is run.
      self._known = subjects.Subject(name, words, estimate_only)

  def __enter__(self) -> "Sizer":
    self._on_exit.enter_context(_without_logs())
    return self

  def __exit__(self, *exc_info: object) -> None:
    self._on_exit.close()
    self._stop()

  def _stop(self) -> None:
    if self._process:
      self._process.stop()

  def numbers(self, gpu: devices.Device) -> dict[str, int]:
    return self._ask(gpu, "numbers", {})

  def size(
      self, gpu: devices.Device, changes: dict[str, int]
  ) -> measurement.Measurement:
    """Raises KernelError if the GPU refuses it, or if it raises itself."""
    return self._ask(gpu, "size", {
        name: value for name, value in changes.items()
        if value != self.numbers(gpu).get(name)})

  def arguments(
      self, gpu: devices.Device, changes: dict[str, int]
  ) -> tuple[dict[str, Any], list[str]]:
    return self._ask(gpu, "arguments", changes)

  def _ask(
      self, gpu: devices.Device, question: str, changes: dict[str, int]
  ) -> Any:
    key = (gpu, question, *sorted(changes.items()))
    if key not in self._answers:
      is_slow = question == "size" and time.monotonic() - self._start > _SLOW
      if changes and is_slow and not self._estimate_only:
        print(f"  trying {blocks.format_blocks(changes)} on {gpu.kind}",
              file=sys.stderr, flush=True)
      if self._known:
        self._answers[key] = _answer(self._known, gpu, question, changes)
      else:
        self._answers[key] = self._process_for(gpu).ask(question, changes)
    if isinstance(self._answers[key], Exception):
      raise self._answers[key]
    return self._answers[key]

  def _process_for(self, gpu: devices.Device) -> "_Process":
    """Returns the child for `gpu`. Only one is kept, as each is large."""
    if not (self._process and self._process.serves(gpu)):
      self._stop()
      self._process = _Process(gpu, self.name, self._words)
    return self._process


@contextlib.contextmanager
def _without_logs() -> Iterator[None]:
  """Silences the warnings of a search, which `fit` shows in its rows."""
  with (patching.setting(outcomes.logger, "disabled", True),
        patching.setting(caveats.logger, "disabled", True)):
    yield


def _answer(
    subject: subjects.Subject, gpu: devices.Device, question: str,
    changes: dict[str, int],
) -> Any:
  try:
    if question == "size":
      return subject.size(gpu, changes)
    if question == "arguments":
      return subject.arguments(changes)
    return subject.numbers
  except _EXPECTED as error:
    return error


class _Process(processes.Child):
  """A child that imports the user's code as one GPU, and answers for it."""

  def __init__(self, gpu: devices.Device, name: str, words: list[str]):
    self._gpu, self._has_imported = gpu, False
    # Its output goes with our errors, which keeps --json clean.
    super().__init__(
        [sys.executable, "-uP", "-m", __name__], talks=True,
        stdout=sys.__stderr__, env=os.environ | processes.python_path())
    self.connection.send((gpu, name, words))

  def serves(self, gpu: devices.Device) -> bool:
    return gpu == self._gpu and self.is_running

  def ask(self, question: str, changes: dict[str, int]) -> Any:
    limit = xla.timeout(_FOR_A_CANDIDATE) if changes else xla.timeout()
    try:
      if not self._has_imported:  # That is not timed.
        self.connection.send(("numbers", {}))
        self.connection.recv()
        self._has_imported = True
      self.connection.send((question, changes))
      if self.connection.poll(limit):
        return self.connection.recv()
      self.stop()
      return refusals.KernelError(
          f"it was stopped after {limit:g} s. To wait for longer, set"
          f" {xla.TIMEOUT_VARIABLE}.")
    except (EOFError, ConnectionError):
      self.stop()
      return refusals.NoVerdictError(
          f"{self._gpu.kind} has no figure: the process that traces the"
          f" function ended with status {self.process.returncode}")


def _serve(socket: connection.Connection) -> None:
  gpu, name, words = socket.recv()
  subject, has_guessed, poses = None, False, []
  with contextlib.ExitStack() as stack:
    stack.enter_context(contextlib.suppress(EOFError))
    stack.enter_context(_without_logs())
    stack.enter_context(devices.assume(gpu))
    patching.when_imported("jax", lambda _: poses.append(
        stack.enter_context(measurement.posing(gpu))))
    while True:
      question, changes = socket.recv()
      try:
        subject = subject or subjects.Subject(name, words, False)
        answer = _answer(subject, gpu, question, changes)
      except _EXPECTED as error:
        answer = error
      except Exception:
        answer = RuntimeError(traceback.format_exc())
      if isinstance(answer, measurement.Measurement):
        # The code may have kept a guess that it read earlier.
        guess = caveats.guessed_cores(gpu.kind, poses[0].core_count)
        has_guessed |= poses[0].has_read_a_guess or guess in answer.notes
        if has_guessed:
          notes = tuple(dict.fromkeys([*answer.notes, guess]))
          answer = dataclasses.replace(answer, exact=False, notes=notes)
      socket.send(answer)


if __name__ == "__main__":
  _serve(connection.Connection(int(sys.argv[1])))
