"""The sentences that qualify a result, the same wherever they are shown."""

from collections.abc import Sequence
import functools
import logging

logger = logging.getLogger(__name__)


@functools.cache
def warn_once(note: str) -> None:
  logger.warning("%s", note)


def unassembled(cause: str) -> str:
  return f"Instructions were not checked: {cause}."


def guessed_cores(device: str, cores: int | None) -> str:
  return (f"The code read the count of cores of {device}, and {cores} is a"
          " guess. Name the exact product, or give a Device its core_count.")


def lost(kernel: str, device: str, dropped: Sequence[str], total: int) -> str:
  return (f"On {device}, {kernel} loses {len(dropped)} of its {total}"
          f" configurations to shared memory: {'; '.join(dropped)}.")


def spill(kernel: str, device: str, spilled_bytes: int | None) -> str:
  return (f"On {device}, {kernel} spills {spilled_bytes} B of registers a"
          " thread, which is likely to make it slow.")
