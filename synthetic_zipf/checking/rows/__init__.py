"""Which of the source's rows a batch holds. A row is a pure function of its number, so it can be recognised."""
