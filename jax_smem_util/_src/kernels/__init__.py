"""Finds kernels, has them compiled, and judges their launches."""
