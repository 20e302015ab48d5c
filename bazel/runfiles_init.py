"""Hands an import of this repository's folder on to the package inside it.

Bazel puts the folder, which has the package's name, first on Python's path.
"""

import importlib.util
import pathlib
import sys

_spec = importlib.util.spec_from_file_location(
    __name__, pathlib.Path(__file__).with_name("jax_smem_util") / "__init__.py")
sys.modules[__name__] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
