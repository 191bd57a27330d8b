"""Judges a model and its training."""
