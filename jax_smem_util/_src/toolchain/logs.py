"""Reads XLA's log, which alone has some facts about a kernel's machine code.

Logs change between releases. So silence means "unknown", never "none".
"""

import re

# What each platform's compiler is asked to log, as TF_CPP_VMODULE takes it.
_TRITON = "xtile_compiler=2,fusion_emitter=2"
VERBOSITY = {"cuda": f"{_TRITON},subprocess_compilation=2,nvjitlink=3",
             "rocm": f"{_TRITON},gpu_compiler=5,amdgpu_backend=2"}

_RECORD = r"[IWE]\d{4} [\d:.]+ +\d+ (\w+)\.\w+:(\d+)\] "
_MORE_LINES = r"(?:\n(?:[ \t]|ptxas |info ).*)*"
_ERROR = re.compile(r"(?i)\berror\b|fatal|failed|^F\d{4} ")
_PTXAS_SPILLS = re.compile(
    r"Function properties for (\S+)\n.* (\d+) bytes spill stores")
# In XLA's log, and in the assembly that Triton gives.
_AMD_SPILLS = re.compile(
    r"(?:spilling: SGPR=\d+, VGPR=|vgpr_spill_count: )(\d+)")
_AMD_REGISTER = 4  # Bytes for each thread.
# XLA logs LLVM's errors and remarks alike, and reports success after either.
_LLVM_ERRORS = re.compile(
    "<inline asm>|could(n't| not) allocate|ran out of registers|exceeds limit"
    "|requires more registers|invalid operand for inline asm|in function \\w")
# Whatever else has a place in the code is an optimizer's remark.
_LLVM_REMARKS = re.compile(
    r"^.+:\d+:\d+: |^codegen with no subarch|^Linking two modules")


def without_records(log: str) -> str:
  """Returns what a compiler printed of its own accord, such as its errors."""
  return re.sub(rf"(?m)^{_RECORD}.*{_MORE_LINES}", "", log).strip()


def errors(log: str) -> str:
  """Returns the lines in which a compiler itself has told of an error."""
  lines = without_records(log).splitlines()
  return "\n".join(filter(_ERROR.search, lines))


def is_from_a_cache(log: str) -> bool:
  """Whether AMD's compiler had made this code before, and so said nothing."""
  return "HSACO cache hit for module 'LLVM" in log


def shared_bytes(log: str) -> int | None:
  """Returns the need of the Triton kernel that was compiled."""
  match = re.search(r"Shared memory usage: (\d+) B", log)
  return int(match[1]) if match else None


def spilled_bytes(log: str) -> int | None:
  """Returns what each thread spills, by ptxas's words or by AMD's compiler."""
  # The kernel's, and those of what it calls. XLA may log them twice.
  if stores := dict(_PTXAS_SPILLS.findall(log)):
    return sum(map(int, stores.values()))
  if match := _AMD_SPILLS.search(log):
    return _AMD_REGISTER * int(match[1])
  return 0 if "No register spilling detected in LLVM" in log else None


def registers(log: str) -> int | None:
  """Returns how many each thread has, by ptxas's words."""
  return max(map(int, re.findall(r"Used (\d+) registers", log)), default=None)


def llvm_verdict(log: str) -> tuple[str, str]:
  """Returns what AMD's compiler has against a kernel, and any doubt of that."""
  records = re.findall(rf"(?m)^{_RECORD}(.*{_MORE_LINES})", log)
  # It counts each function's instructions, which shows where its words appear.
  places = {(file, line) for file, line, words in records
            if words.endswith("instructions in function")}
  if not places:
    return "", "this release of AMD's compiler gives no verdict on them"
  said = [words for file, line, words in records if (file, line) in places]
  if errors := [words for words in said if _LLVM_ERRORS.search(words)]:
    return "\n".join(errors), ""
  if unknown := [words for words in said if not _LLVM_REMARKS.search(words)]:
    return "", f"AMD's compiler said {unknown[0]!r:.200}, which may be an error"
  return "", ""
