"""Helpers that every package uses: error messages, array conversion, atomic file writes and threads."""
