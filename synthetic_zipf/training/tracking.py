"""`track_entropy`: the loss floor in a Trainer's logs."""

from typing import Any

from synthetic_zipf.checking.model.refusals import causal_model, language_source
from synthetic_zipf.foundations.refusals import needs_extra
from synthetic_zipf.sources.base import Source
from synthetic_zipf.training.check import is_trainer


def track_entropy(trainer: Any, source: Source) -> None:
    """Adds `eval_floor_nats`, `eval_excess_nats` and `eval_gap_closed` to each of the trainer's evaluations.

    They are scored per token from logits, in one more pass over the evaluation rows, which must come from `source`.
    `eval_gap_closed` is left out where the source has no gap to close. The floor is the true
    distribution's loss on those very rows, so it needs no estimate, even for a `Recall` source. For `Chat`, all three
    are on the replies alone, whatever the labels are.

    >>> import transformers
    >>> source = sz.Recall.tiny(num_eval_samples=8)
    >>> model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2))
    >>> trainer = transformers.Trainer(model, eval_dataset=sz.training.TorchDataset(source, "validation"))
    >>> sz.training.track_entropy(trainer, source)
    >>> trainer.remove_callback(transformers.ProgressCallback)
    >>> trainer.evaluate()["eval_gap_closed"] < 0
    True
    """
    with needs_extra("train"):
        from synthetic_zipf.training.callback import EntropyCallback

    if not is_trainer(trainer):
        raise ValueError(f"track_entropy takes a Trainer, not a {type(trainer).__name__}.")
    source = language_source(source)
    causal_model(trainer.model, source)
    callback = EntropyCallback(source, trainer.accelerator)
    trainer.remove_callback(EntropyCallback)
    # Reporters are callbacks too, and see only what was added before their turn.
    trainer.callback_handler.callbacks.insert(0, callback)
