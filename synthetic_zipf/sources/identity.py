"""What makes two sources the same, for caches, export folders and the Hub."""

import hashlib
import json
from collections.abc import Container, Mapping
from typing import Any

_SIZES = {"seed", "num_samples", "num_eval_samples"}
_TOKENS = _SIZES | {"seq_len", "vocab_size", "zipf_param", "zipf_offset", "entropy_column"}
_TOKENS |= {"min_token_id", "excluded_token_ids", "pad_token_id"}

# The parameters of release 0.1.0, which count even at their defaults. Never add to these: any other parameter counts
# only once it leaves its default, so that adding one moves no fingerprint.
_ALWAYS_COUNTED = {
    "zipf": _TOKENS | {"min_seq_len", "packed"},
    "markov": _TOKENS | {"min_seq_len", "packed", "coupling", "transition_temp"},
    "classification": _TOKENS | {"num_classes", "label_noise"},
    "domain-text": _SIZES | {"domains", "difficulty", "label_noise"},
}


def fingerprint(config: str, data_version: int, params: Mapping[str, Any], changed: Container[str]) -> str:
    counted = {k: v for k, v in params.items() if k in changed or k in _ALWAYS_COUNTED.get(config, ())}
    return hashlib.sha256(json.dumps([config, data_version, counted], sort_keys=True).encode()).hexdigest()[:16]
