"""Fits a source to real text."""
