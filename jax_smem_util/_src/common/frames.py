"""Says whose code a frame is running. This file imports no JAX.

Code has one of three owners:

- A library, such as NumPy, pytest or JAX itself, chooses no kernel. So whoever
  calls it answers for what it does.
- Test code is what the runner collects or is given, and any other file of the
  user's that has "test" in its path.
- The code under test is everything else.
"""

from collections.abc import Iterator
import inspect
import itertools
import pathlib
import re
import sys
import traceback
import types

from jax_smem_util._src.common import patching

_OURS = __name__.partition(".")[0]
# `_sitebuiltins` has `exit`, with which a script may fail.
_ASSERTION_LIBRARIES = re.compile(
    r"(_?pytest\w*|unittest|absl|chex|hypothesis|_sitebuiltins"
    r"|(numpy|torch|pandas)\._?testing|jax\.(_src\.)?(public_)?test_util)\b")
# JAX's experimental folder is left out, as it has kernels of its own.
_OTHER_LIBRARIES = re.compile(
    r"(jax(?!\.experimental)|jaxlib|jax_smem_util|pluggy|xdist|numpy|scipy"
    r"|ml_dtypes|pandas|sklearn|torch|matplotlib|h5py|safetensors)\b")
# These can run a computation that they were handed earlier.
_DEFERRING_LIBRARIES = re.compile(
    r"(threading|concurrent|asyncio|subprocess|multiprocessing|jax_smem_util"
    r"|jax\._src\.(stages|export|pallas))\b")
# These turn objects into text, for a log or for a failed assertion's message.
_MESSAGE_MAKERS = re.compile(
    r"(logging|unittest\.util)$|_pytest\.(_io|assertion\.(?!rewrite))")
# The functions from which a runner calls a test, a set-up or a teardown.
_RUNNER_FUNCTIONS = re.compile(
    r"pytest_(runtest_\w+|fixture_setup|make_collect_report)"
    r"|_call(TestMethod|SetUp|TearDown|Cleanup)|_handle(Class|Module)\w+"
    r"|_tearDownPreviousClass")

# All of JAX, but for the parts that ask about the device as a user's code does.
_JAXS_MACHINERY = re.compile(
    r"jax(lib)?\.(?!.*(test_util|gpu_info|cudnn|pallas|mosaic))")
# The functions of JAX, as "module:name", that only pass on a caller's question.
_JAXS_MESSENGERS = re.compile(
    r"jax\.(_src\.)?(tree|tree_util|traceback_util):"
    r"|jax\..*:(default_backend|platform_dependent)$")
# Our compilers' workers and xdist's have a run of their own. The `platform`
# module only asks `file` about the interpreter.
_HARMLESS_PARENTS = (_OURS, "execnet", "platform")

# JAX's tracebacks hold code and no frames, so these go by the file's path.
_OUR_FOLDER = re.escape(f"{pathlib.Path(__file__).parents[1]}/")
_PALLAS_FILES = re.compile(r"/jax/(_src/pallas|experimental/mosaic/gpu)/")
_LAUNCHING_FILES = re.compile(
    rf"/jax/_src/|/mosaic/gpu/\w+\.py|{_OUR_FOLDER}|/contextlib\.py"
    r"|/cutlass/(jax|cutlass_dsl)/")

_test_sources: dict[str, bytes] = {}


def add_test_code(file: str, source: bytes) -> None:
  """Notes that `file` is test code, and its text as it is being imported."""
  _test_sources[file] = source


def source_of_test_code(file: str) -> bytes | None:
  """Returns the text that was imported, or None if `file` is no test code."""
  return _test_sources.get(file)


def is_pallas_file(file: str) -> bool:
  return _PALLAS_FILES.search(file) is not None


def is_launching_file(file: str) -> bool:
  """Whether its code only carries a call from the user's code to a kernel."""
  return _LAUNCHING_FILES.search(file) is not None


def is_jaxs_machinery(module: str) -> bool:
  """Whether a module must see the real device, and not a simulated one."""
  return _JAXS_MACHINERY.match(module) is not None


def module_of(frame: types.FrameType) -> str:
  return frame.f_globals.get("__name__", "")


def is_assertion_library(module: str) -> bool:
  return _ASSERTION_LIBRARIES.match(module) is not None


def is_library(module: str) -> bool:
  return (module.partition(".")[0] in sys.stdlib_module_names
          or is_assertion_library(module)
          or _OTHER_LIBRARIES.match(module) is not None)


def launches_nothing(module: str) -> bool:
  """Whether its functions launch a kernel only if they are given one."""
  return is_library(module) and not _DEFERRING_LIBRARIES.match(module)


def is_standard_library(frame: types.FrameType) -> bool:
  return module_of(frame).partition(".")[0] in sys.stdlib_module_names


def is_test_code(frame: types.FrameType) -> bool:
  return frame.f_code.co_filename in _test_sources


def is_users(frame: types.FrameType) -> bool:
  """Whether it runs test code or the code under test."""
  return is_test_code(frame) or not is_library(module_of(frame))


def stack() -> Iterator[types.FrameType]:
  """Yields the frames that led to the caller, the nearest first."""
  frame = inspect.currentframe()
  while frame := frame and frame.f_back:
    yield frame


def callers(skipping: str) -> Iterator[types.FrameType]:
  """Yields the stack, without the module `skipping` and its patches' frames."""
  for frame in stack():
    if module_of(frame) not in (__name__, patching.__name__, skipping):
      yield frame


def asking_module(skipping: str) -> str:
  """Returns the module that has asked JAX a question about its device."""
  for frame in callers(skipping):
    module = module_of(frame)
    if not _JAXS_MESSENGERS.match(f"{module}:{frame.f_code.co_name}"):
      return module
  return ""


def is_starting_a_harmless_child(skipping: str) -> bool:
  """Whether the process that is being started can hide no kernel."""
  packages = (module_of(frame).partition(".")[0] for frame in callers(skipping))
  parent = next((name for name in packages if name != "subprocess"), "")
  return parent in _HARMLESS_PARENTS


def is_making_a_message() -> bool:
  """Whether the running code only supplies words, as a `__repr__` may."""
  return any(_MESSAGE_MAKERS.match(module_of(frame)) for frame in stack())


def users_stack() -> list[types.FrameType]:
  """Lists the user's frames within the running test, the nearest first."""
  found = []
  for frame in stack():
    if _RUNNER_FUNCTIONS.fullmatch(frame.f_code.co_name):
      break
    if is_users(frame):
      found.append(frame)
  return found


def passed_by(error: BaseException) -> list[tuple[types.FrameType, int]]:
  """Lists the frames and lines of a traceback, from where `error` arose."""
  return list(traceback.walk_tb(error.__traceback__))[::-1]


def arose_in_test_code(error: BaseException) -> bool:
  """Whether the user's frame that is nearest to `error` runs test code."""
  users = [frame for frame, _ in passed_by(error) if is_users(frame)]
  return any(map(is_test_code, users[:1]))


def is_assertion_of_test_code(error: BaseException) -> bool:
  """Whether test code raised `error`, itself or by an assertion library."""
  passed = (frame for frame, _ in passed_by(error))
  libraries = itertools.takewhile(lambda frame: not is_users(frame), passed)
  # An `assert` inside NumPy or JAX is a fault of theirs.
  others = [name for name in map(module_of, libraries)
            if not name.startswith(_OURS)]
  return arose_in_test_code(error) and all(
      map(is_assertion_library, others[:1]))
