"""The model under test: its logits for given tokens, and which tokens influence which."""
