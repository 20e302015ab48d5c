"""Each follows one way of running tests, and collects their results."""
