"""Tokenizers, and words that tokenise back to the ids they came from."""
