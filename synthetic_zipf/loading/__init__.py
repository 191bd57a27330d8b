"""Sources as `datasets` objects, and the way back."""
