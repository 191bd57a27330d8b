"""How documents lie in rows: their vocabulary, lengths, padding, packing and ends, and how to score them."""
