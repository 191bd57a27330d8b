"""Takes a random sample of tokens from across a corpus, in bounded memory."""

import heapq
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from datasets.utils import tqdm

from synthetic_zipf.entropy.blocks import Block
from synthetic_zipf.fitting.corpus import PIECE_LENGTH, Corpus, Piece
from synthetic_zipf.sources.text.tokenizer import without_padding_or_truncation

# The limits on the size of the sample.
SAMPLE_CHARACTERS = 1 << 24
SAMPLE_TOKENS = 1 << 22
STREAM_SAMPLES = 4
"""A stream may be endless, so reading stops at this many times the sample's limit."""

_PASSAGES_AT_ONCE = 32  # In one call of the tokenizer.


@dataclass(frozen=True)
class Coverage:
    """How much of what was read went into the sample. `unit` is characters, or tokens for a column of ids."""

    unit: str
    sampled: int
    read: int
    is_read_to_end: bool
    empty_records: int


class _Passage(NamedTuple):
    """Consecutive pieces, with a random `priority`. The sample keeps the passages with the highest priorities."""

    priority: float
    start: int
    size: int
    pieces: list[Piece]


def sample_tokens(corpus: Corpus, backend: Any) -> tuple[Block, Coverage]:
    """Every token of `corpus`, or if there are too many, those of passages chosen at random, in the corpus's order.

    This is reservoir sampling. `backend` is the `tokenizers.Tokenizer` for text, or None.
    """
    kept: list[_Passage] = []
    unit, kept_size, read, is_read_to_end = "characters", 0, 0, True
    for passage in _passages(corpus):
        unit = _unit(passage, unit if read else None, backend)
        limit = SAMPLE_CHARACTERS if unit == "characters" else SAMPLE_TOKENS
        if corpus.is_stream and read >= STREAM_SAMPLES * limit:
            is_read_to_end = False
            break
        heapq.heappush(kept, passage)
        kept_size, read = kept_size + passage.size, read + passage.size
        while kept_size > limit:
            kept_size -= heapq.heappop(kept).size

    kept.sort(reverse=True)  # Highest priority first, so the sample is still random if tokenizing stops early.
    if kept and unit == "characters":
        kept = _tokenized(kept, backend)
    coverage = Coverage(unit, sum(passage.size for passage in kept), read, is_read_to_end, corpus.empty_records)
    return _joined(sorted(kept, key=lambda passage: passage.start)), coverage


def _passages(pieces: Iterable[Piece]) -> Iterator[_Passage]:
    """Groups short pieces, so that the passages that are sampled all have a similar size."""
    generator = random.Random(0)
    bundle: list[Piece] = []
    start = size = 0
    for piece in pieces:
        bundle.append(piece)
        size += len(piece.content)
        if size >= PIECE_LENGTH // 2:
            yield _Passage(generator.random(), start, size, bundle)
            bundle, start, size = [], start + size, 0
    if bundle:
        yield _Passage(generator.random(), start, size, bundle)


def _unit(passage: _Passage, so_far: str | None, backend: Any) -> str:
    """Whether `passage` is counted in "characters" or "tokens". Refuses a unit that differs from the one `so_far`."""
    units = {"characters" if isinstance(piece.content, str) else "tokens" for piece in passage.pieces}
    if len(units) > 1 or (so_far is not None and so_far not in units):
        raise ValueError("The corpus mixes text and token ids: fit one or the other.")
    if "characters" in units and backend is None:
        raise ValueError("Text needs a fast tokenizer, one with a tokenizer.json: give --tokenizer (or tokenizer=).")
    return units.pop()


def _tokenized(passages: list[_Passage], backend: Any) -> list[_Passage]:
    """Replaces the text of `passages` by ids, in order, and stops once there are `SAMPLE_TOKENS` tokens."""
    backend = without_padding_or_truncation(backend)
    done: list[_Passage] = []
    tokens = 0
    for start in tqdm(range(0, len(passages), _PASSAGES_AT_ONCE), desc="Tokenizing", unit=" batches", leave=False):
        batch = passages[start : start + _PASSAGES_AT_ONCE]
        # JSON can hold half of a surrogate pair, which tokenizers refuse.
        texts = [str(text).encode(errors="replace").decode() for passage in batch for text, _ in passage.pieces]
        try:
            encodings = iter(backend.encode_batch_fast(texts, add_special_tokens=False))
        except Exception as error:  # `tokenizers` raises a plain Exception.
            raise ValueError(f"The tokenizer fails on this text: {error}") from None
        for passage in batch:
            pieces = [Piece(np.array(next(encodings).ids, np.int64), piece.continues) for piece in passage.pieces]
            done.append(passage._replace(pieces=pieces))
            if (tokens := tokens + sum(len(piece.content) for piece in pieces)) >= SAMPLE_TOKENS:
                return done
    return done


def _joined(passages: list[_Passage]) -> Block:
    """The passages as one block. A document begins where one did in the corpus, and after each gap in the sample."""
    parts: list[Any] = [np.zeros(0, np.int64)]
    starts: list[int] = []
    tokens, end = 0, None
    for passage in passages:
        if passage.start != end:
            starts.append(tokens)
        end = passage.start + passage.size
        for ids, continues in passage.pieces:
            if not continues:
                starts.append(tokens)
            parts.append(ids)
            tokens += len(ids)
    continues_document = np.ones(tokens + 1, np.bool_)
    continues_document[starts] = False
    return Block(np.concatenate(parts), continues_document[:tokens])
