"""The recall config: a Markov chain with copies of earlier passages."""

from functools import lru_cache, partial
from typing import Any, Self

from pydantic import Field, model_validator

from synthetic_zipf.sampling.draws import Indices, Ranks, Streams
from synthetic_zipf.sources.configs.markov import Markov
from synthetic_zipf.sources.documents.lengths import Lengths
from synthetic_zipf.sources.laws.copying import Copying
from synthetic_zipf.sources.laws.law import Law
from synthetic_zipf.sources.reader import Reader, RowNumbers, Rows, checked_rows

_MAX_LAG = 2**16
_TINY_WORDS = 31
_TINY_TOKENS: dict[str, Any] = {"seq_len": 32, "zipf_param": 0.5, "coupling": 0}
_TINY_COPIES: dict[str, Any] = {"repeat": 0.8, "copy_len": 1, "min_lag": 5, "max_lag": 5}

_copying = lru_cache(maxsize=4)(Copying)


class Recall(Markov):
    """The markov chain, interrupted by copies of earlier passages of the same document.

    `log_prob` is exact. The floor in `metrics()` is an estimate, and comes with its standard error.

    >>> sz.Recall().metrics()["loss_floor_stderr_nats"] < 0.01
    True
    """

    config_name = "recall"
    summary = (
        "A Markov chain that is interrupted by copies of earlier passages, as real text repeats its names and phrases. "
        "Tokens follow a Zipf-like law at every position, and only a model that looks back can predict the copies."
    )

    repeat: float = Field(
        default=0.2, ge=0, le=0.95, description="The long-run share of tokens that are copied; 0 gives `markov`'s rows."
    )
    copy_len: float = Field(default=4.0, ge=1, le=1024, description="A copy's mean length.")
    min_lag: int = Field(default=4, ge=1, le=_MAX_LAG, description="A copy comes from at least this far back.")
    max_lag: int = Field(default=1024, ge=1, le=_MAX_LAG, description="A copy comes from at most this far back.")
    lag_exponent: float = Field(default=0.5, ge=0, le=4, description="Lag d has weight `d ** -lag_exponent`.")

    @model_validator(mode="after")
    def _check_lags(self) -> Self:
        if self.min_lag > self.max_lag:
            raise ValueError(f"min_lag={self.min_lag} is above max_lag={self.max_lag}: use at most that.")
        return self

    @classmethod
    def tiny(cls, **changes: Any) -> Self:
        """A preset for tests. A tiny model learns it in seconds, but only if its attention and positions work.

        It draws 31 ids: those below 32, or with `tokenizer` or `text` the first 31 usable ones.

        >>> sz.Recall.tiny(min_seq_len=8).vocab_size
        32
        """
        has_tokenizer = changes.get("tokenizer") is not None or changes.get("text") is True
        size: dict[str, Any] = {"num_words": _TINY_WORDS} if has_tokenizer else {"vocab_size": _TINY_WORDS + 1}
        return cls(**size, **_TINY_TOKENS, **_TINY_COPIES).replace(**changes)

    def metrics(self) -> dict[str, float]:
        return {**super().metrics(), "loss_floor_stderr_nats": self._floor_nats[1]}

    def copy_lags(self, split: str, indices: RowNumbers) -> Ranks:
        """How far back each token of those rows was copied from, and 0 where it was not copied."""
        sampler = partial(_fill_lags, self._copying, self._lengths, self.eos_token_id is not None)
        reader = Reader(sampler, self.seq_len, {"lags": ((self.seq_len,), "int32")})
        return reader.read(Streams(self.seed, split), checked_rows(indices, split, self.split_size(split)))["lags"]

    @property
    def _copying(self) -> Copying:
        return _copying(self._chain, self.repeat, self.copy_len, self.min_lag, self.max_lag, self.lag_exponent)

    @property
    def _law(self) -> Law:
        return self._chain if self.repeat == 0 else self._copying


def _fill_lags(law: Copying, lengths: Lengths, has_eos: bool, streams: Streams, rows: Indices, out: Rows) -> None:
    documents = lengths.draw(streams, rows)
    # EOS is never a copy, so it is treated as padding here.
    out["lags"].ravel()[:] = law.lags(streams, documents._replace(lengths=documents.lengths - has_eos))
