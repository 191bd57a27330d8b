"""`fit`: finds the parameters whose samples have the same statistics as a corpus."""

from collections.abc import Sequence
from typing import Any

from synthetic_zipf.entropy.blocks import Block
from synthetic_zipf.entropy.columns import WantedColumns
from synthetic_zipf.entropy.windows import window_lengths
from synthetic_zipf.fitting.corpus import Corpus
from synthetic_zipf.fitting.result import Fit
from synthetic_zipf.fitting.sample import sample_tokens
from synthetic_zipf.fitting.twin import Profile, draw_twin
from synthetic_zipf.foundations.refusals import needs_extra, not_allowed, unknown
from synthetic_zipf.parameters.id_set import MAX_TOKEN_ID
from synthetic_zipf.sources.text.tokenizer import load_tokenizer

MIN_TOKENS = 10_000


def fit(
    corpus: Any,
    tokenizer: Any = None,
    *,
    config: str = "recall",
    column: str | Sequence[str] | None = None,
    format: str | None = None,
    encoding: str | None = None,
) -> Fit:
    """A source with the token statistics of `corpus`, and a report of how close it comes.

    `corpus` is a file, a folder, a glob or a list of them; or a dataset, a stream or a table. `column` holds text,
    chat messages or token ids, and by default is `text`, `input_ids` or `messages`. A list of columns is joined, row
    by row. `format` is for files whose names do not show it, and `encoding` for text that is not UTF-8 and has no
    byte-order mark. Text needs `tokenizer`: a Hub name, a local file or folder, or a fast tokenizer. The source draws
    none of its special or added tokens.

    `config="recall"` gives a `Recall` with a `curve`, and `config="markov"` a `Markov` with one power law. Either
    holds a few dozen numbers at most, and no token or text of the corpus.

    >>> rows = sz.Markov(vocab_size=100, coupling=0.6).rows("train", range(400))
    >>> result = sz.fit(rows, config="markov")
    >>> round(result.source.coupling, 1), result.misses
    (0.6, {})
    """
    with needs_extra("fit"):
        from synthetic_zipf.fitting import markov_search, recall_search

    methods = {"recall": recall_search, "markov": markov_search}
    if config not in methods:
        raise unknown("config to fit", config, methods)
    pieces = Corpus(corpus, wanted_columns(column, tokenizer is not None), format, encoding)
    loaded = None if tokenizer is None else load_tokenizer(tokenizer)
    tokens, coverage = sample_tokens(pieces, loaded.backend if loaded else None)
    if len(tokens.ids) < MIN_TOKENS:
        empty = f" {coverage.empty_records:,} records are empty or lack the column." if coverage.empty_records else ""
        raise ValueError(
            f"Too little text: {len(tokens.ids):,} tokens, where a fit needs at least {MIN_TOKENS:,}.{empty}"
        )

    vocabulary = _vocabulary(tokens, loaded.params() if loaded else None)
    real, lengths = Profile.of([tokens]), window_lengths(tokens.continues)
    if real.figures["distinct_tokens"] == 1:
        raise ValueError(
            f"Every token is id {tokens.ids[0]}, so there is no distribution to fit: check the tokenizer and column."
        )
    if real.figures["bigram_entropy_bits"] is None:
        raise ValueError("No document has two tokens, so there is no context to fit.")

    source = methods[config].search(vocabulary, real, lengths)
    synthetic = Profile.of(draw_twin(source, lengths, "validation"))  # Fresh rows, which the search has not seen.
    return Fit(
        source, real.figures, synthetic.figures, real.curve, synthetic.curve, methods[config].TOLERANCES, coverage
    )


def wanted_columns(column: Any, has_tokenizer: bool) -> WantedColumns:
    """The columns to read, from the `column` argument of `fit`. Without a tokenizer, ids are preferred to text."""
    if column is None:
        return WantedColumns(["text", "input_ids", "messages"] if has_tokenizer else ["input_ids", "text", "messages"])
    names = [column] if isinstance(column, str) else column
    if not isinstance(names, Sequence) or not names or not all(isinstance(name, str) for name in names):
        raise not_allowed("column", column, "a column's name, or a list of names")
    return WantedColumns(names[:1], names[1:])


def _vocabulary(tokens: Block, of_tokenizer: dict[str, Any] | None) -> dict[str, Any]:
    """The source's vocabulary parameters: the tokenizer's, or without one, every id up to the corpus's highest."""
    lowest, highest = int(tokens.ids.min()), int(tokens.ids.max())
    size = of_tokenizer["vocab_size"] if of_tokenizer else MAX_TOKEN_ID + 1
    if lowest < 0 or highest >= size:
        owner = "the tokenizer's" if of_tokenizer else "a source's"
        raise ValueError(
            f"The corpus has id {lowest if lowest < 0 else highest}, but {owner} ids go from 0 to {size - 1}."
        )
    return of_tokenizer or {"vocab_size": highest + 1, "min_token_id": min(lowest, 1)}
