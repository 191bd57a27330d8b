"""The probability laws that draw and score the tokens of a document."""
