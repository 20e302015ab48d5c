"""Writes what both forms of patch need: diffs, and JAX's boilerplate."""

import datetime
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


def test_target(name: str, *packages: str) -> str:
  """Returns a rule for JAX's tests/BUILD."""
  listed = "".join(
      f'        "{package}",\n' for package in ("absl/testing", *packages))
  return f"""
jax_py_test(
    name = "{name}",
    srcs = ["{name}.py"],
    deps = [
        "//jax",
        "//jax/_src:test_util",
    ] + py_deps([
{listed}    ]),
)
"""


def licence() -> str:
  """The notice that the Apache licence prescribes, and JAX checks for."""
  return f"""\
# Copyright {datetime.date.today().year} The JAX Authors.
#
# Licensed under the Apache License, Version 2.0 (the "License");
# you may not use this file except in compliance with the License.
# You may obtain a copy of the License at
#
#     https://www.apache.org/licenses/LICENSE-2.0
#
# Unless required by applicable law or agreed to in writing, software
# distributed under the License is distributed on an "AS IS" BASIS,
# WITHOUT WARRANTIES OR CONDITIONS OF ANY KIND, either express or implied.
# See the License for the specific language governing permissions and
# limitations under the License.

"""
