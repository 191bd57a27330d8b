import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
from scipy import stats

from synthetic_zipf.sources import SOURCES

ROOT = Path(__file__).parents[2]

# So extreme that a right law never fails, while the wrong laws in these tests fall far below it.
P_FLOOR = 1e-6

SMALL = {"num_samples": 203, "num_eval_samples": 21}
VARIANTS = {name: config(**SMALL) for name, config in SOURCES.items()} | {
    "padded": SOURCES["markov"](**SMALL, seq_len=24, min_seq_len=3, entropy_column=True, excluded_token_ids=[2, 7]),
    "packed": SOURCES["markov"](**SMALL, seq_len=24, min_seq_len=1, packed=True, coupling=0.9),
    "noisy": SOURCES["classification"](**SMALL, num_classes=5, label_noise=0.2, entropy_column=True),
}


def records(source, split="train", indices=None):
    rows = source.rows(split, range(source.split_size(split)) if indices is None else indices)
    return [dict(zip(rows, row, strict=True)) for row in zip(*(a.tolist() for a in rows.values()), strict=True)]


def stock(folder, name=None, *, split="train", streaming=False):
    return list(datasets.load_dataset(str(folder), name, split=split, streaming=streaming))


def contents(folder):
    """Every visible file of a folder."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {name: path.read_bytes() for path in files if not (name := str(path.relative_to(folder))).startswith(".")}


def checked_out(files, folder):
    """A folder with those contents."""
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return folder


def fits(observed, expected):
    """The p-value of a chi-square test, with the rare cells pooled."""
    observed, expected = np.ravel(observed), np.ravel(expected)
    rare = expected < 10
    if expected[rare].sum() > 0:
        observed, expected = (
            np.append(observed[~rare], observed[rare].sum()),
            np.append(expected[~rare], expected[rare].sum()),
        )
    else:
        assert not observed[rare].any()
        observed, expected = observed[~rare], expected[~rare]
    return stats.chi2.sf(((observed - expected) ** 2 / expected).sum(), len(observed) - 1)


def independence(a, b):
    return stats.chi2_contingency(stats.contingency.crosstab(np.ravel(a), np.ravel(b)).count).pvalue


def python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=280, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
