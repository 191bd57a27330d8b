"""One call of a model: its arguments, the padding and documents in its rows, and where its logits are."""
