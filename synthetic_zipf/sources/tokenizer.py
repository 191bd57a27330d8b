"""Reads from a tokenizer which ids are safe to draw."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synthetic_zipf.foundations.refusals import brief, needs_extra

_PLACEHOLDER = re.compile(r"\[unused\d+\]|<unused\d+>")
_USUAL_PADS = ("[pad]", "<pad>", "<|pad|>", "</s>", "<|endoftext|>")


@dataclass(frozen=True)
class LoadedTokenizer:
    """What we need of any tokenizer. `backend` is a `tokenizers.Tokenizer`, where there is one."""

    backend: Any
    vocabulary: dict[str, int]
    special_tokens: set[str]
    pad_candidates: list[str | None]

    def params(self) -> dict[str, Any]:
        special = {self.vocabulary[token] for token in self.special_tokens if token in self.vocabulary}
        usable = {i for token, i in self.vocabulary.items() if not _PLACEHOLDER.fullmatch(token)} - special
        if len(usable) < 2:
            raise ValueError("This tokenizer has fewer than two ordinary tokens.")
        size, lowest = max(self.vocabulary.values()) + 1, min(usable)
        usual = [token for pad in _USUAL_PADS for token in sorted(self.special_tokens) if token.lower() == pad]
        pads = [self.vocabulary[t] for t in self.pad_candidates + usual if t is not None and t in self.vocabulary]
        return {
            "vocab_size": size,
            "min_token_id": lowest,
            "excluded_token_ids": [i for i in range(lowest, size) if i not in usable],
            "pad_token_id": pads[0] if pads else min(special, default=0),
        }


def tokenizer_params(tokenizer: Any) -> dict[str, Any]:
    """`vocab_size`, `min_token_id`, `excluded_token_ids` and `pad_token_id` for a tokenizer.

    Takes a transformers or tokenizers object, a Hub name, or a local file or folder. Special ids, ids with no token
    and placeholders such as `[unused7]` are never drawn. Without a pad token, the end-of-sequence token pads.
    """
    return load_tokenizer(tokenizer).params()


def load_tokenizer(tokenizer: Any) -> LoadedTokenizer:
    if isinstance(tokenizer, str | os.PathLike):
        return _from_backend(*_read(os.fspath(tokenizer)))
    if hasattr(tokenizer, "all_special_tokens"):
        added = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        return LoadedTokenizer(
            getattr(tokenizer, "backend_tokenizer", None),
            tokenizer.get_vocab(),
            added | set(tokenizer.all_special_tokens),
            [tokenizer.pad_token, tokenizer.eos_token],
        )
    if hasattr(tokenizer, "get_added_tokens_decoder"):
        return _from_backend(tokenizer, {})
    raise ValueError(f"tokenizer={brief(tokenizer)} is not allowed: use a tokenizer, its Hub name or its path.")


def _from_backend(backend: Any, config: dict[str, Any]) -> LoadedTokenizer:
    named = {
        key: value.get("content") if isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }
    special = {token.content for token in backend.get_added_tokens_decoder().values() if token.special}
    special |= {token for token in (*named.values(), getattr(backend.model, "unk_token", None)) if token}
    pads = [named.get("pad_token"), (backend.padding or {}).get("pad_token"), named.get("eos_token")]
    return LoadedTokenizer(backend, backend.get_vocab(), special, pads)


def _read(name: str) -> tuple[Any, dict[str, Any]]:
    """A `tokenizers.Tokenizer`, and the settings that are stored beside it."""
    with needs_extra("fit"):
        from tokenizers import Tokenizer

    path = Path(name).expanduser()
    if not path.exists():
        path = _download(name)
    file = path / "tokenizer.json" if path.is_dir() else path
    try:
        backend = Tokenizer.from_file(str(file))
    except Exception as error:  # tokenizers raises nothing narrower.
        raise ValueError(f"Tokenizer {name!r} has no readable tokenizer.json: {error}") from None
    config: dict[str, Any] = {}
    for settings in ("special_tokens_map.json", "tokenizer_config.json"):
        if file.with_name(settings).is_file():
            config |= json.loads(file.with_name(settings).read_text(encoding="utf-8-sig"))
    return backend, config


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

    try:
        file = Path(hf_hub_download(name, "tokenizer.json"))
    except (EntryNotFoundError, HfHubHTTPError, HFValidationError) as error:
        raise ValueError(
            f"Unknown tokenizer {name!r}: it is no local path, and the Hub gave no tokenizer.json for it "
            f"({type(error).__name__}). Check the name, your login and your connection."
        ) from None
    for settings in ("special_tokens_map.json", "tokenizer_config.json"):
        with suppress(EntryNotFoundError):
            hf_hub_download(name, settings)
    return file
