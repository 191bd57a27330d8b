"""The parts of the domain-text config: word lists, sentence frames, and the writer that joins them."""
