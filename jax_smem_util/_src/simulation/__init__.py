"""Has JAX act as another GPU would, and notes what each test does."""
