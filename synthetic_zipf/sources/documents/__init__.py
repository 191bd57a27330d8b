"""Documents in rows: their vocabulary, lengths, padding, packing and ends."""
