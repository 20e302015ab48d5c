"""Names tests as a baseline does, and tells which are left out or gone."""

import collections
from collections.abc import Collection
import itertools
import os
import pathlib
import re

from jax_smem_util._src.common import text
from jax_smem_util._src.results import paths
from jax_smem_util._src.results import results

_NO_SOURCES = re.compile(r"\..*|build|dist|node_modules|venv|site-packages")


class Selection:
  """The part of a suite that one run collected."""

  def __init__(
      self, suite: results.Suite, stored: Collection[str], root: pathlib.Path
  ):
    """`stored` are the baseline's tests, whose files are under `root`."""
    self._folders = {root, *(pathlib.Path(file).parent for file in suite.files)}
    self._stored = {test.partition("::")[0] for test in stored}
    self._names = _name_files(suite.files, self._stored)
    self._collected = set(self._names.values())
    self._known = set(itertools.starmap(self.name, suite.collected))
    self._elsewhere = self._find(self._stored - self._collected)

  def name(self, test_id: str, file: str) -> str:
    """Returns a test's name in the baseline.

    pytest's id will not do, as its path depends on where pytest was started.
    """
    if not file:
      return test_id
    _, colons, name = test_id.partition("::")
    file = self._names.get(file) or paths.within_package(file)
    return file + colons + text.without_machine(name)

  def exists(self, test: str) -> bool:
    """Whether a test that did not run is still there, as far as we can see."""
    parts = test.split("::")
    if parts[0] not in self._collected:
      return parts[0] in self._elsewhere
    # pytest does not look inside a class that no argument names.
    return any("::".join(parts[:end]) in self._known
               for end in range(2, len(parts) + 1))

  def _find(self, names: set[str]) -> set[str]:
    """Returns those of `names` whose files exist, but were not collected."""
    found: set[str] = set()
    for top in self._folders if names else ():
      if self._folders.intersection(top.parents):
        continue
      for folder, inner, files in os.walk(top):
        inner[:] = itertools.filterfalse(_NO_SOURCES.fullmatch, inner)
        for path in (os.path.join(folder, file) for file in files):
          if path.endswith(".py") and path not in self._names:
            found.update(names.intersection(_names_for(path)))
    return found


def _names_for(file: str) -> list[str]:
  """Lists the names that a file could have, from the shortest to its path."""
  parts = pathlib.Path(file).parts
  least = len(pathlib.Path(paths.within_package(file)).parts)
  return ["/".join(parts[-count:]) for count in range(least, len(parts) + 1)]


def _name_files(files: Collection[str], stored: set[str]) -> dict[str, str]:
  """Gives each file its name in the baseline, or else the shortest free one."""
  depths = collections.defaultdict(list)
  for file in files:
    for name in _names_for(file):
      depths[name].append(file.count("/"))
  names = {}
  for file in files:
    free = [name for name in _names_for(file)
            if sum(depth <= file.count("/") for depth in depths[name]) == 1]
    names[file] = max(stored.intersection(free), key=len, default=free[0])
  return names
