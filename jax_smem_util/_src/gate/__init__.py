"""The baseline, and how a run differs from it."""
