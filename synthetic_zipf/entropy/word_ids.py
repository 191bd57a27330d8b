"""Turns text into token ids, with one id for each distinct lower-cased word."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from synthetic_zipf.sampling.draws import Indices

_BETWEEN_WORDS = r"[^\p{L}\p{M}\p{N}'-]+"


class WordNumbering:
    """Gives each new word the next free id, and remembers it for later texts."""

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}

    def encode(self, texts: pa.Array) -> tuple[Indices, Indices]:
        """The id of each word in `texts`, and the index of the text that it is in."""
        chunks = pc.ascii_split_whitespace(texts)
        # The regular expression is slow, so we run it once for each distinct chunk, not for each occurrence.
        encoded = chunks.flatten().dictionary_encode()
        ids = self._id_lists(encoded.dictionary).take(encoded.indices)
        rows = pc.list_parent_indices(chunks).take(pc.list_parent_indices(ids))
        return ids.flatten().to_numpy(), rows.to_numpy()

    def _id_lists(self, chunks: pa.Array) -> pa.Array:
        """The ids of the words in each chunk. A chunk has no white space, but punctuation may split it."""
        pieces = pc.split_pattern_regex(pc.replace_substring(pc.utf8_lower(chunks), "\u2019", "'"), _BETWEEN_WORDS)
        words = pc.utf8_trim(pieces.flatten(), "'-")
        is_word = pc.not_equal(words, "")
        ids = [self._ids.setdefault(word, len(self._ids)) for word in words.filter(is_word).to_pylist()]
        offsets = pc.list_parent_indices(pieces).filter(is_word).to_numpy().searchsorted(np.arange(len(chunks) + 1))
        return pa.LargeListArray.from_arrays(offsets, pa.array(ids, pa.int64()))
