"""`export_bin`: each split's documents end to end in one file, with a record of them all."""

import hashlib
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from datasets.utils import tqdm
from numpy.typing import NDArray

from synthetic_zipf.exports.checksums import Checksum, damaged, sha256_of
from synthetic_zipf.exports.flat.formats import FORMATS, STEMS, FlatFormat, Format, Width
from synthetic_zipf.exports.flat.index import BYTES_PER_DOCUMENT, IndexWriter
from synthetic_zipf.exports.flat.record import META, RECORD, Counts, FlatRecord
from synthetic_zipf.exports.manifest import Manifest
from synthetic_zipf.exports.ownership import check_no_data, files_seen_by_datasets
from synthetic_zipf.exports.workspace import Workspace
from synthetic_zipf.foundations.atomic_files import replacing
from synthetic_zipf.foundations.refusals import unknown
from synthetic_zipf.foundations.threads import map_ahead, thread_count
from synthetic_zipf.loading.description import describe
from synthetic_zipf.loading.likelihood import Labelled
from synthetic_zipf.loading.tables import table_ranges
from synthetic_zipf.sources import as_source
from synthetic_zipf.sources.base import Source
from synthetic_zipf.sources.language import LanguageSource

_SAMPLE_TOKENS = 1 << 17


class _Documents(NamedTuple):
    """Some rows' documents, without padding."""

    rows: int
    tokens: NDArray[Any]
    lengths: NDArray[np.integer]


def export_bin(source: Source | str, folder: str | os.PathLike[str], *, format: Format = "megatron") -> FlatRecord:
    """Writes a language source into `folder` as flat token files, named `train`, `val` and `test`.

    The `format` "megatron" also serves nanoGPT and OLMo-core, "npy" serves `numpy.load`, and "llmc" serves llm.c and
    modded-nanogpt. The files' description is saved as `synthetic-zipf.flat.json`, and returned. Files appear whole or
    not at all, and only those of an earlier `export_bin` are replaced.

    >>> import numpy as np
    >>> described = sz.export_bin(sz.Markov(num_samples=100, seq_len=64), "flat")
    >>> np.fromfile("flat/train.bin", described.dtype).shape
    (6400,)
    """
    source = as_source(source)
    if not isinstance(source, LanguageSource):
        content = "labels" if isinstance(source, Labelled) else "turns of text"
        raise ValueError(f"{source.config_name} has {content}, which flat files cannot hold: export it as Parquet.")
    if not isinstance(format, str) or format not in FORMATS:
        raise unknown("format", format, FORMATS)
    flat = FORMATS[format]
    dtype = _token_type(source, format)
    target = Workspace(folder)
    target.refuse_name_of_a_file()
    rows = sum(source.split_sizes.values())
    sample = _draw(source, "train", range(source.num_samples)[: 1 + _SAMPLE_TOKENS // source.seq_len], dtype)
    index_bytes = BYTES_PER_DOCUMENT * len(sample.lengths) if flat.has_index else 0
    target.check_space((sample.tokens.nbytes + index_bytes) * rows / sample.rows)

    with target.locked(lambda: _check_folder(target.path, flat)):
        counts: dict[str, Counts] = {}
        files: dict[str, Checksum] = {}
        with tqdm(total=rows, desc=f"Exporting {source.config_name}", unit=" rows", unit_scale=True) as progress:
            for split in source.split_sizes:
                counts[split], written = _write_split(source, split, flat, dtype, target.scratch, progress.update)
                files |= written
        replaces_meta = _may_replace_meta(target.path)
        if replaces_meta and format == "megatron" and dtype == "uint16":  # nanoGPT reads nothing else.
            files[META] = _write_meta(source, target.scratch)
        record = FlatRecord(
            **describe(source), fingerprint=source.fingerprint(), format=format, dtype=dtype, splits=counts, files=files
        )
        # Delete the old files, write the record, and then move the new files in. If this stops at any point, all the
        # files present belong to one export, and the record lists them.
        old_files = _token_files(FlatRecord.read(target.path))
        for file in [*old_files, META] if replaces_meta else old_files:
            (target.path / file).unlink(missing_ok=True)
        target.write(target.path / RECORD, record.to_bytes())
        for file in reversed(files):
            (target.scratch / file).replace(target.path / file)
    return record


def _token_type(source: LanguageSource, format: Format) -> Width:
    """Refuses a source that the format cannot hold."""
    flat = FORMATS[format]
    most_tokens = max(source.split_sizes.values()) * source.seq_len
    if flat.max_tokens and most_tokens > flat.max_tokens:
        raise ValueError(
            f"The {format} format holds at most {flat.max_tokens:,} tokens in a split: "
            f"use at most {flat.max_tokens // source.seq_len:,} rows, or another format."
        )
    if source.vocab_size <= flat.uint16_ids:
        return "uint16"
    if not flat.has_int32:
        raise ValueError(
            f"vocab_size={source.vocab_size} is too large for the {format} format, which holds {flat.uint16_ids:,} "
            "ids: use a smaller vocabulary, or another format."
        )
    return "int32"


def _token_files(record: FlatRecord | None) -> list[str]:
    return [file for file in record.files if file != META] if record else []


def _check_folder(folder: Path, flat: FlatFormat) -> None:
    record = FlatRecord.read(folder)
    ours = record.files.keys() - damaged(folder, record.files) if record else set()
    in_the_way = [*flat.files, *_token_files(record)]
    if theirs := [file for file in in_the_way if file not in ours and os.path.lexists(folder / file)]:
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
    source: LanguageSource, split: str, flat: FlatFormat, dtype: Width, folder: Path, advance: Callable[[int], object]
) -> tuple[Counts, dict[str, Checksum]]:
    tokens_path, index_path = (folder / f"{STEMS[split]}.{suffix}" for suffix in (flat.suffix, "idx"))
    header = flat.header(_token_count(source, split), dtype) if flat.header else b""
    digest, counts = hashlib.sha256(header), Counts(documents=0, tokens=0)
    with ExitStack() as stack:
        file = stack.enter_context(_new_file(tokens_path))
        file.write(header)
        index = IndexWriter(stack.enter_context(_new_file(index_path)), dtype) if flat.has_index else None
        blocks = map_ahead(lambda rows: _draw(source, split, rows, dtype), _parts(source, split), thread_count())
        for block in stack.enter_context(closing(blocks)):
            file.write(block.tokens.data)
            digest.update(block.tokens.data)
            if index:
                index.add(block.lengths)
            counts.documents += len(block.lengths)
            counts.tokens += len(block.tokens)
            advance(block.rows)
        if index:
            index.finish()
    digests = {tokens_path: digest.hexdigest()} | ({index_path: sha256_of(index_path)} if index else {})
    return counts, {path.name: Checksum(bytes=path.stat().st_size, sha256=sha256) for path, sha256 in digests.items()}


@contextmanager
def _new_file(path: Path) -> Iterator[BinaryIO]:
    with replacing(path) as partial, partial.open("w+b") as file:
        yield file


def _parts(source: LanguageSource, split: str) -> Iterator[range]:
    return table_ranges(source, range(source.split_size(split)))


def _token_count(source: LanguageSource, split: str) -> int:
    """This draws the lengths, but no token."""
    if not source.has_padding:
        return source.split_size(split) * source.seq_len
    masks = (source.arrays(split, rows, {"attention_mask": "bool"})["attention_mask"] for rows in _parts(source, split))
    return sum(int(np.count_nonzero(mask)) for mask in masks)


def _draw(source: LanguageSource, split: str, rows: range, dtype: Width) -> _Documents:
    columns: dict[str, str] = {"input_ids": dtype}
    if source.packed:
        columns["position_ids"] = "int32"
    elif source.min_seq_len:
        columns["attention_mask"] = "bool"
    block = source.arrays(split, rows, columns)
    ids = block["input_ids"].astype(np.dtype(dtype).newbyteorder("<"), copy=False)
    if source.packed:
        starts = np.flatnonzero(block["position_ids"] == 0)
        return _Documents(len(rows), ids.ravel(), np.diff(starts, append=ids.size))
    if source.min_seq_len:
        mask = block["attention_mask"]
        return _Documents(len(rows), ids[mask], np.count_nonzero(mask, axis=1))
    return _Documents(len(rows), ids.ravel(), np.full(len(rows), source.seq_len))
