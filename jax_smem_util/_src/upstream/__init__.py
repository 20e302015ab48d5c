"""The patches for JAX."""
