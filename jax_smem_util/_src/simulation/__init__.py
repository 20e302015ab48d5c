"""Runs tests as another GPU would."""
