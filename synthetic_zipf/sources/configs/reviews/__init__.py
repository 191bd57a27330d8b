"""The domain-text config, and its parts: word lists, sentence frames, and the writer that joins them.

A frame is a sentence template with slots for two nouns and two adjectives. A verdict is a filled frame, and decides the
review's label. A hard frame uses negation or contrast. An aside is a neutral sentence around the verdict.
"""
