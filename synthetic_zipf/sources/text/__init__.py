"""Tokenizer support: which ids to draw, and rows as text that tokenises back to the same ids."""
