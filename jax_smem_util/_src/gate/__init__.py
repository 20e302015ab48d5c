"""The baseline, how a run differs from it, and the verdict."""
