"""Uses a source's tokenizer: downloads it, checks that it is the right one, and turns `text` back into ids."""

from typing import Any

import numpy as np

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.loading.sample import Record
from synthetic_zipf.sources import as_source
from synthetic_zipf.sources.base import Source
from synthetic_zipf.sources.text.tokenizer import load_tokenizer
from synthetic_zipf.sources.tokens import TokenSource


def resolve_source(name_or_source: str | Source, params: dict[str, Any], token: bool | str | None) -> Source:
    """The source that a loader's arguments describe. `token` is used to download its tokenizer from the Hub."""
    if isinstance(params.get("tokenizer"), str):
        params = params | {"tokenizer": load_tokenizer(params["tokenizer"], token)}
    source = as_source(name_or_source, **params)
    words = getattr(source, "tokenizer", None)
    if words and words.name and not words.is_at_hand:
        register_tokenizer(load_tokenizer(words.name, token), source)
    return source


def register_tokenizer(tokenizer: Any, source: Source) -> None:
    """Caches the words of `tokenizer` in this process, so that `source` can write text. Refuses a wrong tokenizer."""
    # Building a source with the tokenizer is what caches its words.
    ours, given = source.params(), source.replace(tokenizer=tokenizer).params()
    if ours["tokenizer"] and given["tokenizer"]:
        given["tokenizer"]["name"] = ours["tokenizer"]["name"]  # A copy under another name or path is fine.
    if given != ours:
        raise ValueError("These rows were drawn for another tokenizer, with other ids or words: pass that one.")


def with_text_as_ids(sample: list[Record], source: TokenSource) -> list[Record]:
    """Each record, with `input_ids` read back from its `text`.

    A text that the source could not have written gets ids of -1, which no source draws.
    """
    spelling = source.spelling()
    usable = source.vocabulary.ids
    id_of = dict(zip(map(str.strip, spelling.texts(usable[:, None])), usable.tolist(), strict=True))
    last = [] if (eos := getattr(source, "eos_token_id", None)) is None else [eos]
    ending = "".join(spelling.endings[token] for token in last)

    texts = np.array([str(record.get("text")) for record in sample], object)
    ids = np.full((len(sample), source.row_tokens), IGNORE_INDEX, np.int32)
    for row, text in zip(ids, texts, strict=True):
        found = [*(id_of.get(word, -1) for word in text.removesuffix(ending).split()), *last][: len(row)]
        row[: len(found)] = found
    ids[(spelling.texts(ids) != texts) | (texts == "")] = -1
    return [
        record | {"input_ids": row, "attention_mask": row != IGNORE_INDEX}
        for record, row in zip(sample, ids, strict=True)
    ]
