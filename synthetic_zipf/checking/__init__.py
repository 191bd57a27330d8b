"""Judges a model and its training: a recorder notes what happens, and small probes read the record."""
