"""The laws, written plainly from their definitions and sharing no code with the package."""

import itertools
import math

import numpy as np


def zipf_law(count, exponent, offset=0.0):
    weights = (np.arange(1, count + 1) + offset) ** -float(exponent)
    return weights / weights.sum()


def dense(source):
    """The marginal, and the transition matrix entry by entry."""
    p = zipf_law(source.vocab_size - 1, source.zipf_param, source.zipf_offset)
    w = {d: math.exp(-abs(d) / source.transition_temp) for d in (-3, -2, -1, 1, 2, 3)}
    local = np.zeros((len(p), len(p)))
    for i, j in np.ndindex(local.shape):
        local[i, j] = source.coupling * w.get(j - i, 0) / sum(w.values()) * min(1, p[j] / p[i])
    leftover = 1 - local.sum(axis=1)
    return p, local + np.outer(leftover, p * leftover / (p @ leftover))


def dense_forward(source, ranks):
    """Each token's probability under recall, by a forward pass over every lag. State 0 is the chain."""
    p, matrix = dense(source)
    stay = 1 - 1 / source.copy_len
    start = source.repeat * (1 - stay) / (1 - source.repeat * stay)
    belief, probabilities = {0: 1.0}, []
    for t, rank in enumerate(ranks):
        weights = {d: d**-source.lag_exponent for d in range(source.min_lag, min(t, source.max_lag) + 1)}
        free, total = sum(mass * (1 - stay if d else 1) for d, mass in belief.items()), sum(weights.values())
        joint = {0: free * (1 - start if weights else 1) * (matrix[ranks[t - 1], rank] if t else p[rank])}
        for d, weight in weights.items():
            joint[d] = (belief.get(d, 0) * stay + free * start * weight / total) * (ranks[t - d] == rank)
        probabilities.append(sum(joint.values()))
        belief = {d: mass / probabilities[-1] for d, mass in joint.items()}
    return np.array(probabilities)


def every_row(ids, length):
    return np.array(list(itertools.product(ids, repeat=length)))


def row_counts(rows, possible):
    """How often each of the `possible` rows occurs. No other may."""
    number = {tuple(row): i for i, row in enumerate(possible.tolist())}
    return np.bincount([number[tuple(row)] for row in rows.tolist()], minlength=len(possible))
