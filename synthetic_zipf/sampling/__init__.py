"""Seeded random access and categorical draws, shared by every source."""
