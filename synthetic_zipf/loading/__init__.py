"""Loads a source as a `datasets` object, and finds the source behind such an object."""
