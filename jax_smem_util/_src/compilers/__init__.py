"""Finds a function's kernels, and asks a compiler what each needs."""
