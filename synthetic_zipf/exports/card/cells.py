"""The cells of the card's table of figures, from a config's stored metrics.

An edit to a card is found by writing its block again, so the wording of a released cell must stay.
"""

import math
from collections.abc import Mapping

Metrics = Mapping[str, float]

_NATS_PER_BIT = math.log(2)  # Not from `sampling`, since `verify` must start without importing NumPy.


def entropy(metrics: Metrics) -> str:
    bits = metrics.get("unigram_entropy_bits")
    return "" if bits is None else f"{bits:.3f} bits = {bits * _NATS_PER_BIT:.3f} nats"


def floor(metrics: Metrics) -> str:
    if "label_entropy_bits" in metrics:
        return f"{metrics['label_entropy_bits'] * _NATS_PER_BIT:.3f} nats"
    if error := metrics.get("loss_floor_stderr_nats"):
        return f"{metrics['loss_floor_nats']:.3f} ± {error:.2g} nats"
    return f"{metrics['loss_floor_nats']:.3f} nats" if "loss_floor_nats" in metrics else ""


def accuracy(metrics: Metrics) -> str:
    return f"{100 * metrics['best_accuracy']:g}%" if "best_accuracy" in metrics else ""
