"""The dataset card of an export."""
