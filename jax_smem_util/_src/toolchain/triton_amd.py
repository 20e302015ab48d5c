"""A process that takes Triton's LLVM code to machine code for an AMD GPU.

It is a process of its own since LLVM's errors go to its standard error alone.

Usage: python -P triton_amd.py REQUEST, a JSON file with "code" and "options"
"""

import importlib
import json
import pathlib
import sys
import types


def assemble(file: str) -> None:
  request = json.loads(pathlib.Path(file).read_bytes())
  options = types.SimpleNamespace(**request["options"])
  backend = importlib.import_module("triton.backends.amd.compiler").HIPBackend
  assembly = backend.make_amdgcn(request["code"], {}, options)
  backend.make_hsaco(assembly, {}, options)
  print(assembly)


if __name__ == "__main__":
  assemble(sys.argv[1])
