"""Puts results and verdicts into words. Only the entrances import it."""
