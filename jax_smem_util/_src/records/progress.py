"""How far a run has come, for the `check` command that waits for it."""

import dataclasses
import json
import pathlib


@dataclasses.dataclass(frozen=True)
class Progress:
  """Written as each test starts.

  Attributes:
    test: The test that is starting.
    ended: How many have ended.
    total: How many there are, or 0 if that is not known.
    compiled: How many kernels were not in the cache.
  """

  test: str = ""
  ended: int = 0
  total: int = 0
  compiled: int = 0

  def write(self, results_file: pathlib.Path) -> None:
    draft = results_file.with_suffix(".draft")
    draft.write_text(json.dumps(dataclasses.asdict(self)))
    draft.replace(results_file.with_suffix(".progress"))

  @classmethod
  def read(cls, results_file: pathlib.Path) -> "Progress":
    file = results_file.with_suffix(".progress")
    return cls(**json.loads(file.read_text())) if file.exists() else cls()
