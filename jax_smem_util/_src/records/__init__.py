"""Writes, reads and compares the record and the kernel list."""
