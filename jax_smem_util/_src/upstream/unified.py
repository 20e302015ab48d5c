"""Writes the difference between two texts as git does."""

import difflib


def diff(name: str, old: str | None, new: str) -> str:
  if old == new:
    return ""
  header = f"diff --git a/{name} b/{name}\n"
  header += "new file mode 100644\n" if old is None else ""
  lines = difflib.unified_diff(
      (old or "").splitlines(keepends=True), new.splitlines(keepends=True),
      "/dev/null" if old is None else f"a/{name}", f"b/{name}")
  return header + "".join(
      line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
      for line in lines)
