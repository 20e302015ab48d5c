"""Devices, decorators and estimates. Needs no other folder, and no jax._src."""
