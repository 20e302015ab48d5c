"""Devices, decorators and estimates. It stands alone, on public JAX."""
