"""Loads a tokenizer, and finds which of its ids are safe to draw."""

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from synthetic_zipf.foundations.refusals import needs_extra, not_allowed
from synthetic_zipf.foundations.user_paths import user_path

VOCABULARY_PARAMETERS = ("vocab_size", "min_token_id", "excluded_token_ids", "pad_token_id")
ALLOWED = "a tokenizer, its Hub name or its path"

_PLACEHOLDER = re.compile(r"\[unused\d+\]|<unused\d+>|<unk>")
_USUAL_PADS = ("[pad]", "<pad>", "<|pad|>", "</s>", "<|endoftext|>")
_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")


@dataclass(frozen=True)
class LoadedTokenizer:
    """The parts of a tokenizer that we use. `backend` is its `tokenizers.Tokenizer`, or None for a slow tokenizer."""

    backend: Any
    vocabulary: dict[str, int]
    special_tokens: set[str]
    """Every token that was added or is named in the settings, whether or not it is flagged as special."""
    pad_candidates: list[str | None]
    hub_name: str | None = None
    folder: Path | None = None
    """The folder that this was read from, if it holds settings for transformers."""
    apply_chat_template: Callable[..., Any] | None = None
    """The method of that name, if this came from a transformers object that has a chat template."""

    def encoder(self) -> Callable[[str], list[int]]:
        """A function from a text to its ids, which adds no special token, and neither pads nor truncates."""
        backend = without_padding_or_truncation(self.backend)
        return lambda text: list(backend.encode(text, add_special_tokens=False).ids)

    def with_transformers_settings(self) -> "LoadedTokenizer":
        """Loads it again through transformers, which applies settings such as `do_lower_case` that change the ids."""
        if self.folder is None:
            return self
        with needs_extra("train"):
            from transformers import AutoTokenizer
        try:
            built = AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise ValueError(f"transformers cannot load this tokenizer, so pass it as an object: {cause}") from None
        return replace(load_tokenizer(built), hub_name=self.hub_name)

    def params(self) -> dict[str, Any]:
        special = {self.vocabulary[token] for token in self.special_tokens if token in self.vocabulary}
        usable = {i for token, i in self.vocabulary.items() if not _PLACEHOLDER.fullmatch(token)} - special
        if len(usable) < 2:
            raise ValueError("This tokenizer has fewer than two ordinary tokens.")
        size, lowest = max(self.vocabulary.values()) + 1, min(usable)
        usual = [token for pad in _USUAL_PADS for token in sorted(self.special_tokens) if token.lower() == pad]
        pads = [self.vocabulary[t] for t in self.pad_candidates + usual if t is not None and t in self.vocabulary]
        excluded = [i for i in range(lowest, size) if i not in usable]
        pad = pads[0] if pads else min(special, default=0)
        return dict(zip(VOCABULARY_PARAMETERS, (size, lowest, excluded, pad), strict=True))


def without_padding_or_truncation(backend: Any) -> Any:
    """transformers leaves those of its latest call switched on. This changes a copy, and never the user's object."""
    if not (backend.padding or backend.truncation):
        return backend
    copy = deepcopy(backend)
    copy.encode_special_tokens = backend.encode_special_tokens  # A copy loses this.
    copy.no_padding()
    copy.no_truncation()
    return copy


def tokenizer_params(tokenizer: Any) -> dict[str, Any]:
    """The `vocab_size`, `min_token_id`, `excluded_token_ids` and `pad_token_id` that `tokenizer=` sets.

    Takes a transformers or tokenizers object, a Hub name, or a local file or folder. Special and added tokens, ids with
    no token and placeholders such as `[unused7]` are never drawn. Without a pad token, the end-of-sequence token pads.

    >>> sz.tokenizer_params("openai-community/gpt2")
    {'vocab_size': 50257, 'min_token_id': 0, 'excluded_token_ids': [50256], 'pad_token_id': 50256}
    """
    return load_tokenizer(tokenizer).params()


def load_tokenizer(tokenizer: Any, token: bool | str | None = None) -> LoadedTokenizer:
    """Takes a tokenizer object, a Hub name or a path. `token` is the access token for the Hub."""
    if isinstance(tokenizer, LoadedTokenizer):
        return tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        return _read(os.fspath(tokenizer), token)
    if hasattr(tokenizer, "all_special_tokens"):
        backend = getattr(tokenizer, "backend_tokenizer", None)
        return LoadedTokenizer(
            backend,
            tokenizer.get_vocab(),
            _special_tokens(tokenizer.added_tokens_decoder, backend) | set(tokenizer.all_special_tokens),
            [tokenizer.pad_token, tokenizer.eos_token],
            _hub_name_or_none(tokenizer.name_or_path),
            apply_chat_template=tokenizer.apply_chat_template if tokenizer.chat_template else None,
        )
    if hasattr(tokenizer, "get_added_tokens_decoder"):
        return _from_backend(tokenizer, {})
    if type(tokenizer).__module__ == "tokenizers":
        _check_tokenizers_version()
    raise not_allowed("tokenizer", tokenizer, ALLOWED)


def _check_tokenizers_version() -> None:
    from tokenizers import __version__

    if not __version__.startswith("0."):
        raise ValueError(f'tokenizers {__version__} is not supported: run `pip install "tokenizers<1"`.')


def _hub_name_or_none(name: str) -> str | None:
    """`name`, if it is a Hub name. A local path can look like one, and must never be published."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):
        if not Path(name).exists() and isinstance(try_to_load_from_cache(name, "tokenizer.json"), str):
            return name
    return None


def _from_backend(backend: Any, settings: Mapping[str, Any]) -> LoadedTokenizer:
    special = _special_tokens(backend.get_added_tokens_decoder(), backend)
    pads = [*_tokens_in(settings.get("pad_token")), (backend.padding or {}).get("pad_token")]
    pads += _tokens_in(settings.get("eos_token"))
    return LoadedTokenizer(backend, backend.get_vocab(), special, pads)


def _special_tokens(added: Mapping[int, Any], backend: Any) -> set[str]:
    unknown = getattr(backend.model, "unk_token", None) if backend else None
    return {token.content for token in added.values()} | set(_tokens_in(unknown))


def _read(name: str, token: bool | str | None) -> LoadedTokenizer:
    with needs_extra("fit"):
        from tokenizers import Tokenizer
    _check_tokenizers_version()

    path = user_path(name)
    is_local = bool(name) and os.path.exists(path)  # noqa: PTH110  # Path.exists raises on a name that is too long.
    path = path if is_local else _download(name, token)
    file = path / "tokenizer.json" if path.is_dir() else path
    try:
        backend = Tokenizer.from_file(str(file))
        settings = _settings(file.parent)
        # The settings may name tokens that tokenizer.json lacks. As in transformers, those get the next ids.
        numbered = sorted(settings["added_tokens_decoder"].items(), key=lambda item: int(item[0]))
        named = [value for key, value in settings.items() if key.endswith(("_token", "_special_tokens"))]
        added = {token.content for token in backend.get_added_tokens_decoder().values()}
        backend.add_special_tokens([t for t in _tokens_in([[token for _, token in numbered], named]) if t not in added])
    except Exception as error:  # tokenizers raises nothing narrower.
        raise ValueError(f"Tokenizer {name!r} has no readable tokenizer.json and settings: {error}") from None

    folder = file.parent if file.name == "tokenizer.json" and any(file.parent.glob("*config.json")) else None
    return replace(_from_backend(backend, settings), hub_name=None if is_local else name, folder=folder)


def _settings(folder: Path) -> dict[str, Any]:
    """Reads tokenizer_config.json. An old one, without `added_tokens_decoder`, is merged with its two side files."""
    files = (folder / name for name in _SETTINGS)
    found: list[dict[str, Any]] = [json.loads(file.read_bytes()) if file.is_file() else {} for file in files]
    config, special, added = found
    if "added_tokens_decoder" in config:
        return config
    return config | special | {"added_tokens_decoder": {i: token for token, i in added.items()}}


def _tokens_in(setting: Any) -> list[str]:
    """The tokens in a setting: a string, a record with `content`, or a list or map of those."""
    if isinstance(setting, dict):
        return _tokens_in(setting["content"] if "content" in setting else list(setting.values()))
    if isinstance(setting, list):
        return [content for item in setting for content in _tokens_in(item)]
    return [setting] if setting and isinstance(setting, str) else []


def _download(name: str, token: bool | str | None) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

    try:
        file = Path(hf_hub_download(name, "tokenizer.json", token=token))
    except (EntryNotFoundError, HfHubHTTPError, HFValidationError) as error:
        raise ValueError(
            f"Unknown tokenizer {name!r}: it is not a local path, and the Hub returned no tokenizer.json for it "
            f"({type(error).__name__}). Check the name, your login and your connection."
        ) from None
    for settings in (*_SETTINGS, "config.json", "chat_template.jinja"):
        with suppress(EntryNotFoundError):
            hf_hub_download(name, settings, token=token)
    return file
