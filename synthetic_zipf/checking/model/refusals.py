"""Refuses a model or a source that has no known floor on the next token."""

from typing import Any

from torch import nn

from synthetic_zipf.checking.calls.modules import unwrapped
from synthetic_zipf.checking.skip import Refusal
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.sources.configs.chat import Chat
from synthetic_zipf.sources.language import LanguageSource


def language_source(source: Any) -> LanguageSource:
    """`source`, if it has a next token to predict. For `chat`, its documents as token ids."""
    if isinstance(source, Chat):
        return source.documents()
    if not isinstance(source, LanguageSource):
        raise ValueError(f"source={brief(source)} has no next-token law: pass a Recall, Markov, Zipf or Chat source.")
    if source.seq_len < 2:
        raise ValueError("seq_len=1 leaves no token to predict: use 2 or more.")
    return source


def causal_model(model: Any, source: LanguageSource) -> nn.Module:
    """The model inside torch's wrappers, unless its transformers config shows that it cannot predict this source."""
    if not isinstance(model, nn.Module):
        raise ValueError(f"{brief(model)} is not a model: pass a Trainer or a torch module.")
    configured = (module for module in model.modules() if hasattr(vars(module).get("config"), "model_type"))
    if (outermost := next(configured, None)) is not None:
        _check_config(type(outermost).__name__, outermost.config, source)
    return unwrapped(model)


def not_causal(name: str) -> Refusal:
    return Refusal(
        f"{name} is a masked or sequence-to-sequence model, and only the loss on the next token has a known floor: "
        "pass a causal language model."
    )


def no_conversations() -> Refusal:
    return Refusal(
        "The batches hold no whole prompt of this chat source, with its reply. If another tokenizer made them, give "
        "it to the source, as in Chat(tokenizer=tokenizer), and draw the rows again. Otherwise see that the rows are "
        "this source's, with its prompt_len, and that no prompt is cut."
    )


def _check_config(name: str, config: Any, source: LanguageSource) -> None:
    if getattr(config, "is_encoder_decoder", False) or name.endswith(("ForMaskedLM", "ForPreTraining")):
        raise not_causal(name)
    # Checked now, since an id without an embedding fails with an error that does not say why.
    size = getattr(config, "vocab_size", None)
    if isinstance(size, int) and size <= source.vocabulary.ids[-1]:
        remedy = "give the source the model's tokenizer, as tokenizer=" if source.text else "match them"
        raise ValueError(f"The model has {size:,} ids, but the source has vocab_size={source.vocab_size}: {remedy}.")
