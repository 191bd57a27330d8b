"""Properties of the checker's parts, each against a plain computation."""

import re
import textwrap
from pathlib import Path

import loops
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from synthetic_zipf.checking import judge, probes, tolerances
from synthetic_zipf.checking.calls.call import Grid
from synthetic_zipf.checking.loss.at_logits import read_at_logits
from synthetic_zipf.checking.probes import FAULTS, SILENCES
from synthetic_zipf.checking.rows.hashing import WindowHashes, row_hashes
from synthetic_zipf.checking.rows.repeats import Repeats
from synthetic_zipf.training import check, watch

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS, st.integers(8, 300), st.floats(0.01, 100), st.sampled_from([0, 0.1]), st.sampled_from([0, 0.01]))
def test_a_gradient_gives_back_the_targets_and_the_weight_of_its_loss(seed, vocab_size, weight, smoothing, z_loss):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(3, 9, vocab_size, generator=generator, requires_grad=True)
    targets = torch.randint(vocab_size, (3, 9), generator=generator)
    targets[:, 1:][torch.rand(3, 8, generator=generator) < 0.3] = -100
    loss = F.cross_entropy(logits.transpose(1, 2), targets, label_smoothing=smoothing)
    (weight * (loss + z_loss * logits.logsumexp(-1).square().mean())).backward()

    reading = read_at_logits(logits, logits.grad, Grid(3, 9))
    assert np.where(reading.scored, reading.targets, -100).tolist() == targets.tolist()
    assert (reading.has_even_weights, reading.total_weight) == (True, pytest.approx(weight, rel=1e-4))


@given(st.lists(st.integers(0, 2**31), min_size=1, max_size=30), st.integers(1, 32))
def test_the_hash_of_a_window_is_that_of_the_same_tokens_as_a_row(tokens, length):
    windows = [tokens[start : start + length] for start in range(len(tokens) - length + 1)]
    expected = row_hashes(np.array(windows, np.int64).reshape(-1, length))
    assert WindowHashes(np.array(tokens)).of_length(length).tolist() == expected.tolist()


@given(SEEDS, st.integers(50, 5000), st.integers(1, 3000))
def test_sampling_with_replacement_never_exceeds_chance_and_every_document_twice_does(seed, pool, count):
    drawn = np.random.default_rng(seed).integers(pool, size=count).astype(np.uint64)
    assert not Repeats.of(drawn, np.arange(count) // 8).exceed_chance(pool)
    assert Repeats.of(np.arange(64, dtype=np.uint64) // 2, np.arange(64) // 8).exceed_chance(100 * pool)


def test_a_finding_silences_only_faults_that_are_probed_after_it():
    order = [fault.code for fault in FAULTS]
    assert len(set(order)) == len(order)
    assert all(order.index(code) < order.index(other) for code, silenced in SILENCES.items() for other in silenced)


def test_every_tolerance_is_used():
    folder = Path(tolerances.__file__).parents[1]
    code = "".join(path.read_text() for path in folder.rglob("*.py") if path.name != "tolerances.py")
    assert [name for name in vars(tolerances) if name.isupper() and not re.search(rf"\b{name}\b", code)] == []


def test_the_example_of_a_new_probe_works(monkeypatch):
    example = textwrap.dedent(probes.__doc__.split(":\n\n", 1)[1].split("\n\nA probe takes")[0])
    exec(example, names := dict(vars(probes.steps)))
    monkeypatch.setattr(judge, "FAULTS", (*FAULTS, names["WEIGHTS_FROZEN"]))
    assert "weights-frozen" in loops.report().passed
    assert "no steps" in check(loops.Decoder(), loops.FULL).skipped["weights-frozen"]
    with watch(model := loops.Decoder(), loops.FULL) as run:
        model(*loops.batch_of(None, loops.FULL, 0, 8, "cpu")[:2])[1].backward()
        torch.optim.SGD(model.parameters(), lr=0).step()
    assert [finding.code for finding in run.report().findings] == ["weights-frozen"]
