"""A source's fingerprint, which identifies its rows in caches, in export folders and on the Hub."""

import hashlib
import json
from collections.abc import Container, Mapping
from typing import Any

_SIZES = {"seed", "num_samples", "num_eval_samples"}
_TOKENS = _SIZES | {"seq_len", "vocab_size", "zipf_param", "zipf_offset", "entropy_column"}
_TOKENS |= {"min_token_id", "excluded_token_ids", "pad_token_id"}

# The parameters of release 0.1.0, which are hashed even at their defaults. Never add to these. Every other parameter is
# hashed only when it differs from its default, so adding a parameter changes no existing fingerprint.
_ALWAYS_HASHED = {
    "zipf": _TOKENS | {"min_seq_len", "packed"},
    "markov": _TOKENS | {"min_seq_len", "packed", "coupling", "transition_temp"},
    "classification": _TOKENS | {"num_classes", "label_noise"},
    "domain-text": _SIZES | {"domains", "difficulty", "label_noise"},
}


def fingerprint(config: str, data_version: int, params: Mapping[str, Any], changed: Container[str]) -> str:
    """`changed` holds the names of the parameters that differ from their defaults."""
    hashed = {k: v for k, v in params.items() if k in changed or k in _ALWAYS_HASHED.get(config, ())}
    return hashlib.sha256(json.dumps([config, data_version, hashed], sort_keys=True).encode()).hexdigest()[:16]
