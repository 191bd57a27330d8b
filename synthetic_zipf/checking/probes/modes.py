"""A model must be trained as it was set up: in training mode, and with its embeddings tied if its config says so."""

from torch import nn

from synthetic_zipf.checking.probes.fault import Evidence, Fault
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.model import ModelView
from synthetic_zipf.checking.views.steps import StepsView

TRAINS_IN_EVAL_MODE = Fault(
    "trains-in-eval-mode",
    summary="A model with dropout begins in training mode, and goes on in evaluation mode.",
    cure="Call model.train() before the loop, and again after each evaluation.",
    not_reported="Evaluation mode from the start is a note. A model that gives the same logits in both modes.",
    lies_in="loop",
)


@TRAINS_IN_EVAL_MODE.probe(StepsView)
def steps_are_taken_in_eval_mode(steps: StepsView) -> Evidence | None:
    """A step is in evaluation mode if no layer with weights or dropout was in training mode in any of its
    calls."""
    if not steps.count:
        raise Skip("no whole step of an optimizer was seen")
    in_eval_mode = steps.steps_in_eval_mode
    if not in_eval_mode or not steps.has_dropout():
        return None
    text = f"{len(in_eval_mode):,} of {steps.count:,} steps were taken in evaluation mode, so without dropout"
    if in_eval_mode[0] == 0:
        return Evidence(f"{text}, from the start.", is_note=True)
    return Evidence(f"{text}. The first was step {in_eval_mode[0]}.")


WEIGHTS_UNTIED = Fault(
    "weights-untied",
    summary="The model's config ties the input and output embeddings, and they are two tensors.",
    cure="Call model.tie_weights() after replacing, loading or moving either, and before building the optimizer. It "
    "ties what the class lists in _tied_weights_keys. To train them apart, set config.tie_word_embeddings = False, or "
    "loading the model may drop the output embeddings.",
    lies_in="model",
)


@WEIGHTS_UNTIED.probe(ModelView)
def embeddings_are_two_tensors(model: ModelView) -> Evidence | None:
    """In a model from transformers, `tie_word_embeddings` is compared with the weights themselves."""
    embeddings = model.tied_embeddings()
    if embeddings is None or embeddings[0] is embeddings[1]:
        return None
    if not all(isinstance(tensor, nn.Parameter) for tensor in embeddings):
        raise Skip("an adapter computes the embeddings, which hides whether they are tied")
    if not any(tensor.requires_grad for tensor in embeddings):
        raise Skip("the embeddings are two tensors, but both are frozen")
    return Evidence("config.tie_word_embeddings is True, but the input and output embeddings are two tensors.")
