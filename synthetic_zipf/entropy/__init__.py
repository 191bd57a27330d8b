"""Measures the entropy and the repeats of any tokens or dataset."""
