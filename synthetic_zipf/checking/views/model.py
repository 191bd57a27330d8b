"""The view of the model: its logits for tokens of the probe's choice, and its loss on held-out rows."""

from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.tensors import Ids
from synthetic_zipf.checking.model.batches import ChosenBatch
from synthetic_zipf.checking.model.comparer import Comparer, change
from synthetic_zipf.checking.model.decoding import Decoder
from synthetic_zipf.checking.model.experts import expert_prefixes
from synthetic_zipf.checking.model.predictions import Predictions, held_out_predictions
from synthetic_zipf.checking.model.replies import held_out_reply_score
from synthetic_zipf.checking.model.scoring import Score, held_out_score, unigram_nats
from synthetic_zipf.checking.model.weights import local_numbers
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.history import History
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.configs.chat_documents import ChatDocuments
from synthetic_zipf.sources.language import LanguageSource


class ModelView:
    """Logits here are arrays that hold only those of the source's commonest ids, less their mean.

    To see how far two such arrays are apart, use the function `change` of `model/comparer.py`.
    """

    def __init__(
        self,
        comparer: Comparer,
        source: LanguageSource,
        batches: list[ChosenBatch],
        history: History,
        *,
        trained: bool | None,
        collator: str,
    ) -> None:
        self.comparer = comparer
        """Gives the logits of any call, other tokens to put into it, and the tolerances."""
        self.source = source
        self.batches = batches
        """One of each kind that the run had: padded or not, packed or not."""
        self.template = batches[0].template(source)
        """Makes a call of documents that the probe chooses."""
        self.history = history
        self.collator = collator
        """The name of a Trainer's collator, if that is known."""
        self._trained = trained
        self._replayer = comparer.replayer

    # Facts about the model.

    @property
    def name(self) -> str:
        return type(self._replayer.model).__name__

    @property
    def weight_count(self) -> int:
        return self._replayer.weight_count

    @property
    def is_lookup_table(self) -> bool:
        return len(list(self._replayer.model.parameters())) <= 1

    def uses_cache(self, call: Call) -> bool:
        config = getattr(self._replayer.model, "config", None)
        return bool(call.keywords.get("use_cache", getattr(config, "use_cache", False)))

    def weight_near_zero(self) -> str | None:
        """The name of a trainable tensor, other than a bias, that is still about zero."""
        for name, tensor in self._replayer.model.named_parameters():
            is_weight = tensor.requires_grad and not tensor.is_meta and "bias" not in name.rpartition(".")[2]
            if is_weight and local_numbers(tensor).float().square().mean().sqrt() < tolerances.NEAR_ZERO_WEIGHT:
                return name
        return None

    def tied_embeddings(self) -> tuple[Tensor, Tensor] | None:
        """The input and output embeddings, if the model's transformers config ties them. Raises `Skip` without one."""
        for module in self._replayer.model.modules():
            config = vars(module).get("config")
            if hasattr(config, "model_type") and hasattr(type(module), "get_output_embeddings"):
                model: Any = module
                if not getattr(config, "tie_word_embeddings", False) or model.get_output_embeddings() is None:
                    return None
                return model.get_input_embeddings().weight, model.get_output_embeddings().weight
        raise Skip("the model has no transformers config, which would say whether its embeddings are tied")

    def expert_prefixes(self) -> set[str]:
        return expert_prefixes(self._replayer, self.batches[0].call)

    # What it has learnt.

    @cached_property
    def score(self) -> Score:
        # This needs many tokens, and the run's whole batch takes them faster than a few rows do.
        batch = self.batches[0].whole
        if isinstance(self.source, ChatDocuments):
            return held_out_reply_score(self._replayer, batch, self.source)
        return held_out_score(self._replayer, batch.template(self.source), self.source)

    @cached_property
    def predictions(self) -> Predictions:
        return held_out_predictions(self._replayer, self.template, self.source)

    @property
    def is_trained(self) -> bool:
        """Whether it has visibly learnt, unless the user said. Steps alone do not tell, as the rate may be too low."""
        if self._trained is not None:
            return self._trained
        if self.history.was_logged_below(unigram_nats(self.source)):
            return True
        gap_closed = self.score.gap_closed(self.source)
        if gap_closed is None:
            return self.score.model - self.score.true < tolerances.MAX_EXCESS_NATS
        return gap_closed > tolerances.TRAINED_GAP_CLOSED

    # Its logits.

    @cached_property
    def documents(self) -> Ids:
        """Random common ids that fill the template."""
        return self.comparer.other_tokens(np.zeros((self.template.rows, self.template.width), np.int64))

    @cached_property
    def documents_call(self) -> Call:
        return self.template.fill(self.documents)

    def effect_at(self, place: int, altered: Ids) -> float:
        """The median change in the logits at one place in the documents, when `altered` replaces `documents`."""
        rows = np.flatnonzero(self.template.has_room[:, place])
        where = rows, self.template.columns[rows, place]
        before = self.comparer.logits(self.documents_call)[where]
        after = self.comparer.logits(self.template.fill(altered))[where]
        return float(np.median(change(before, after)))

    def logits_twice(self, call: Call) -> tuple[Floats, Floats]:
        """Of two passes in a row in evaluation mode. Dropout is left as it is, and nothing is reset between them."""
        with self._replayer.mode(call):
            first = self._logits_with_dropout(call)
            second = self._logits_with_dropout(call)
        return first, second

    def has_dropout(self) -> bool:
        """Whether training mode changes its logits, through dropout or anything else."""
        call = self.batches[0].call
        with self._replayer.mode(call, training=True):
            in_training = self._logits_with_dropout(call)
        return bool(change(self.comparer.logits(call), in_training).max() > self.comparer.other_shape_tolerance)

    def _logits_with_dropout(self, call: Call) -> Floats:
        """Use it inside `Replayer.mode`."""
        output = self._replayer.run(call, dropout=True)
        return self.comparer.comparable(self._replayer.logits_in(output, call))

    def logits_with_and_without_cache(self, documents: Ids, prompt_length: int) -> tuple[Floats, Floats]:
        """Of the tokens after the prompt. Raises `Skip` if the model has no cache that we can use."""
        decoder = Decoder.of(self._replayer, documents, self.template.call)
        without_cache = self.comparer.logits(decoder.call)[:, prompt_length:]
        return self.comparer.comparable(decoder.logits_after(prompt_length)), without_cache
