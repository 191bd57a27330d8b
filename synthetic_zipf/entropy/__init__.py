"""Measured entropy of any tokens or dataset."""
