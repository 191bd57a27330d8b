"""`fit`: finds the parameters at which a synthetic sample measures as the corpus does.

Plug-in entropy is biased low, by bits where context is concerned. Comparing samples of the same length cancels that.
"""

import os
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from datasets.utils import tqdm

from synthetic_zipf.entropy.measure import measure
from synthetic_zipf.fitting.corpus import sample_corpus
from synthetic_zipf.fitting.result import Fit, curve, curve_distance
from synthetic_zipf.foundations.refusals import needs_extra
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sampling.information import entropy_bits
from synthetic_zipf.sources.base import Rows
from synthetic_zipf.sources.markov import Markov
from synthetic_zipf.sources.tokenizer import load_tokenizer

MIN_TOKENS = 10_000
_ROW_TOKENS = 4096
_BATCH_CHARACTERS = 1 << 19
_OFFSETS = (-0.9, 10_000)

PathLike = str | os.PathLike[str]


def fit(paths: PathLike | Iterable[PathLike], tokenizer: Any, *, column: str = "text") -> Fit:
    """A `Markov` source, safe for `tokenizer`, with the token statistics of the text in `paths`.

    Takes text files, and JSON Lines or Parquet whose `column` holds text. The source keeps nothing of the corpus but
    `zipf_param`, `zipf_offset` and `coupling`.
    """
    with needs_extra("fit"):
        import scipy.optimize  # noqa: F401

    files = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    loaded = load_tokenizer(tokenizer)
    if loaded.backend is None:
        raise ValueError(f"{type(tokenizer).__name__} has no tokenizer.json behind it: pass a fast tokenizer.")
    sample = sample_corpus(files, column)
    real = _tokenize(sample.pieces, loaded.backend)
    if (tokens := len(real["input_ids"])) < MIN_TOKENS:
        raise ValueError(f"Too little text: {tokens:,} tokens, where a fit needs at least {MIN_TOKENS:,}.")

    search = _Search(real)
    source = search.run(Markov(**loaded.params(), coupling=0))
    synthetic = search.draw(source, "validation")  # Not the rows that the search tuned on.
    return Fit(
        source=source,
        real=search.real,
        synthetic=measure(synthetic),
        real_curve=search.real_curve,
        synthetic_curve=curve(np.bincount(synthetic["input_ids"])),
        sampled_characters=sum(map(len, sample.pieces)),
        corpus_characters=sample.corpus_characters,
    )


def _tokenize(pieces: list[str], backend: Any) -> Rows:
    """All the tokens in one row, with `position_ids` 0 where a piece begins."""
    backend = type(backend).from_str(backend.to_str())  # A copy, since its settings are the caller's.
    backend.no_truncation()
    backend.no_padding()
    ends = np.cumsum([len(piece) for piece in pieces], dtype=np.int64)
    cuts = np.unique([0, *ends.searchsorted(np.arange(0, ends[-1] if pieces else 0, _BATCH_CHARACTERS)), len(pieces)])
    ids: list[Any] = [np.zeros(0, np.int32)]
    lengths: list[int] = []
    for start, stop in tqdm(list(pairwise(cuts)), desc="Tokenizing", unit=" batches", leave=False):
        # JSON can hold half of a surrogate pair, which no tokenizer takes.
        texts = [piece.encode(errors="replace").decode() for piece in pieces[start:stop]]
        encoded = [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]
        lengths += filter(None, map(len, encoded))
        ids.append(np.fromiter(chain.from_iterable(encoded), np.int32))
    input_ids = np.concatenate(ids)
    continues = np.ones(len(input_ids), np.int8)
    continues[np.cumsum(lengths, dtype=np.int64)[:-1]] = 0
    return {"input_ids": input_ids, "position_ids": continues}


class _Search:
    """The exponent sets the unigram entropy, the offset the curve's shape, and the coupling the entropy in context."""

    def __init__(self, real: Rows) -> None:
        self._positions = real["position_ids"]
        self.real = measure(real)
        self.real_curve = curve(np.bincount(real["input_ids"]))
        if self.real["bigram_entropy_bits"] is None:
            raise ValueError("No document has two tokens, so there is no context to fit.")

    def draw(self, source: Markov, split: str = "train") -> Rows:
        """As many tokens as the corpus gave, cut into documents at the same places."""
        tokens = len(self._positions)
        rows = -(-tokens // _ROW_TOKENS)
        sized = source.replace(seq_len=_ROW_TOKENS, num_samples=rows, num_eval_samples=rows)
        ids = sized.arrays(split, range(rows), {"input_ids": "int32"})["input_ids"].reshape(-1)[:tokens]
        return {"input_ids": ids, "position_ids": self._positions}

    def run(self, source: Markov) -> Markov:
        # A strong coupling repeats tokens, which lowers the measured unigram entropy a little; hence the second round.
        steps = (self._with_offset, self._with_coupling, self._with_exponent, self._with_coupling)
        for step in tqdm(steps, desc="Fitting", unit=" steps", leave=False):
            source = step(source)
        return source

    def _curve(self, source: Markov) -> Floats:
        return curve(np.bincount(self.draw(source)["input_ids"]))

    def _with_exponent(self, source: Markov) -> Markov:
        def surplus(exponent: float) -> float:
            return entropy_bits(self._curve(source.replace(zipf_param=exponent))) - float(
                self.real["unigram_entropy_bits"]
            )

        return source.replace(zipf_param=_root(surplus, 0, 10))

    def _with_offset(self, source: Markov) -> Markov:
        """The offset whose curve is closest, among those that some exponent brings to the right entropy."""
        from scipy.optimize import minimize_scalar

        def candidate(log_head: float) -> Markov:
            return self._with_exponent(source.replace(zipf_offset=round(np.expm1(log_head), 2)))

        def cost(log_head: float) -> float:
            shares = self._curve(candidate(log_head))
            entropy_gap = abs(entropy_bits(shares) - float(self.real["unigram_entropy_bits"]))
            return curve_distance(shares, self.real_curve) + max(0, entropy_gap - 0.01)

        return candidate(minimize_scalar(cost, bounds=np.log1p(_OFFSETS), method="bounded", options={"xatol": 0.05}).x)

    def _with_coupling(self, source: Markov) -> Markov:
        def surplus(coupling: float) -> float:
            measured = measure(self.draw(source.replace(coupling=coupling)))
            return float(measured["bigram_entropy_bits"] - self.real["bigram_entropy_bits"])

        return source.replace(coupling=_root(surplus, 0, 0.99))


def _root(falling: Callable[[float], float], low: float, high: float) -> float:
    """Where a falling function crosses zero, to three decimals, or else the nearer end."""
    from scipy.optimize import brentq

    falling = cache(falling)
    if falling(low) <= 0:
        return low
    if falling(high) >= 0:
        return high
    return round(float(brentq(falling, low, high, xtol=3e-4)), 3)
