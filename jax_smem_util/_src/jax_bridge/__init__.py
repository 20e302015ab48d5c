"""The one door to JAX's internals: their names, patching and posing."""
