"""Bazel's built-in Python rules, for a WORKSPACE that has no rules_python.

A `load` cannot be optional. So our files load @jax_smem_util//python:defs.bzl,
which is this file unless that name is mapped to rules_python, as MODULE.bazel
and a WORKSPACE's `repo_mapping` do.
"""

def py_library(**kwargs):
    native.py_library(**kwargs)

def py_test(**kwargs):
    native.py_test(**kwargs)
