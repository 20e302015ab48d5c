"""The work of `fit`: reads a kernel, searches, and lays out rows."""
