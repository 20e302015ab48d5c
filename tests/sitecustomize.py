"""Takes a third off the start and the exit of each process that a test runs."""

import atexit
import gc

gc.set_threshold(200_000)  # Importing JAX makes many objects, and no garbage.
atexit.register(gc.freeze)
