"""`export_bin`: each split's documents end to end in a `.bin`, with an `.idx` that says where they lie."""

import hashlib
import os
import pickle
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from datasets.utils import tqdm
from numpy.typing import NDArray

from synthetic_zipf.exports.checksums import Checksum, damaged, sha256_of
from synthetic_zipf.exports.flat.index import BYTES_PER_DOCUMENT, IndexWriter
from synthetic_zipf.exports.flat.record import FILES, META, RECORD, STEMS, Counts, FlatRecord, Width
from synthetic_zipf.exports.manifest import Manifest
from synthetic_zipf.exports.ownership import check_no_data, files_seen_by_datasets
from synthetic_zipf.exports.workspace import Workspace
from synthetic_zipf.foundations.atomic_files import replacing
from synthetic_zipf.foundations.threads import map_ahead, thread_count
from synthetic_zipf.loading.description import describe
from synthetic_zipf.sources import as_source
from synthetic_zipf.sources.base import Source
from synthetic_zipf.sources.documents.boundaries import continues_document
from synthetic_zipf.sources.language import LanguageSource

_BLOCK_TOKENS = 1 << 19
_SAMPLE_TOKENS = 1 << 17
_INT32_FROM_VOCAB_SIZE = 65_500  # The vocabulary size at which Megatron's own tools switch to int32.


class _Documents(NamedTuple):
    """Some rows' documents, without padding."""

    rows: int
    tokens: NDArray[Any]
    lengths: NDArray[np.integer]


def export_bin(source: Source | str, folder: str | os.PathLike[str]) -> FlatRecord:
    """Writes a language source into `folder` as flat token files, for nanoGPT, OLMo-core and Megatron.

    They are `train`, `val` and `test`, each as `.bin` and `.idx`, with a description in `synthetic-zipf.flat.json`,
    which is also returned. Tokens are little-endian uint16 for a vocabulary under 65,500, and otherwise int32. With
    uint16, a `meta.pkl` gives nanoGPT the vocabulary's size. Files appear whole or not at all, and only those of an
    earlier `export_bin` are replaced.

    >>> import numpy as np
    >>> described = sz.export_bin(sz.Markov(num_samples=100, seq_len=64), "flat")
    >>> np.fromfile("flat/train.bin", described.dtype).shape
    (6400,)
    """
    source = as_source(source)
    if not isinstance(source, LanguageSource):
        raise ValueError(f"{source.config_name} has labels, which flat files cannot hold: export it as Parquet.")
    dtype: Width = "uint16" if source.vocab_size < _INT32_FROM_VOCAB_SIZE else "int32"
    target = Workspace(folder)
    rows = sum(source.split_sizes.values())
    sample = _draw(source, "train", range(source.num_samples)[: 1 + _SAMPLE_TOKENS // source.seq_len], dtype)
    target.check_space((sample.tokens.nbytes + BYTES_PER_DOCUMENT * len(sample.lengths)) * rows / sample.rows)

    with target.locked(lambda: _check_folder(target.path)):
        counts: dict[str, Counts] = {}
        files: dict[str, Checksum] = {}
        with tqdm(total=rows, desc=f"Exporting {source.config_name}", unit=" rows", unit_scale=True) as progress:
            for split in source.split_sizes:
                counts[split], written = _write_split(source, split, dtype, target.scratch, progress.update)
                files |= written
        replaces_meta = _may_replace_meta(target.path)
        if replaces_meta and dtype == "uint16":  # nanoGPT reads no other type.
            files[META] = _write_meta(source, target.scratch)
        record = FlatRecord(
            **describe(source), fingerprint=source.fingerprint(), dtype=dtype, splits=counts, files=files
        )
        # Delete the old files, write the record, and then move the new files in. If this stops at any point, all the
        # files present belong to one export, and the record lists them.
        for file in [*FILES, META] if replaces_meta else FILES:
            (target.path / file).unlink(missing_ok=True)
        target.write(target.path / RECORD, record.to_bytes())
        for file in reversed(files):
            (target.scratch / file).replace(target.path / file)
    return record


def _check_folder(folder: Path) -> None:
    record = FlatRecord.read(folder)
    ours = record.files.keys() - damaged(folder, record.files) if record else set()
    if theirs := [file for file in FILES if file not in ours and os.path.lexists(folder / file)]:
        raise ValueError(
            f"{folder / theirs[0]} was not written by export_bin, or has changed since: move it, or use another folder."
        )
    if record is None and not Manifest.read(folder).configs:
        # Next to other data, `datasets` would load our train.bin as that data's train split. nanoGPT's input.txt is
        # allowed.
        check_no_data((file for file in files_seen_by_datasets(folder) if file != "input.txt"), str(folder))


def _may_replace_meta(folder: Path) -> bool:
    """A `meta.pkl` of the user's own stays. It may hold more than ours does, such as the characters of the ids."""
    if not os.path.lexists(folder / META):
        return True
    record = FlatRecord.read(folder)
    return record is not None and META in record.files and not damaged(folder, {META: record.files[META]})


def _write_meta(source: LanguageSource, folder: Path) -> Checksum:
    content = pickle.dumps({"vocab_size": source.vocab_size}, protocol=4)
    with replacing(folder / META) as partial:
        partial.write_bytes(content)
    return Checksum(bytes=len(content), sha256=hashlib.sha256(content).hexdigest())


def _write_split(
    source: LanguageSource, split: str, dtype: Width, folder: Path, advance: Callable[[int], object]
) -> tuple[Counts, dict[str, Checksum]]:
    bin_path, idx_path = (folder / f"{STEMS[split]}.{suffix}" for suffix in ("bin", "idx"))
    digest, tokens = hashlib.sha256(), 0
    with (
        replacing(bin_path) as partial_bin,
        replacing(idx_path) as partial_idx,
        partial_bin.open("wb") as bin_file,
        partial_idx.open("w+b") as idx_file,
        closing(_blocks(source, split, dtype)) as blocks,
    ):
        index = IndexWriter(idx_file, dtype)
        for block in blocks:
            bin_file.write(block.tokens.data)
            digest.update(block.tokens.data)
            index.add(block.lengths)
            tokens += len(block.tokens)
            advance(block.rows)
        index.finish()
    digests = {bin_path: digest.hexdigest(), idx_path: sha256_of(idx_path)}
    files = {path.name: Checksum(bytes=path.stat().st_size, sha256=sha256) for path, sha256 in digests.items()}
    return Counts(documents=index.documents, tokens=tokens), files


def _blocks(source: LanguageSource, split: str, dtype: Width) -> Generator[_Documents, None, None]:
    """The split in order, drawn on threads a few blocks ahead of the writer."""
    rows, step = range(source.split_size(split)), max(1, _BLOCK_TOKENS // source.seq_len)
    parts = (rows[start : start + step] for start in rows[::step])
    return map_ahead(lambda part: _draw(source, split, part, dtype), parts, thread_count())


def _draw(source: LanguageSource, split: str, rows: range, dtype: Width) -> _Documents:
    columns: dict[str, str] = {"input_ids": dtype}
    if source.packed:
        columns["position_ids"] = "int32"
    elif source.min_seq_len:
        columns["attention_mask"] = "bool"
    block = source.arrays(split, rows, columns)
    ids = block["input_ids"].astype(np.dtype(dtype).newbyteorder("<"), copy=False)
    if source.packed:
        starts = np.flatnonzero(~continues_document(np.ones(ids.shape, np.bool_), block["position_ids"]))
        return _Documents(len(rows), ids.ravel(), np.diff(starts, append=ids.size))
    if source.min_seq_len:
        mask = block["attention_mask"]
        return _Documents(len(rows), ids[mask], np.count_nonzero(mask, axis=1))
    return _Documents(len(rows), ids.ravel(), np.full(len(rows), source.seq_len))
