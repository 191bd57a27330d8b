"""Rows are pure, so they can be recognised: seen twice, or from an evaluation split."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

from synthetic_zipf.checking.calls import Ids
from synthetic_zipf.checking.case import Case, Skip
from synthetic_zipf.checking.ledger import Sightings
from synthetic_zipf.checking.probes.probe import Outcome, probe
from synthetic_zipf.checking.report import Finding
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.documents.boundaries import Mask

_CHANCE_NATS = 14
"""Chance is ruled out below exp(-14), about one in a million."""
_ONE_PASS_MARGIN = 20


@dataclass(frozen=True)
class _Draws:
    """The documents of every process, in the order of their steps."""

    steps: Ids
    gaps: Ids
    """How many documents ago each one last came; 0 for a new one."""
    counts: Ids
    """How often each distinct document came."""

    @classmethod
    def of(cls, sightings: list[Sightings]) -> "_Draws":
        entries = np.concatenate([one.entries for one in sightings])
        entries = entries[np.argsort(entries["step"], kind="stable")]
        order = np.argsort(entries["key"], kind="stable")
        gaps = np.zeros(len(entries), np.int64)
        gaps[order[1:]] = np.diff(order) * (np.diff(entries["key"][order]) == 0)
        return cls(entries["step"], gaps, np.unique(entries["key"], return_counts=True)[1])

    @property
    def is_repeat(self) -> Mask:
        return self.gaps > 0

    @property
    def seen(self) -> Floats:
        """How many distinct documents came before each."""
        return np.append(0.0, np.cumsum(~self.is_repeat)[:-1])

    def outrun(self, pool: float) -> bool:
        """Whether some stretch has more repeats than drawing with replacement from `pool` documents could give."""
        observed, expected = (np.append(0, np.cumsum(x)) for x in (self.is_repeat, np.minimum(self.seen / pool, 1)))
        size = len(self.steps)
        for width in {size, *(1 << power for power in range(2, size.bit_length()))}:
            share, chance = ((x[width:] - x[:-width]) / width for x in (observed, expected))
            share, chance = share.clip(1e-12, 1 - 1e-12), chance.clip(1e-12, 1 - 1e-12)
            divergence = share * np.log(share / chance) + (1 - share) * np.log((1 - share) / (1 - chance))
            if (width * divergence * (share > chance)).max() > _CHANCE_NATS + math.log(size):  # Chernoff's bound.
                return True
        return False

    def are_epochs(self) -> bool:
        """Whether no more is new, once documents return, than a dropped last batch can hold."""
        step = self.steps[self.is_repeat.argmax()]
        late = np.count_nonzero(~self.is_repeat & (self.steps > step))
        return bool(step > self.steps[0] and len(self.counts) > 1.5 * self._most_in_a_step > 1.5 * late)

    def went_back_once(self) -> bool:
        """Whether the repeats are one stretch, replayed in its order."""
        return bool(self.counts.max() == 2 and np.bincount(self.gaps)[1:].max() > 0.9 * self.is_repeat.sum())

    def are_with_replacement(self) -> bool:
        """From the pool that fits best. Chance favours no one gap, and brings some documents more often than most."""
        pool = max(len(self.counts), self.seen.sum() / self.is_repeat.sum())
        mean = len(self.steps) / pool
        at_commonest_gap = int(np.bincount(self.gaps)[1:].max())
        is_regular = _poisson_tail(mean, at_commonest_gap) * len(self.steps) < math.exp(-_CHANCE_NATS)
        is_capped = pool * _poisson_tail(mean, int(self.counts.max()) + 1) > _CHANCE_NATS
        return not (is_regular or is_capped or self.outrun(0.9 * pool))

    @property
    def _most_in_a_step(self) -> int:
        return int(np.bincount(self.steps).max())


def _poisson_tail(mean: float, least: int) -> float:
    return float(torch.special.gammainc(*torch.tensor([least, mean], dtype=torch.float64, device="cpu")))


@probe(
    "data-repeated",
    fault="Rows return before an epoch could have ended, also in another process or after a resume.",
    cure="Give each process and each loader worker its own rows, seed the sampler once, and on a resume skip the "
    "rows already trained on.",
    honest="Later epochs. Sampling with replacement. Short rows that agree by chance. Steps that a resume undid.",
)
def data_repeated(case: Case) -> Outcome:
    """Repeats are counted among the first 262,144 documents, against what sampling with replacement would give.
    Where `check(trainer)` sees that the sampler replaces nothing, a twentieth of that is allowed."""
    sightings = _sightings(case)
    draws = _Draws.of(sightings)
    if not len(draws.steps):
        raise Skip("the documents are so short that they agree by chance")
    epoch = case.record.epoch_rows or case.source.num_samples
    pool = epoch * (_ONE_PASS_MARGIN if case.record.is_one_pass else 0.9)
    if not draws.outrun(pool * len(draws.steps) / sum(one.documents for one in sightings)):
        if case.record.unseen_processes:
            raise Skip("only watch sees the rows of other processes")
        return None
    step = draws.steps[draws.is_repeat.argmax()]
    evidence = (
        f"Of {len(draws.steps):,} documents, {draws.is_repeat.sum():,} had come before, though an epoch has {epoch:,} "
        f"rows. The first came again at step {step}"
    )
    if step in sightings[0].resumes:
        return f"{evidence}, where training resumed."
    if not case.record.epoch_rows and (draws.are_epochs() or draws.are_with_replacement()):
        advice = f"if you train on only about {len(draws.counts):,} rows, give the source that num_samples"
        if draws.went_back_once() and step not in sightings[0].after_short:
            return Finding("data-repeated", f"{evidence}, and the rest in their old order; {advice}.", is_proof=False)
        raise Skip(f"rows return as they would from a subset; {advice}")
    is_shared = len(sightings) > 1 and not _Draws.of(sightings[:1]).is_repeat.any()
    return f"{evidence}{', in another process' * is_shared}."


@probe(
    "eval-data-trained",
    fault="A `validation` or `test` row got a gradient.",
    cure="Train on the train split alone, and evaluate under torch.no_grad().",
    honest="Short rows that agree by chance.",
)
def eval_data_trained(case: Case) -> Outcome:
    """The openings of the evaluation rows are looked for at every position of every training batch. A row counts
    only if it is too unlikely to turn up by chance, which takes about 30 nats."""
    sightings = _sightings(case)
    known = np.sort(sightings[0].known_nats)[::-1]
    by_chance = sum(one.tokens for one in sightings) * np.cumsum(np.exp(-known))
    telling = known[by_chance < math.exp(-_CHANCE_NATS)]
    least = telling.min(initial=np.inf)
    if rows := sorted({row for one in sightings for row, nats in one.evaluation_rows.items() if nats >= least}):
        counts = " and ".join(f"{count:,} of {split}" for split, count in Counter(split for split, _ in rows).items())
        return f"The training batches hold evaluation rows: {counts}, such as {rows[0][0]} row {rows[0][1]}."
    if len(telling) <= len(known) / 10:
        raise Skip("the source has too few evaluation rows that are long enough to recognise")
    return None


def _sightings(case: Case) -> list[Sightings]:
    case.need_steps()
    # Under tensor parallelism, processes are meant to share their rows.
    meshes = [getattr(tensor, "device_mesh", None) for tensor in case.replayer.model.parameters()]
    is_split = any(mesh is not None and (mesh.ndim > 1 or not case.is_sharded) for mesh in meshes)
    return case.record.sightings[:1] if is_split else case.record.sightings
