"""Fits a `Markov` source to real text."""
